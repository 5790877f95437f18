//! Decides when a request to a webhook may leave: a few at a time, new messages first, and not while it is down.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use seqline_retry::{Breaker, BreakerState, Permit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, sleep_until},
};

/// Requests at a time, for first attempts and again for repeats. Repeats that hang thus hold up nothing new.
const AT_ONCE: usize = 4;
const BREAKER_FAILURES: u32 = 5;
/// A repeat may be poisoned, so it lets a first attempt have the breaker's trial.
const COURTESY: Duration = Duration::from_millis(50);
/// The longest `Retry-After` that is obeyed.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempt {
    First,
    Repeat,
}

pub(super) struct Gate {
    firsts: Arc<Semaphore>,
    repeats: Arc<Semaphore>,
    /// A trial may outlast the cooldown, and must not be replaced before it has reported.
    trial: Arc<Semaphore>,
    breaker: Breaker,
    paused_until: Mutex<Instant>,
}

pub(super) struct Pass {
    permit: Permit,
    _turn: OwnedSemaphorePermit,
    _trial: Option<OwnedSemaphorePermit>,
}

impl Gate {
    pub(super) fn new(cooldown: Duration) -> Self {
        let [firsts, repeats, trial] = [AT_ONCE, AT_ONCE, 1].map(|permits| Arc::new(Semaphore::new(permits)));
        let breaker = Breaker::new(BREAKER_FAILURES, cooldown);
        Self { firsts, repeats, trial, breaker, paused_until: Mutex::new(Instant::now()) }
    }

    pub(super) async fn enter(&self, attempt: Attempt) -> Pass {
        let acquire = async |turns: &Arc<Semaphore>| turns.clone().acquire_owned().await.expect("it is never closed");
        let turn = acquire(if attempt == Attempt::First { &self.firsts } else { &self.repeats }).await;
        let is_closed = || self.breaker.state(Instant::now().into_std()) == BreakerState::Closed;
        loop {
            let until = *self.paused_until.lock();
            if Instant::now() < until {
                sleep_until(until).await;
            }
            let trial = if is_closed() { None } else { Some(acquire(&self.trial).await).filter(|_| !is_closed()) };
            match self.breaker.admit(Instant::now().into_std()) {
                Ok(permit) => return Pass { permit, _turn: turn, _trial: trial },
                Err(open) => {
                    drop(trial);
                    sleep(open.retry_after + if attempt == Attempt::First { Duration::ZERO } else { COURTESY }).await;
                }
            }
        }
    }

    /// Reports what a request has shown of the endpoint. A pass that is dropped has shown nothing.
    pub(super) fn leave(&self, pass: Pass, is_healthy: bool) {
        self.breaker.record(pass.permit, is_healthy, Instant::now().into_std());
    }

    pub(super) fn pause(&self, wait: Duration) {
        let mut until = self.paused_until.lock();
        *until = (*until).max(Instant::now() + wait.min(LONGEST_PAUSE));
    }
}
