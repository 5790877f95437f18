use std::{
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use seqline_protocol::{Bounds, Channel, Cursor, Outgoing};
use seqline_store::{Batch, Clock, Draft, Outcome, Policy, Query, Read, Retention, SqliteStore, Start, Store};
use seqline_testkit::MemoryStore;
use tempfile::TempDir;

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const EPOCH: u64 = 1_800_000_000_000;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Sqlite,
    Memory,
}

pub(crate) struct Fixture {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) folder: TempDir,
    now: Arc<AtomicU64>,
}

/// `few` keeps 10 messages, `brief` keeps an hour, and the rest keep everything.
pub(crate) fn policy() -> Policy {
    let rules = vec![
        ("few*".parse().unwrap(), Retention { keep: None, keep_last: Some(10) }),
        ("brief*".parse().unwrap(), Retention { keep: Some(HOUR), keep_last: None }),
    ];
    Policy { dedupe_window: 2 * HOUR, forget_after: Some(10 * HOUR), rules, retention: Retention::default() }
}

impl Fixture {
    pub(crate) fn new(kind: Kind) -> Self {
        let (folder, now) = (TempDir::new().unwrap(), Arc::new(AtomicU64::new(EPOCH)));
        let time = now.clone();
        let clock = Clock::new(move || time.load(Relaxed));
        let store: Arc<dyn Store> = match kind {
            Kind::Sqlite => Arc::new(SqliteStore::open(folder.path(), policy(), clock).unwrap()),
            Kind::Memory => Arc::new(MemoryStore::new(policy(), clock, fastrand::u64(..))),
        };
        Self { store, folder, now }
    }

    /// Goes on from the files as they are this moment, which is what `kill -9` leaves.
    pub(crate) async fn crash(&mut self) {
        let copy = TempDir::new().unwrap();
        for name in ["seqline.db-wal", "seqline.db"] {
            std::fs::copy(self.folder.path().join(name), copy.path().join(name)).unwrap();
        }
        self.store.close().await.unwrap();
        self.store = Arc::new(SqliteStore::open(copy.path(), policy(), self.store.clock().clone()).unwrap());
        self.folder = copy;
    }

    pub(crate) fn pass(&self, time: Duration) {
        self.now.fetch_add(time.as_millis() as u64, Relaxed);
    }

    pub(crate) async fn append(&self, name: &str, sender: Option<&str>, drafts: Vec<Draft>) -> Vec<Outcome> {
        self.store.append(batch(name, sender, drafts)).await.unwrap()
    }

    /// Stores each number under its own id, and returns the cursors.
    pub(crate) async fn fill(&self, name: &str, numbers: RangeInclusive<u64>) -> Vec<Cursor> {
        let drafts = numbers.map(|number| draft(&format!("m{number}"), &number.to_string())).collect();
        self.append(name, None, drafts).await.into_iter().map(stored).collect()
    }

    pub(crate) async fn read(&self, name: &str, start: Start, max_messages: usize) -> Read {
        self.store.read(channel(name), Query { start, max_messages, max_bytes: usize::MAX }).await.unwrap()
    }

    pub(crate) async fn bounds(&self, name: &str) -> Bounds {
        self.store.bounds(vec![channel(name)]).await.unwrap()[0]
    }

    pub(crate) async fn sweep(&self) {
        self.store.sweep().await.unwrap();
    }
}

pub(crate) fn channel(name: &str) -> Channel {
    name.parse().unwrap()
}

pub(crate) fn batch(name: &str, sender: Option<&str>, drafts: Vec<Draft>) -> Batch {
    Batch { channel: channel(name), sender: sender.map(|sender| sender.parse().unwrap()), drafts }
}

pub(crate) fn draft(id: &str, data: &str) -> Draft {
    let message = Outgoing { id: id.parse().unwrap(), data: data.parse().unwrap(), first_sent: None };
    Draft { message, from: None, lookup_only: false }
}

pub(crate) fn stored(outcome: Outcome) -> Cursor {
    match outcome {
        Outcome::Stored(record) => record.cursor,
        other => panic!("not stored: {other:?}"),
    }
}

pub(crate) fn after(cursor: Cursor) -> Start {
    Start::After(cursor.into())
}

pub(crate) fn seqs(read: Read) -> Vec<u64> {
    read.unwrap().messages.iter().map(|message| message.seq).collect()
}
