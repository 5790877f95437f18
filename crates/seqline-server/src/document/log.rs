//! A document's log, and a replica that follows it. This is a stored format, which docs/documents.md describes.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use seqline_protocol::{Channel, Cursor, Error, ErrorCode, Message, UserId};
use seqline_store::{Batch, Outcome, Query, Start, Store, StoreError};
use serde::{Deserialize, Serialize};

use super::replica::{Replica, malformed};
use crate::{node::unavailable, own_log};

/// A snapshot is due when the entries behind the last one cost this much, and a quarter of that one's size.
const LEAST_TAIL: usize = 64 << 10;
/// Once a document has come to rest, so much less is enough. Its next reader will have to load it.
const RESTING_FACTOR: usize = 32;
/// What an entry costs to read, beside its bytes.
const ENTRY_BYTES: usize = 128;
/// Subscribers are only told of a larger update, and fetch it in chunks.
const LARGEST_LIVE: usize = 64 << 10;
const PAGE: (usize, usize) = (1000, 4 << 20);

/// A message's data. Updates may be applied in any order and more than once, so a snapshot is only one more of them.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Entry {
    /// It holds all entries up to the `seq` in `through`, which can then be trimmed.
    Snapshot {
        snapshot: String,
        through: u64,
    },
    Update {
        update: String,
    },
}

/// A replica, and how much of the log it holds.
pub(super) struct Follower {
    store: Arc<dyn Store>,
    channel: Channel,
    replica: Replica,
    pub(super) cursor: Cursor,
    /// The newest `seq` that is known to have left the log for a good reason.
    cleared: u64,
    snapshot_bytes: usize,
    tail_bytes: usize,
    /// Nodes that only read leave compacting to those that write.
    has_written: bool,
    /// Updates that were stored while a snapshot was made, and so come before what they build on.
    early: Vec<String>,
}

/// What a subscriber gets in place of an entry that is too large for a ring.
pub(crate) fn for_subscribers(mut message: Message) -> Message {
    let is_snapshot = message.data.as_str().starts_with(r#"{"snapshot""#);
    if is_snapshot || message.data.as_str().len() > LARGEST_LIVE {
        message.data = if is_snapshot { "{}" } else { r#"{"stale":true}"# }.parse().expect("both are JSON");
    }
    message
}

impl Follower {
    pub(super) fn new(store: Arc<dyn Store>, channel: Channel) -> Self {
        Self {
            store,
            channel,
            replica: Replica::new(),
            cursor: Cursor::START,
            cleared: 0,
            snapshot_bytes: 0,
            tail_bytes: 0,
            has_written: false,
            early: Vec::new(),
        }
    }

    pub(super) fn is_broken(&self) -> bool {
        self.replica.is_broken
    }

    /// Runs `work` off the runtime's threads. If it panics, the replica is left broken.
    pub(super) async fn with<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Replica) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let mut replica = std::mem::replace(&mut self.replica, Replica::new());
        self.replica.is_broken = true;
        let task = tokio::task::spawn_blocking(move || (work(&mut replica), replica));
        let (result, replica) = task.await.map_err(|_| malformed("it could not be applied"))?;
        self.replica = replica;
        result
    }

    /// Reads to the head. Where the log no longer leads on from the replica, that is built anew.
    pub(super) async fn catch_up(&mut self) -> Result<(), Error> {
        loop {
            let query = Query { start: Start::After(self.cursor.into()), max_messages: PAGE.0, max_bytes: PAGE.1 };
            let floor = match self.store.read(self.channel.clone(), query).await.map_err(unavailable)? {
                Ok(slice) => {
                    let (end, bounds) = (slice.end(), slice.bounds);
                    self.take(slice.messages).await?;
                    self.cursor = end;
                    if end != bounds.head {
                        continue;
                    }
                    // A floor that no snapshot accounts for is a deletion.
                    if bounds.floor.seq() <= self.cleared {
                        return Ok(());
                    }
                    bounds.floor
                }
                Err(lost) => lost.bounds.floor,
            };
            *self = Self { cursor: floor, cleared: floor.seq(), ..Self::new(self.store.clone(), self.channel.clone()) };
        }
    }

    /// Stores an update that the replica has been given. If that fails, the replica holds too much and is broken.
    pub(super) async fn store_update(&mut self, update: &[u8], from: Option<UserId>) -> Result<(), Error> {
        self.replica.is_broken = true;
        let cursor =
            self.append(&Entry::Update { update: BASE64_STANDARD.encode(update) }, from).await.map_err(unavailable)?;
        // Reading it back also proves that it went into the history that it was checked against.
        (self.replica.is_broken, self.has_written) = (false, true);
        self.catch_up().await.inspect_err(|_| self.replica.is_broken = true)?;
        // A follower that was built anew has written nothing.
        if !self.has_written || self.cursor.seq() < cursor.seq() {
            self.replica.is_broken = true;
            return Err(unavailable(StoreError("the document's log changed under this update".into())));
        }
        Ok(())
    }

    pub(super) fn wants_snapshot(&self, is_resting: bool) -> bool {
        let cost = if is_resting { self.tail_bytes * RESTING_FACTOR } else { self.tail_bytes };
        cost > LEAST_TAIL.max(self.snapshot_bytes / 4) && self.has_written && !self.is_broken()
    }

    /// Stores a snapshot, and trims the log behind it.
    pub(super) async fn compact(&mut self) -> Result<(), Error> {
        let through = self.cursor;
        self.tail_bytes = 0;
        let snapshot = self.with(|replica| {
            // It is about to become the only copy.
            let (whole, mut copy) = (replica.whole(), Replica::new());
            if !copy.apply(&whole, usize::MAX)?.is_whole {
                return Err(malformed("its snapshot does not load"));
            }
            *replica = copy;
            Ok(BASE64_STANDARD.encode(whole))
        });
        let entry = Entry::Snapshot { snapshot: snapshot.await?, through: through.seq() };
        let proof = self.append(&entry, None).await.map_err(unavailable)?;
        self.store.supersede(self.channel.clone(), through, proof).await.map_err(unavailable)
    }

    async fn take(&mut self, messages: Vec<Message>) -> Result<(), Error> {
        let mut updates = Vec::new();
        for message in messages {
            match message.data.decode().map_err(|_| damaged())? {
                Entry::Update { update } => {
                    self.tail_bytes += ENTRY_BYTES + update.len();
                    updates.push(update);
                }
                Entry::Snapshot { snapshot, through } => {
                    (self.cleared, self.snapshot_bytes, self.tail_bytes) =
                        (self.cleared.max(through), snapshot.len(), 0);
                    updates = [snapshot].into_iter().chain(self.early.drain(..)).chain(updates).collect();
                }
            }
        }
        if updates.is_empty() {
            return Ok(());
        }
        let apply = move |replica: &mut Replica| {
            let mut early = Vec::new();
            for update in updates {
                match replica.apply(&BASE64_STANDARD.decode(&update).map_err(|_| damaged())?, usize::MAX) {
                    Ok(applied) => early.extend((!applied.is_whole).then_some(update)),
                    // Two nodes each took an update that the other's rules out, which takes a forged client id.
                    Err(_) if !replica.is_broken => {}
                    Err(_) => return Err(damaged()),
                }
            }
            Ok(early)
        };
        let early = self.with(apply).await?;
        self.early.extend(early);
        Ok(())
    }

    async fn append(&self, entry: &Entry, from: Option<UserId>) -> Result<Cursor, StoreError> {
        let drafts = vec![own_log::draft(self.store.clock().now_ms(), entry, from)];
        let batch = Batch { channel: self.channel.clone(), sender: None, drafts };
        match self.store.append(batch).await?[0] {
            Outcome::Stored(record) | Outcome::Duplicate(record) => Ok(record.cursor),
            _ => Err(StoreError("a new id was taken".into())),
        }
    }
}

fn damaged() -> Error {
    Error::new(ErrorCode::StoreUnavailable, "the document's log holds something that this version can't read")
}
