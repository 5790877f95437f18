//! Remembers what the backend has answered: while that lasts, and for longer as a fallback.

use std::{hash::Hash, time::Duration};

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::Generation;

/// Past this many, a new answer takes the place of one drawn by lot.
const MOST: usize = 1 << 20;
/// Answers looked at in one tidying.
const TIDY_STEP: usize = 8192;
/// What the backend may give as a lifetime, in milliseconds.
const LIFE_MS: (f64, f64) = (1000.0, 24.0 * 60.0 * 60.0 * 1000.0);

#[derive(Clone)]
pub(super) struct Answer<V> {
    pub(super) value: V,
    /// When the question was put.
    pub(super) asked: Generation,
    pub(super) until_ms: u64,
}

pub(super) struct Answers<K, V> {
    fallback_ms: u64,
    /// With the place where tidying goes on.
    known: Mutex<(IndexMap<K, Answer<V>>, usize)>,
}

impl<V> Answer<V> {
    pub(super) fn new(value: V, asked: Generation, life_seconds: f64, now_ms: u64) -> Self {
        Self { value, asked, until_ms: now_ms + (life_seconds * 1000.0).clamp(LIFE_MS.0, LIFE_MS.1) as u64 }
    }
}

impl<K: Eq + Hash, V: Clone> Answers<K, V> {
    pub(super) fn new(fallback: Duration) -> Self {
        Self { fallback_ms: fallback.as_millis() as u64, known: Mutex::default() }
    }

    pub(super) fn fresh(&self, key: &K, now_ms: u64) -> Option<Answer<V>> {
        self.known.lock().0.get(key).filter(|answer| now_ms < answer.until_ms).cloned()
    }

    /// The last answer, drawn out to the end of the fallback, if that hasn't come.
    pub(super) fn last_good(&self, key: &K, now_ms: u64) -> Option<Answer<V>> {
        let answer = self.known.lock().0.get(key)?.clone();
        Some(Answer { until_ms: answer.until_ms + self.fallback_ms, ..answer })
            .filter(|answer| now_ms < answer.until_ms)
    }

    pub(super) fn keep(&self, key: K, answer: Answer<V>) {
        let known = &mut self.known.lock().0;
        if known.len() >= MOST {
            known.swap_remove_index(fastrand::usize(..MOST));
        }
        known.insert(key, answer);
    }

    pub(super) fn tidy(&self, now_ms: u64) {
        let (known, place) = &mut *self.known.lock();
        for _ in 0..TIDY_STEP.min(known.len()) {
            *place %= known.len();
            if known[*place].until_ms + self.fallback_ms <= now_ms {
                known.swap_remove_index(*place);
            } else {
                *place += 1;
            }
        }
    }
}
