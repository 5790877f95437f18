//! A channel's last few signals, which are there only for as long as it takes to write them.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use crate::{Output, signal::Origin};

/// A reader that comes to a signal later than this was too slow for it.
const LIFE: Duration = Duration::from_secs(1);
const BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Signals {
    recent: VecDeque<Entry>,
    bytes: usize,
    /// How many there have ever been.
    count: u64,
}

struct Entry {
    origin: Origin,
    at: Instant,
    json: Box<str>,
}

impl Signals {
    pub(super) fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn push(&mut self, origin: Origin, json: &str) {
        self.recent.push_back(Entry { origin, at: Instant::now(), json: json.into() });
        (self.bytes, self.count) = (self.bytes + json.len(), self.count + 1);
        self.age();
    }

    pub(super) fn age(&mut self) {
        while let Some(old) = self.recent.pop_front_if(|old| self.bytes > BYTES || old.at.elapsed() > LIFE) {
            self.bytes -= old.json.len();
        }
        if self.recent.is_empty() {
            self.recent = VecDeque::new();
        }
    }

    /// Writes those after the first `seen` that are others', fresh, and have room. The rest are dropped.
    pub(super) fn write_after(&self, seen: u64, own: Origin, output: &mut impl Output) {
        let unseen = self.recent.len().min((self.count - seen) as usize);
        for signal in self.recent.range(self.recent.len() - unseen..) {
            if signal.origin != own && output.room() > 0 && signal.at.elapsed() <= LIFE {
                output.volatile(&signal.json);
            }
        }
    }
}
