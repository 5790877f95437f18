//! Decides when to ping a quiet server, and when to give its link up.

use std::time::{Duration, Instant};

/// The most that the deadline is stretched for a slow link.
const MAX_PATIENCE: u32 = 16;

pub(super) enum Beat {
    Fine,
    Ping,
    Silent,
}

pub(super) struct Heartbeat {
    interval: Duration,
    heard: Instant,
    pinged: Instant,
    /// A frame shows only when all of it is here, so a timeout without progress may just mean a slow link.
    patience: u32,
}

impl Heartbeat {
    pub(super) fn new(now: Instant) -> Self {
        Self { interval: Duration::ZERO, heard: now, pinged: now, patience: 1 }
    }

    pub(super) fn start(&mut self, interval: Duration, now: Instant) {
        *self = Self { interval: interval.max(Duration::from_millis(1)), heard: now, pinged: now, ..*self };
    }

    pub(super) fn heard(&mut self, now: Instant) {
        self.heard = now;
    }

    /// A pong has come through, and so has all that was ahead of it.
    pub(super) fn relax(&mut self) {
        self.patience = 1;
    }

    pub(super) fn check(&mut self, now: Instant) -> Beat {
        if now >= self.give_up_at() {
            self.patience = (self.patience * 2).min(MAX_PATIENCE);
            Beat::Silent
        } else if now >= self.ping_at() {
            self.pinged = now;
            Beat::Ping
        } else {
            Beat::Fine
        }
    }

    pub(super) fn deadline(&self) -> Instant {
        self.ping_at().min(self.give_up_at())
    }

    /// The server's own ping may be stuck behind a large message, and it must hear from us all the same.
    fn ping_at(&self) -> Instant {
        self.heard.max(self.pinged) + self.interval
    }

    fn give_up_at(&self) -> Instant {
        self.heard + self.interval * 5 / 2 * self.patience
    }
}
