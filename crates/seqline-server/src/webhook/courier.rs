//! Sees one parcel through: repeats it, halves it until a poisoned message is alone, and in the end gives that up.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use seqline_retry::{Backoff, Delays, Jitter, Verdict};
use seqline_store::StoreError;

use super::{
    delivery::Delivery,
    failures::{self, Reason},
    gate::{Attempt, Pass},
    parcel::Parcel,
};
use crate::outbound::Fault;

const FIRST_DELAY: Duration = Duration::from_millis(500);
/// Failures of the same request, under the same id, before its content comes under suspicion.
const PLAIN_ATTEMPTS: u32 = 3;

pub(super) struct Courier {
    delivery: Arc<Delivery>,
    parcel: Parcel,
    failures: u32,
    /// Whether the breaker has heard of this parcel's failure. One poisoned message must not open it.
    is_reported: bool,
    delays: Delays,
}

enum Next {
    Done,
    After(Duration),
}

impl Courier {
    pub(super) fn new(delivery: Arc<Delivery>, parcel: Parcel) -> Self {
        let backoff = Backoff::new(FIRST_DELAY, delivery.hook.pace.retry_interval).jitter(Jitter::Equal);
        Self { delivery, parcel, failures: 0, is_reported: false, delays: backoff.delays(fastrand::u64(..)) }
    }

    pub(super) fn spawn(self, pass: Option<Pass>) {
        tokio::spawn(self.delivery.ended.clone().run_until_cancelled_owned(self.run(pass)));
    }

    async fn run(mut self, mut first: Option<Pass>) {
        loop {
            let pass = match first.take() {
                Some(pass) => pass,
                None => self.delivery.gate.enter(Attempt::Repeat).await,
            };
            let next = self.attempt(pass).await.unwrap_or_else(|_| Next::After(self.delays.draw()));
            let Next::After(wait) = next else { break };
            self.parcel.unload();
            tokio::time::sleep(wait).await;
        }
        self.delivery.release(self.parcel.0.iter().map(|stretch| (&stretch.channel, stretch.end(), stretch.has_more)));
    }

    async fn attempt(&mut self, pass: Pass) -> Result<Next, StoreError> {
        if self.parcel.messages().next().is_none() {
            self.load().await?;
        }
        if self.parcel.0.is_empty() {
            return Ok(Next::Done);
        }
        let Delivery { hook, gate, .. } = &*self.delivery;
        let Err(fault) = self.parcel.post(hook).await else {
            gate.leave(pass, true);
            hook.target.worked();
            return Ok(Next::Done);
        };
        hook.target.complain(&fault.cause);
        if let Verdict::Passing(wait) = fault.verdict {
            gate.pause(wait);
        }
        if !std::mem::replace(&mut self.is_reported, true) || fault.is_outage {
            gate.leave(pass, false);
        }
        self.failures += 1;
        self.after_failure(fault).await
    }

    async fn after_failure(&mut self, fault: Fault) -> Result<Next, StoreError> {
        if self.failures < PLAIN_ATTEMPTS {
            return Ok(Next::After(self.delays.draw()));
        }
        if !fault.is_outage && !self.parcel.is_one_message() {
            self.halve();
            return Ok(Next::After(Duration::ZERO));
        }
        let hook = &self.delivery.hook;
        let cutoff = hook.store.clock().now_ms().saturating_sub(hook.pace.give_up_after.as_millis() as u64);
        if self.parcel.messages().any(|message| message.time > cutoff) {
            return Ok(Next::After(self.delays.draw()));
        }
        for stretch in &self.parcel.0 {
            failures::record(hook, &stretch.channel, stretch.after, stretch.end(), Reason::GivenUp, Some(&fault.cause))
                .await?;
        }
        Ok(Next::Done)
    }

    fn halve(&mut self) {
        self.parcel.unload();
        self.delays.forget();
        if let Some(other) = self.parcel.halve() {
            Self { failures: self.failures, ..Self::new(self.delivery.clone(), other) }.spawn(None);
        }
    }

    /// Reads the messages again. A channel that no longer has them goes back to its lane, where that is dealt with.
    async fn load(&mut self) -> Result<(), StoreError> {
        let reads = try_join_all(self.parcel.0.iter().map(|stretch| stretch.read(&*self.delivery.hook.store))).await?;
        for (mut stretch, read) in std::mem::take(&mut self.parcel.0).into_iter().zip(reads) {
            stretch.messages = read.map(|slice| slice.messages).unwrap_or_default();
            if stretch.messages.is_empty() {
                self.delivery.release([(&stretch.channel, stretch.after, true)]);
            } else {
                self.parcel.0.push(stretch);
            }
        }
        Ok(())
    }
}
