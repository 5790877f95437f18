//! Spreads housekeeping out. Done in one go, it would take a core from live traffic for as long as it lasts.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// A step is followed by a rest this many times as long.
const REST_FACTOR: u32 = 3;
/// A step that mostly waited behind large commits has earned no more than this.
const LONGEST_REST: Duration = Duration::from_millis(50);

pub(super) async fn paced<T>(step: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let result = step.await;
    sleep((started.elapsed() * REST_FACTOR).min(LONGEST_REST)).await;
    result
}
