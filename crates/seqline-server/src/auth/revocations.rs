//! Revocations are messages in a channel of the server's own, which every node follows and keeps in memory.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::RwLock;
use seqline_protocol::{After, Channel, Cursor, Error, UserId};
use seqline_store::{Query, Start, Store, StoreError, reserved::REVOCATIONS};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify};
use utoipa::ToSchema;

use super::{Identity, Source};
use crate::{node::unavailable, own_log, registry::Registry};

/// How often a node that shares its store looks, in case a notification is lost.
const POLL_INTERVAL: Duration = Duration::from_millis(400);
const PAGE: Query = Query { start: Start::After(After::Oldest), max_messages: 1000, max_bytes: 1 << 20 };

/// How many revocations this node had heard of at some moment. Unlike a time, it needs no two clocks to agree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Generation(u64);

/// The data of a revocation's message.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Revocation {
    pub(crate) user: UserId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) channel: Option<Channel>,
}

#[derive(Clone, Copy)]
struct Moment {
    time_ms: u64,
    generation: Generation,
}

#[derive(Default)]
struct Revoked {
    everywhere: Option<Moment>,
    channels: HashMap<Channel, Moment>,
    latest: Option<Moment>,
}

pub(crate) struct Revocations {
    store: Arc<dyn Store>,
    registry: Arc<Registry>,
    by_user: RwLock<HashMap<UserId, Revoked>>,
    generation: AtomicU64,
    cursor: Mutex<Cursor>,
    is_loaded: AtomicBool,
    pub(crate) news: Notify,
}

impl Revocations {
    pub(crate) fn new(store: Arc<dyn Store>, registry: Arc<Registry>) -> Self {
        store.follow(&REVOCATIONS);
        let (by_user, generation, cursor, is_loaded, news) = Default::default();
        Self { store, registry, by_user, generation, cursor, is_loaded, news }
    }

    pub(crate) fn generation(&self) -> Generation {
        Generation(self.generation.load(SeqCst))
    }

    /// Whether the identity is older than a revocation of its user, or of its user on this channel.
    pub(crate) fn cover(&self, identity: &Identity, channel: Option<&Channel>) -> bool {
        let Identity::User { id, source, .. } = identity else { return false };
        self.any(id, channel, |revoked| match *source {
            Source::Token { issued_ms } => issued_ms.is_none_or(|issued_ms| issued_ms <= revoked.time_ms),
            Source::SignIn { asked, .. } => asked < revoked.generation,
        })
    }

    /// Whether something that the user got at this time is older than such a revocation.
    pub(super) fn void(&self, user: &UserId, channel: &Channel, issued_ms: u64) -> bool {
        self.any(user, Some(channel), |revoked| issued_ms <= revoked.time_ms)
    }

    /// Whether such a revocation has come since `then`.
    pub(crate) fn since(&self, user: &UserId, channel: Option<&Channel>, then: Generation) -> bool {
        self.generation() > then && self.any(user, channel, |revoked| then < revoked.generation)
    }

    /// The same, on any channel.
    pub(crate) fn any_since(&self, user: &UserId, then: Generation) -> bool {
        self.by_user.read().get(user).and_then(|it| it.latest).is_some_and(|latest| then < latest.generation)
    }

    fn any(&self, user: &UserId, channel: Option<&Channel>, test: impl Fn(&Moment) -> bool) -> bool {
        self.by_user.read().get(user).is_some_and(|revoked| {
            revoked
                .everywhere
                .iter()
                .chain(channel.and_then(|channel| revoked.channels.get(&channel.owner())))
                .any(test)
        })
    }

    /// Nobody signs in before the revocations of earlier runs are known.
    pub(super) async fn loaded(&self) -> Result<(), Error> {
        if !self.is_loaded.load(SeqCst) {
            let mut cursor = self.cursor.lock().await;
            if !self.is_loaded.load(SeqCst) {
                Box::pin(self.read_on(&mut cursor)).await.map_err(unavailable)?;
            }
        }
        Ok(())
    }

    /// Stores a revocation, applies it on this node, and answers with its time.
    pub(crate) async fn add(&self, revocation: &Revocation) -> Result<u64, StoreError> {
        let time_ms = own_log::append(&*self.store, &REVOCATIONS, None, revocation).await?;
        self.read_on(&mut *self.cursor.lock().await).await.map(|()| time_ms)
    }

    /// Follows the channel for as long as it is polled.
    pub(crate) async fn follow(&self) {
        let interval = if self.store.is_shared() { POLL_INTERVAL } else { self.store.poll_interval() };
        loop {
            let _ = tokio::time::timeout(interval, self.news.notified()).await;
            if let Err(error) = self.read_on(&mut *self.cursor.lock().await).await {
                tracing::debug!("a read of the revocations failed: {error}");
            }
        }
    }

    /// Forgets what the store has forgotten.
    pub(crate) fn tidy(&self, now_ms: u64) {
        let cutoff = self.store.policy().retention(&REVOCATIONS).time_cutoff(now_ms);
        self.by_user.write().retain(|_, revoked| {
            revoked.everywhere.take_if(|moment| moment.time_ms < cutoff);
            revoked.channels.retain(|_, moment| moment.time_ms >= cutoff);
            revoked.everywhere.is_some() || !revoked.channels.is_empty()
        });
    }

    async fn read_on(&self, cursor: &mut Cursor) -> Result<(), StoreError> {
        let mut head = self.store.bounds(vec![REVOCATIONS.clone()]).await?[0].head;
        while *cursor != head {
            let query = Query { start: Start::After((*cursor).into()), ..PAGE };
            match self.store.read(REVOCATIONS.clone(), query).await? {
                Ok(slice) => {
                    (*cursor, head) = (slice.end(), slice.bounds.head);
                    slice
                        .messages
                        .iter()
                        .filter_map(|it| Some((it.data.decode().ok()?, it.time)))
                        .for_each(|it| self.apply(it));
                }
                // What is in memory stays, even if the store has lost it.
                Err(lost) => (*cursor, head) = (lost.bounds.floor, lost.bounds.head),
            }
        }
        self.is_loaded.store(true, SeqCst);
        Ok(())
    }

    fn apply(&self, (Revocation { user, channel }, time_ms): (Revocation, u64)) {
        let mut by_user = self.by_user.write();
        let revoked = by_user.entry(user.clone()).or_default();
        let known = channel.as_ref().map_or(revoked.everywhere, |channel| revoked.channels.get(channel).copied());
        // Under the lock, so that whoever sees the new generation also finds the revocation.
        let generation = Generation(self.generation.fetch_add(1, SeqCst) + 1);
        let moment = Moment { time_ms: known.map_or(time_ms, |known| known.time_ms.max(time_ms)), generation };
        revoked.latest = Some(moment);
        match channel {
            Some(channel) => drop(revoked.channels.insert(channel, moment)),
            None => revoked.everywhere = Some(moment),
        }
        drop(by_user);
        self.registry.wake(&user);
    }
}
