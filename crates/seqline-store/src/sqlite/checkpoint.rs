//! Moves the WAL into the database on a thread of its own, so that commits don't wait for it.
//!
//! SQLite starts the WAL over only when a write finds all of it checkpointed, which a busy writer never does.
//! So the thread moves the bulk, and the writer then moves the little that was added meanwhile.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, JoinHandle},
};

use rusqlite::{Connection, Result};

/// Pages in the WAL at which a checkpoint starts.
const START_AT: i64 = 8_192;
/// Pages at which the writer waits for the checkpoint, because the disk or a reader isn't keeping up.
const INSIST_AT: i64 = 8 * START_AT;
/// Pages that the thread may leave to the writer.
const REMAINDER: i64 = 64;

pub(super) struct Checkpointer {
    start: Option<Sender<()>>,
    finished: Receiver<()>,
    running: bool,
    thread: Option<JoinHandle<()>>,
}

impl Checkpointer {
    pub(super) fn spawn(db: Connection) -> std::io::Result<Self> {
        let (start, started) = mpsc::channel();
        let (finish, finished) = mpsc::channel();
        let thread = thread::Builder::new().name("seqline-checkpoint".into()).spawn(move || {
            for () in started {
                if let Err(error) = move_the_bulk(&db) {
                    tracing::debug!("a checkpoint failed: {error}");
                }
                let _ = finish.send(());
            }
        })?;
        Ok(Self { start: Some(start), finished, running: false, thread: Some(thread) })
    }

    /// Starts or finishes a checkpoint. On a `failing` disk it empties the WAL, which may be all the room it takes.
    pub(super) fn after_commit(&mut self, writer: &Connection, failing: bool) {
        let Ok(pages) = checkpoint(writer, "PRAGMA wal_checkpoint(NOOP)").map(|wal| wal.pages) else { return };
        let insist = failing || pages >= INSIST_AT;
        if self.running {
            self.running = if insist { self.finished.recv().is_err() } else { self.finished.try_recv().is_err() };
            if self.running {
                return;
            }
        } else if !insist {
            self.running = pages >= START_AT && self.start.as_ref().is_some_and(|start| start.send(()).is_ok());
            return;
        }
        let finish = if insist { "PRAGMA wal_checkpoint(RESTART)" } else { "PRAGMA wal_checkpoint(PASSIVE)" };
        if let Err(error) = checkpoint(writer, finish) {
            tracing::debug!("a checkpoint failed: {error}");
        }
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.start = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn move_the_bulk(db: &Connection) -> Result<()> {
    for _ in 0..4 {
        checkpoint(db, "PRAGMA wal_checkpoint(PASSIVE)")?;
        let wal = checkpoint(db, "PRAGMA wal_checkpoint(NOOP)")?;
        if wal.pages - wal.moved <= REMAINDER {
            break;
        }
    }
    Ok(())
}

struct Wal {
    pages: i64,
    moved: i64,
}

fn checkpoint(db: &Connection, pragma: &str) -> Result<Wal> {
    db.prepare_cached(pragma)?.query_row([], |row| Ok(Wal { pages: row.get(1)?, moved: row.get(2)? }))
}
