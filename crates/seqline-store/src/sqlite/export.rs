//! Reads a whole database from one snapshot, beside a server that may be writing to it.

use std::{fs::File, path::Path};

use rusqlite::{Connection, Row};
use seqline_protocol::{After, Channel};

use super::{
    SqliteStore, backlog,
    channels::{self, State, UnsavedHeads, channel_at, cursor_at, parsed_at},
    open, reader,
};
use crate::{Item, Query, Record, Start, TransferError, dump::PAGE};

impl SqliteStore {
    /// Hands over all that the folder's database holds.
    pub fn export(folder: &Path, mut put: impl FnMut(Item) -> Result<(), TransferError>) -> Result<(), TransferError> {
        let mut db = open::connect_beside(folder)?;
        let db = db.transaction()?;
        let mut unsaved = channels::recover(&db, channels::heads_through(&db)?)?;
        owed(&db, &unsaved, &mut put)?;
        each(&db, "SELECT * FROM channels", |row| {
            let (channel, mut state) = (channel_at(row, 0)?, State::from_row(row)?);
            state.head = unsaved.remove(&channel).map_or(state.head, |unsaved| unsaved.head);
            log(&db, channel, state, &mut put)
        })?;
        for (channel, unsaved) in unsaved {
            log(&db, channel, State { head: unsaved.head, ..State::default() }, &mut put)?;
        }
        each(&db, "SELECT channel, sender, id, seq, mark, time, digest FROM dedupe", |row| {
            let record = Record { cursor: cursor_at(row, 3)?, time: row.get(5)?, digest: row.get(6)? };
            let sender = row.get::<_, String>(1)?.parse().ok();
            put(Item::Record { channel: channel_at(row, 0)?, sender, id: parsed_at(row, 2)?, record })
        })?;
        each(&db, "SELECT tap, channel, seq, mark FROM backlog", |row| {
            put(Item::Position { tap: row.get(0)?, channel: channel_at(row, 1)?, cursor: cursor_at(row, 2)? })
        })?;
        each(&db, "SELECT name, grp, key, value FROM rows", |row| {
            put(Item::Row { table: row.get(0)?, group: row.get(1)?, key: row.get(2)?, value: row.get(3)? })
        })
    }

    /// Copies the folder's database into another folder, and syncs the copy.
    pub fn copy(folder: &Path, target: &Path) -> Result<(), TransferError> {
        let path = target.join(open::DATABASE);
        let name = path.to_str().ok_or_else(|| TransferError(format!("{} is not a UTF-8 name", path.display())))?;
        open::connect_beside(folder)?.execute("VACUUM INTO ?", [name])?;
        Ok(File::open(path)?.sync_all()?)
    }

    /// Whether a file in a data folder is the store's own, which only [`SqliteStore::copy`] can copy safely.
    pub fn owns(file_name: &str) -> bool {
        file_name.starts_with(open::DATABASE) || file_name == open::LOCK
    }

    /// Fails unless the folder has a database that this version reads.
    pub fn inspect(folder: &Path) -> Result<(), super::OpenError> {
        open::connect_beside(folder).map(drop)
    }
}

fn each(
    db: &Connection,
    select: &str,
    mut take: impl FnMut(&Row<'_>) -> Result<(), TransferError>,
) -> Result<(), TransferError> {
    let mut select = db.prepare(select)?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        take(row)?;
    }
    Ok(())
}

/// The positions that saving these heads would give. The taps' patterns aren't stored, so each gets one in every such
/// channel, and ignores those that it doesn't read.
fn owed(
    db: &Connection,
    unsaved: &UnsavedHeads,
    put: &mut impl FnMut(Item) -> Result<(), TransferError>,
) -> Result<(), TransferError> {
    for tap in backlog::registered(db)? {
        for (channel, unsaved) in unsaved {
            if let Some(cursor) = backlog::position(db, &tap, channel, unsaved.head)? {
                put(Item::Position { tap: tap.clone(), channel: channel.clone(), cursor })?;
            }
        }
    }
    Ok(())
}

fn log(
    db: &Connection,
    channel: Channel,
    state: State,
    put: &mut impl FnMut(Item) -> Result<(), TransferError>,
) -> Result<(), TransferError> {
    put(Item::Channel { channel: channel.clone(), floor: state.floor, time: state.head.time })?;
    let mut cursor = state.floor;
    while cursor != state.head.cursor {
        let slice = reader::read(db, &channel, state, Query { start: Start::After(After::Cursor(cursor)), ..PAGE })?;
        let slice = slice.ok().filter(|slice| !slice.messages.is_empty());
        let slice = slice.ok_or_else(|| TransferError(format!("the database is damaged in {:?}", channel.as_str())))?;
        cursor = slice.end();
        slice.messages.into_iter().try_for_each(|message| put(Item::Message(message)))?;
    }
    Ok(())
}
