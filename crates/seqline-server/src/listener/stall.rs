//! The end of a response that nobody reads. Hyper itself would wait for ever to write it.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use tokio::time::{Instant, sleep};

/// Gives up on work that nothing has woken for `patience`. A stream that is read is woken by its own pings.
pub(super) async fn unless_stalled(patience: Duration, work: impl Future) {
    let (mut work, mut timer, mut woken) = (pin!(work), pin!(sleep(patience)), Instant::now());
    poll_fn(|cx| {
        if !timer.is_elapsed() {
            woken = Instant::now();
        }
        while timer.as_mut().poll(cx).is_ready() {
            if woken + patience <= timer.deadline() {
                return Poll::Ready(());
            }
            timer.as_mut().reset(woken + patience);
        }
        work.as_mut().poll(cx).map(drop)
    })
    .await;
}
