//! Builds a database from a dump. It gets its name only when it is whole.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use rusqlite::{Connection, params};
use seqline_protocol::{Channel, Cursor, UserId};

use super::{
    OpenError, SqliteStore,
    appender::Appender,
    channels::{Head, UnsavedHeads},
    open, tables,
};
use crate::{Item, Record, TransferError, dump::is_fleeting};

/// The channel whose messages are coming.
struct Log {
    channel: Channel,
    floor: Cursor,
    head: Head,
    oldest_time: u64,
}

impl SqliteStore {
    /// Stores all the items or none, in a folder whose store is empty and not in use.
    pub fn import(
        folder: &Path,
        items: impl Iterator<Item = Result<Item, TransferError>>,
    ) -> Result<(), TransferError> {
        let _lock = open::lock(folder)?;
        if !is_empty(folder)? {
            return Err(TransferError::not_empty(&folder.display()));
        }
        let path = folder.join(open::DATABASE);
        let draft = path.with_added_extension("importing");
        remove(&draft)?;
        build(&draft, items).inspect_err(|_| drop(remove(&draft)))?;
        File::open(&draft)?.sync_all()?;
        ["db-wal", "db-shm"].iter().try_for_each(|extension| remove(&path.with_extension(extension)))?;
        fs::rename(draft, path)?;
        #[cfg(unix)]
        File::open(folder)?.sync_all()?;
        Ok(())
    }
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}

fn is_empty(folder: &Path) -> Result<bool, TransferError> {
    let db = match open::connect_beside(folder) {
        Err(OpenError::Missing(_)) => return Ok(true),
        db => db?,
    };
    let has_logs = "SELECT EXISTS (SELECT 1 FROM log) OR EXISTS (SELECT 1 FROM channels)";
    let mut tables = db.prepare("SELECT DISTINCT name FROM rows")?;
    let tables: Vec<String> = tables.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    Ok(!db.query_one(has_logs, [], |row| row.get::<_, bool>(0))? && tables.iter().all(|table| is_fleeting(table)))
}

fn build(path: &Path, items: impl Iterator<Item = Result<Item, TransferError>>) -> Result<(), TransferError> {
    let mut db = open::connect(path)?;
    db.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -32768")?;
    // With no cutoff, the first sweep looks at all dedupe records.
    open::migrate(&mut db, 0, 0)?;
    let (db, no_heads) = (db.transaction()?, UnsavedHeads::new());
    let (mut appender, mut open) = (Appender::new(&db, &no_heads, 0, 0, 0)?, None::<Log>);
    for item in items {
        match item? {
            Item::Channel { channel, floor, time } => {
                let log = Log { channel, floor, head: Head { cursor: floor, position: 0, time }, oldest_time: time };
                open.replace(log).map(|log| log.save(&db)).transpose()?;
            }
            Item::Message(message) => {
                let log = open.as_mut().ok_or_else(TransferError::stray)?;
                (log.head, log.oldest_time) = (appender.insert(&message, log.head)?, log.oldest_time.min(message.time));
            }
            Item::Record { channel, sender, id, record: Record { cursor, time, digest } } => {
                let (id, channel, sender) = (id.as_str(), channel.as_str(), sender.as_ref().map_or("", UserId::as_str));
                db.prepare_cached(
                    "INSERT OR REPLACE INTO dedupe (id, channel, sender, digest, seq, mark, time)
                     VALUES (?, ?, ?, ?, ?, ?, ?)",
                )?
                .execute(params![id, channel, sender, digest, cursor.seq(), cursor.mark(), time])?;
            }
            Item::Position { tap, channel, cursor } => {
                db.prepare_cached("INSERT OR REPLACE INTO backlog (tap, channel, seq, mark) VALUES (?, ?, ?, ?)")?
                    .execute(params![tap, channel.as_str(), cursor.seq(), cursor.mark()])?;
            }
            Item::Row { table, group, key, value } => tables::set(&db, &table, &group, &key, Some(&value))?,
        }
    }
    open.map(|log| log.save(&db)).transpose()?;
    db.execute("UPDATE progress SET heads_through = ?", [appender.finish().1])?;
    Ok(db.commit()?)
}

impl Log {
    fn save(self, db: &Connection) -> rusqlite::Result<usize> {
        let Self { channel, floor, head: Head { cursor, position, time }, oldest_time } = self;
        db.prepare_cached(
            "INSERT INTO channels
             (name, head_seq, head_mark, head_position, head_time, floor_seq, floor_mark, cleared_seq, oldest_time)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?6, ?8)",
        )?
        .execute(params![
            channel.as_str(),
            cursor.seq(),
            cursor.mark(),
            position,
            time,
            floor.seq(),
            floor.mark(),
            oldest_time
        ])
    }
}
