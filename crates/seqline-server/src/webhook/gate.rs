//! Decides when a request to a webhook may leave: a few at a time, new messages first, and not while it is down.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use seqline_retry::{Breaker, Permit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::outbound::is_closed;

/// Requests at a time, for each kind of attempt. Repeats that hang thus hold up nothing new.
const AT_ONCE: usize = 4;
/// Turns for those who have waited this long, since the others seem to hang.
const SPARE: (usize, Duration) = (20, Duration::from_secs(1));
const BREAKER_FAILURES: u32 = 5;
/// The likelier an attempt is to be poisoned, the more of these it lets others have the breaker's trial first.
const COURTESY: Duration = Duration::from_millis(50);
/// The longest `Retry-After` that is obeyed.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempt {
    First,
    Repeat,
    /// Of one message that keeps failing.
    Stuck,
}

pub(super) struct Gate {
    turns: [Arc<Semaphore>; 3],
    spare: Arc<Semaphore>,
    /// A trial may outlast the cooldown, and must not be replaced before it has reported.
    trial: Arc<Semaphore>,
    breaker: Breaker,
    paused_until: Mutex<Instant>,
    successes: AtomicU64,
}

pub(super) struct Pass {
    permit: Permit,
    turn: OwnedSemaphorePermit,
    trial: Option<OwnedSemaphorePermit>,
}

impl Pass {
    pub(super) fn is_trial(&self) -> bool {
        self.trial.is_some()
    }
}

impl Gate {
    pub(super) fn new(cooldown: Duration) -> Self {
        let turns = |permits| Arc::new(Semaphore::new(permits));
        Self {
            turns: [AT_ONCE; 3].map(turns),
            spare: turns(SPARE.0),
            trial: turns(1),
            breaker: Breaker::new(BREAKER_FAILURES, cooldown),
            paused_until: Mutex::new(Instant::now()),
            successes: AtomicU64::new(0),
        }
    }

    pub(super) async fn enter(&self, attempt: Attempt) -> Pass {
        let own = &self.turns[attempt as usize];
        let turn = match timeout(SPARE.1, acquire(own)).await {
            Ok(turn) => turn,
            Err(_) if attempt == Attempt::Stuck => acquire(own).await,
            Err(_) => tokio::select! { turn = acquire(own) => turn, turn = acquire(&self.spare) => turn },
        };
        loop {
            let until = *self.paused_until.lock();
            if Instant::now() < until {
                sleep_until(until).await;
            }
            let trial =
                if self.is_closed() { None } else { Some(acquire(&self.trial).await).filter(|_| !self.is_closed()) };
            match self.breaker.admit(Instant::now().into_std()) {
                Ok(permit) => return Pass { permit, turn, trial },
                Err(open) => {
                    drop(trial);
                    sleep(open.retry_after + COURTESY * attempt as u32).await;
                }
            }
        }
    }

    /// Whether the breaker lets all through.
    pub(super) fn is_closed(&self) -> bool {
        is_closed(&self.breaker)
    }

    /// Reports whether a request has shown the endpoint to be healthy, if it has shown anything. Gives its turn back.
    pub(super) fn leave(&self, pass: Pass, is_healthy: Option<bool>) -> OwnedSemaphorePermit {
        if let Some(is_healthy) = is_healthy {
            self.breaker.record(pass.permit, is_healthy, Instant::now().into_std());
        }
        pass.turn
    }

    pub(super) fn succeeded(&self) {
        self.successes.fetch_add(1, Relaxed);
    }

    pub(super) fn successes(&self) -> u64 {
        self.successes.load(Relaxed)
    }

    pub(super) fn pause(&self, wait: Duration) {
        let mut until = self.paused_until.lock();
        *until = (*until).max(Instant::now() + wait.min(LONGEST_PAUSE));
    }
}

async fn acquire(turns: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    turns.clone().acquire_owned().await.expect("it is never closed")
}
