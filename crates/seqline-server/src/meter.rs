//! Rate limits: a bucket of tokens, and each user's bucket of sends.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use seqline_protocol::{Error, ErrorCode, UserId};
use tokio::time::Instant;

use crate::Limits;

/// How fast a bucket fills, and how much it holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    pub(crate) per_second: usize,
    pub(crate) burst: usize,
}

impl Rate {
    /// The time in which `tokens` come in.
    pub(crate) fn time_for(self, tokens: usize) -> Duration {
        Duration::from_secs_f64(tokens as f64 / self.per_second as f64)
    }
}

#[derive(Debug)]
pub(crate) struct Bucket {
    tokens: f64,
    at: Instant,
}

impl Bucket {
    pub(crate) fn full(rate: Rate, now: Instant) -> Self {
        Self { tokens: rate.burst as f64, at: now }
    }

    /// Takes up to `wanted` tokens, and returns how many it got.
    pub(crate) fn take(&mut self, wanted: usize, rate: Rate, now: Instant) -> usize {
        let level = self.level(rate, now);
        let taken = wanted.min(level as usize);
        *self = Self { tokens: level - taken as f64, at: now.max(self.at) };
        taken
    }

    fn level(&self, rate: Rate, now: Instant) -> f64 {
        (self.tokens + (now - self.at).as_secs_f64() * rate.per_second as f64).min(rate.burst as f64)
    }
}

/// The sends of each user on this node.
pub(crate) struct SendMeters {
    rate: Rate,
    buckets: Mutex<HashMap<UserId, Bucket>>,
}

impl SendMeters {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self { rate: Rate { per_second: limits.sends_per_second, burst: limits.send_burst }, buckets: Mutex::default() }
    }

    /// Admits `count` messages, or says how many of them may go and what to tell the rest.
    pub(crate) fn admit(&self, user: &UserId, count: usize, now: Instant) -> Result<(), (usize, Error)> {
        let rate @ Rate { per_second, burst } = self.rate;
        let admitted =
            self.buckets.lock().entry(user.clone()).or_insert(Bucket::full(rate, now)).take(count, rate, now);
        if admitted == count {
            return Ok(());
        }
        // Waiting for several tokens spares a long outbox a resend for every one.
        let wait = rate.time_for((count - admitted).min(per_second.div_ceil(2)).min(burst));
        let message = format!("too many sends: the limit is {per_second} a second (limits.sends_per_second)");
        Err((admitted, Error::new(ErrorCode::RateLimited, message).retry_after(wait)))
    }

    /// Forgets full buckets, which say no more than a missing one.
    pub(crate) fn tidy(&self, now: Instant) {
        self.buckets.lock().retain(|_, bucket| bucket.level(self.rate, now) < self.rate.burst as f64);
    }
}
