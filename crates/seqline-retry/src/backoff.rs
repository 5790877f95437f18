//! Delays that double, with a choice of jitter.

use std::time::Duration;

/// How a delay is drawn. The ceiling is `base`, doubled for each earlier delay, and at most `max`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Jitter {
    /// The ceiling itself. Callers that fail together come back together.
    None,
    /// Between nothing and the ceiling.
    #[default]
    Full,
    /// Between half the ceiling and the ceiling.
    Equal,
    /// Between `base` and three times the delay before, and at most `max`.
    Decorrelated,
}

/// Exponential backoff. The default goes from 1 s to 30 s with full jitter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    base: Duration,
    max: Duration,
    jitter: Jitter,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_secs(1), Duration::from_secs(30))
    }
}

impl Backoff {
    /// From `base`, which is at least 1 ms, doubling to `max`, with full jitter.
    pub fn new(base: Duration, max: Duration) -> Self {
        Self { base: base.max(Duration::from_millis(1)).min(max), max, jitter: Jitter::Full }
    }

    /// Chooses another jitter.
    #[must_use]
    pub fn jitter(self, jitter: Jitter) -> Self {
        Self { jitter, ..self }
    }

    /// The delays. Give each caller its own seed, or the jitter spreads nothing.
    pub fn delays(self, seed: u64) -> Delays {
        Delays { backoff: self, rng: fastrand::Rng::with_seed(seed), ceiling: self.base, previous: self.base }
    }
}

/// An endless series of delays.
#[derive(Clone, Debug)]
pub struct Delays {
    backoff: Backoff,
    rng: fastrand::Rng,
    ceiling: Duration,
    previous: Duration,
}

impl Delays {
    /// The next delay.
    pub fn draw(&mut self) -> Duration {
        let Backoff { base, max, jitter } = self.backoff;
        let (least, most) = match jitter {
            Jitter::None => (self.ceiling, self.ceiling),
            Jitter::Full => (Duration::ZERO, self.ceiling),
            Jitter::Equal => (self.ceiling / 2, self.ceiling),
            Jitter::Decorrelated => (base, self.previous.saturating_mul(3)),
        };
        self.ceiling = self.ceiling.saturating_mul(2).min(max);
        self.previous = least.saturating_add((most - least).mul_f64(self.rng.f64())).min(max);
        self.previous
    }

    /// Starts again from the shortest. Do that after lasting success, not as soon as a connection opens.
    pub fn forget(&mut self) {
        *self = self.backoff.delays(self.rng.u64(..));
    }
}

impl Iterator for Delays {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(self.draw())
    }
}
