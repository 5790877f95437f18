//! Webhooks. Each is a reader of the log whose positions the store keeps, and one node at a time delivers it.
//!
//! `delivery` reads the channels that have news and packs them into parcels. A `courier` sees one parcel through.

mod courier;
mod delivery;
pub(crate) mod failures;
mod gate;
mod inbox;
mod lanes;
mod parcel;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use seqline_protocol::{Channel, Cursor, Message};
use seqline_store::{Hold, Store, Tap, reserved::UNREAD};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use self::{delivery::Delivery, inbox::Inbox};
use crate::{Pace, Webhook, outbound::Target};

/// Claims made in the time of one lease.
const CLAIMS_PER_LEASE: u32 = 5;

pub(crate) struct Webhooks(Vec<Arc<Hook>>);

struct Hook {
    tap: Tap,
    pace: Pace,
    target: Target,
    store: Arc<dyn Store>,
    inbox: Inbox,
}

impl Webhooks {
    pub(crate) fn new(webhooks: &[Webhook], store: &Arc<dyn Store>) -> Self {
        if !webhooks.is_empty() {
            store.follow(&UNREAD);
        }
        let hook = |webhook: &Webhook, tap| {
            let Webhook { url, secrets, pace, .. } = webhook.clone();
            let target = Target::new("webhook", url, secrets, pace.timeout);
            Arc::new(Hook { tap, pace, target, store: store.clone(), inbox: Inbox::default() })
        };
        Self(
            webhooks.iter().flat_map(|webhook| webhook.taps().into_iter().map(move |tap| hook(webhook, tap))).collect(),
        )
    }

    pub(crate) fn appended(&self, previous: Cursor, messages: &[Message]) {
        for hook in self.0.iter().filter(|hook| messages.first().is_some_and(|first| hook.tap.reads(&first.channel))) {
            hook.inbox.appended(previous, messages);
        }
    }

    /// Takes word from another node of channels with news, a line each.
    pub(crate) fn heard(&self, lines: &str) {
        for hook in &self.0 {
            let channels = lines.lines().filter_map(|line| Channel::from_store(line).ok());
            hook.inbox.hint(channels.filter(|channel| hook.tap.reads(channel)));
        }
    }

    /// Delivers until `stop` is cancelled, and then saves the positions.
    pub(crate) async fn run(&self, stop: &CancellationToken) {
        join_all(self.0.iter().map(|hook| tokio::spawn(hook.clone().run(stop.clone())))).await;
    }
}

impl Hook {
    async fn run(self: Arc<Self>, stop: CancellationToken) {
        while let Some(until) = stop.run_until_cancelled(self.gain()).await {
            let delivery = Delivery::begin(self.clone());
            tokio::select! {
                () = delivery.run() => {}
                () = self.keep(until) => {}
                () = stop.cancelled() => {}
            }
            let _ = timeout(self.pace.lease, delivery.end()).await;
        }
        let _ = timeout(self.pace.lease, self.claim(Duration::ZERO)).await;
    }

    /// Waits for the lease, and says how long it surely lasts.
    async fn gain(&self) -> Instant {
        loop {
            let until = Instant::now() + self.pace.lease;
            if self.claim(self.pace.lease).await.is_ok_and(|hold| hold != Hold::Denied) {
                return until;
            }
            sleep(self.pace.lease / CLAIMS_PER_LEASE).await;
        }
    }

    /// Renews the lease, and returns as soon as another node may have it.
    async fn keep(&self, mut until: Instant) {
        if !self.store.is_shared() {
            return std::future::pending().await;
        }
        loop {
            let renew = async {
                sleep(self.pace.lease / CLAIMS_PER_LEASE).await;
                (Instant::now() + self.pace.lease, self.claim(self.pace.lease).await)
            };
            match timeout_at(until, renew).await {
                Ok((later, Ok(Hold::Kept))) => until = later,
                Ok((_, Err(_))) => {}
                _ => return,
            }
        }
    }

    fn claim(&self, term: Duration) -> seqline_store::Pending<Hold> {
        self.store.claim(&format!("webhook:{}", self.tap.name), term)
    }
}
