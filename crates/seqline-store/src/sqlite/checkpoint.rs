//! Moves the WAL into the database on a thread of its own, so that commits don't wait for it.
//!
//! SQLite starts the WAL over only when a write finds all of it checkpointed, which a busy writer never does.
//! So the thread moves the bulk, and the writer then moves the little that was added meanwhile.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

use rusqlite::{Connection, Result};

use super::open::BUSY_TIMEOUT;

/// Pages in the WAL at which a checkpoint starts.
const START_AT: i64 = 8_192;
/// Pages at which the writer waits for the checkpoint, because the disk or a reader isn't keeping up.
const INSIST_AT: i64 = 8 * START_AT;
/// How long it waits for readers then. A backup reads for minutes, so the next wait comes only after as many pages again.
const PATIENCE: Duration = Duration::from_millis(500);
/// Pages that the thread may leave to the writer.
const REMAINDER: i64 = 64;

pub(super) struct Checkpointer {
    start: Option<Sender<()>>,
    finished: Receiver<()>,
    running: bool,
    insist_at: i64,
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
        Ok(Self { start: Some(start), finished, running: false, insist_at: INSIST_AT, thread: Some(thread) })
    }

    /// Starts or finishes a checkpoint. On a `failing` disk it empties the WAL, which may be all the room it takes.
    pub(super) fn after_commit(&mut self, writer: &Connection, failing: bool) {
        let Ok(pages) = checkpoint(writer, "PRAGMA wal_checkpoint(NOOP)").map(|wal| wal.pages) else { return };
        self.insist_at = self.insist_at.min(pages + INSIST_AT);
        let insist = failing || pages >= self.insist_at;
        if self.running {
            self.running = if insist { self.finished.recv().is_err() } else { self.finished.try_recv().is_err() };
            if self.running {
                return;
            }
        } else if !insist {
            self.running = pages >= START_AT && self.start.as_ref().is_some_and(|start| start.send(()).is_ok());
            return;
        }
        if insist {
            self.insist_at = pages + INSIST_AT;
        }
        if let Err(error) = if insist { restart(writer) } else { checkpoint(writer, "PRAGMA wal_checkpoint(PASSIVE)") }
        {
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

fn restart(writer: &Connection) -> Result<Wal> {
    writer.busy_timeout(PATIENCE)?;
    let restarted = checkpoint(writer, "PRAGMA wal_checkpoint(RESTART)");
    writer.busy_timeout(BUSY_TIMEOUT).and(restarted)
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
