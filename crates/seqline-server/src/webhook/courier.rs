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
use crate::outbound::{Fault, Kind};

const FIRST_DELAY: Duration = Duration::from_millis(500);
/// Failures of the same request, under the same id, before its content comes under suspicion.
const PLAIN_ATTEMPTS: u32 = 3;
/// A message that keeps failing holds its turn this much longer, which bounds what any number of them cost the endpoint.
const STUCK_REST: Duration = Duration::from_millis(200);

pub(super) struct Courier {
    delivery: Arc<Delivery>,
    parcel: Parcel,
    failures: u32,
    /// Whether the breaker has heard of this parcel's failure. One poisoned message must not open it.
    is_reported: bool,
    /// How many requests had succeeded before its last attempt.
    successes: Option<u64>,
    delays: Delays,
}

enum Next {
    Done,
    After(Duration),
}

impl Courier {
    pub(super) fn new(delivery: Arc<Delivery>, parcel: Parcel) -> Self {
        let backoff = Backoff::new(FIRST_DELAY, delivery.hook.pace.retry_interval).jitter(Jitter::Equal);
        Self {
            delivery,
            parcel,
            failures: 0,
            is_reported: false,
            successes: None,
            delays: backoff.delays(fastrand::u64(..)),
        }
    }

    pub(super) fn spawn(self, pass: Option<Pass>) {
        tokio::spawn(self.delivery.ended.clone().run_until_cancelled_owned(self.run(pass)));
    }

    async fn run(mut self, mut first: Option<Pass>) {
        loop {
            let pass = match first.take() {
                Some(pass) => pass,
                None => self.delivery.gate.enter(if self.is_stuck() { Attempt::Stuck } else { Attempt::Repeat }).await,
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
        let (successes, is_stuck) = (gate.successes(), self.is_stuck());
        let Err(fault) = self.parcel.post(hook).await else {
            gate.succeeded();
            drop(gate.leave(pass, Some(true)));
            hook.target.worked();
            return Ok(Next::Done);
        };
        hook.target.complain(&fault.cause);
        let is_first_failure = !std::mem::replace(&mut self.is_reported, true);
        let is_healthy = match (fault.verdict, fault.kind) {
            (_, Kind::Unreachable) => Some(false),
            (Verdict::Passing(_), _) if is_first_failure => Some(false),
            // Were a poisoned message to fail the breaker's trial, all others would wait for the next.
            (_, kind) => pass.is_trial().then_some(kind != Kind::Busy),
        };
        let turn = gate.leave(pass, is_healthy);
        if let Verdict::Passing(wait) = fault.verdict {
            gate.pause(wait);
        }
        if is_stuck {
            tokio::time::sleep(STUCK_REST.min(hook.pace.retry_interval)).await;
        }
        drop(turn);
        // An endpoint that takes other parcels is not too busy for this one.
        let has_taken_others = self.successes.replace(successes).is_some_and(|before| before < gate.successes());
        self.failures += 1;
        self.after_failure(fault.kind == Kind::Unreachable || (fault.kind == Kind::Busy && !has_taken_others), fault)
            .await
    }

    fn is_stuck(&self) -> bool {
        self.failures >= PLAIN_ATTEMPTS && self.parcel.is_one_message()
    }

    async fn after_failure(&mut self, is_outage: bool, fault: Fault) -> Result<Next, StoreError> {
        // Halving would cost the other channels a timeout at each step.
        if fault.kind == Kind::Silent && self.parcel.0.len() > 1 {
            self.parcel.unload();
            self.parcel.0.split_off(1).into_iter().for_each(|stretch| self.hand_over(Parcel(vec![stretch])));
            return Ok(Next::After(Duration::ZERO));
        }
        if self.failures < PLAIN_ATTEMPTS {
            return Ok(Next::After(self.delays.draw()));
        }
        if !is_outage && !self.parcel.is_one_message() {
            self.parcel.unload();
            self.delays.forget();
            self.parcel.halve().into_iter().for_each(|other| self.hand_over(other));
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

    fn hand_over(&self, parcel: Parcel) {
        Self { failures: self.failures, is_reported: true, ..Self::new(self.delivery.clone(), parcel) }.spawn(None);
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
