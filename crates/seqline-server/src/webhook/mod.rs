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

use std::sync::{Arc, Weak};

use futures_util::future::join_all;
use parking_lot::Mutex;
use seqline_protocol::{Bounds, Channel, Cursor, Message};
use seqline_store::{Store, StoreError, Tap, reserved::UNREAD};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::{delivery::Delivery, inbox::Inbox};
use crate::{Pace, Webhook, lease::Lease, outbound::Target};

const CHANNELS_AT_ONCE: usize = 512;

pub(crate) struct Webhooks(Vec<Arc<Hook>>);

struct Hook {
    tap: Tap,
    pace: Pace,
    target: Target,
    store: Arc<dyn Store>,
    inbox: Inbox,
    /// Lives while this node delivers.
    delivery: Mutex<Weak<Delivery>>,
}

/// How a webhook that this node delivers is doing.
pub(crate) struct Health {
    pub(crate) name: String,
    pub(crate) is_breaker_open: bool,
    /// Unknown while the store is away.
    pub(crate) backlog: Option<u64>,
}

impl Webhooks {
    pub(crate) fn new(webhooks: &[Webhook], store: &Arc<dyn Store>) -> Self {
        if !webhooks.is_empty() {
            store.follow(&UNREAD);
        }
        let hook = |webhook: &Webhook, tap| {
            let Webhook { url, secrets, pace, .. } = webhook.clone();
            let target = Target::new("webhook", url, secrets, pace.timeout);
            Arc::new(Hook {
                tap,
                pace,
                target,
                store: store.clone(),
                inbox: Inbox::default(),
                delivery: Mutex::default(),
            })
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

    pub(crate) async fn health(&self) -> Vec<Health> {
        let of = async |hook: &Arc<Hook>| {
            let is_breaker_open = !hook.delivery.lock().upgrade()?.gate.is_closed();
            Some(Health { name: hook.tap.name.clone(), is_breaker_open, backlog: hook.backlog().await.ok() })
        };
        join_all(self.0.iter().map(of)).await.into_iter().flatten().collect()
    }

    /// Delivers until `stop` is cancelled, and then saves the positions.
    pub(crate) async fn run(&self, stop: &CancellationToken) {
        join_all(self.0.iter().map(|hook| tokio::spawn(hook.clone().run(stop.clone())))).await;
    }
}

impl Hook {
    async fn run(self: Arc<Self>, stop: CancellationToken) {
        let lease = Lease { store: &*self.store, job: format!("webhook:{}", self.tap.name), term: self.pace.lease };
        while let Some(until) = stop.run_until_cancelled(lease.gain()).await {
            let delivery = Delivery::begin(self.clone());
            *self.delivery.lock() = Arc::downgrade(&delivery);
            tokio::select! {
                () = delivery.run() => {}
                () = lease.keep(until) => {}
                () = stop.cancelled() => {}
            }
            let _ = timeout(self.pace.lease, delivery.end()).await;
        }
        lease.release().await;
    }

    /// The messages past its saved positions.
    async fn backlog(&self) -> Result<u64, StoreError> {
        let mut positions = self.store.backlog(&self.tap.name, None).await?;
        positions.retain(|(channel, _)| self.tap.reads(channel));
        let mut count = 0;
        for positions in positions.chunks(CHANNELS_AT_ONCE) {
            let bounds = self.store.bounds(positions.iter().map(|(channel, _)| channel.clone()).collect()).await?;
            for ((_, cursor), Bounds { head, floor }) in positions.iter().zip(bounds) {
                count += head.seq().saturating_sub(cursor.seq().max(floor.seq()));
            }
        }
        Ok(count)
    }
}
