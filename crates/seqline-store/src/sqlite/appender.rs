//! Writes batches inside one transaction: dedupe records, numbers, marks and rows of the log.

use rusqlite::{CachedStatement, Connection, OptionalExtension, Result, params};
use seqline_protocol::{Channel, Cursor, Message, UserId};

use super::{
    chain::STRIDE,
    channels::{self, Head, Unsaved, UnsavedHeads, cursor_at},
    erase, tables,
};
use crate::{Batch, Draft, NOTES, Outcome, Record, next_cursor};

/// What one batch did.
pub(super) struct Appended {
    pub(super) outcomes: Vec<Outcome>,
    pub(super) previous: Cursor,
    pub(super) messages: Vec<Message>,
}

pub(super) struct Appender<'a> {
    db: &'a Connection,
    claim: CachedStatement<'a>,
    insert: CachedStatement<'a>,
    committed: &'a UnsavedHeads,
    /// The heads that this transaction moved. Readers must not see them before it commits.
    staged: UnsavedHeads,
    last_position: u64,
    now_ms: u64,
    dedupe_cutoff: u64,
}

impl<'a> Appender<'a> {
    pub(super) fn new(
        db: &'a Connection,
        committed: &'a UnsavedHeads,
        last_position: u64,
        now_ms: u64,
        dedupe_cutoff: u64,
    ) -> Result<Self> {
        // A record past the window counts as absent, whether or not a sweep has come by.
        let claim = db.prepare_cached(
            "INSERT INTO dedupe (id, channel, sender, digest, seq, mark, time) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
             ON CONFLICT DO UPDATE SET digest = ?4, seq = ?5, mark = ?6, time = ?7 WHERE time < ?8",
        )?;
        let insert = db.prepare_cached(
            "INSERT INTO log (position, previous, seq, mark, time, channel, id, author, kind, target, data)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?;
        Ok(Self { db, claim, insert, committed, staged: UnsavedHeads::new(), last_position, now_ms, dedupe_cutoff })
    }

    pub(super) fn append(&mut self, Batch { channel, sender, drafts }: Batch) -> Result<Appended> {
        let sender = sender.as_ref().map_or("", UserId::as_str);
        let mut head = match self.staged.get(&channel).or_else(|| self.committed.get(&channel)) {
            Some(unsaved) => unsaved.head,
            None => channels::load(self.db, &channel)?.head,
        };
        let mut appended = Appended { outcomes: Vec::new(), previous: head.cursor, messages: Vec::new() };
        for draft in drafts {
            let erased = draft.target().map(|target| erase::find(self.db, &channel, head, target)).transpose()?;
            let obstacle = draft.obstacle(self.dedupe_cutoff).or((erased == Some(None)).then_some(Outcome::Absent));
            let outcome = self.claim(&channel, sender, &draft, obstacle, head.cursor)?;
            appended.outcomes.push(outcome);
            if let Outcome::Stored(record) = outcome {
                erased.flatten().map(|position| erase::blank(self.db, position)).transpose()?;
                if let Some(note) = &draft.note {
                    let row = format!("{} {note}", record.time);
                    tables::set(self.db, NOTES, channel.as_str(), &record.cursor.to_string(), Some(&row))?;
                }
                let message = draft.into_message(channel.clone(), record);
                head = self.insert(&message, head)?;
                appended.messages.push(message);
            }
        }
        if !appended.messages.is_empty() {
            channels::advance(&mut self.staged, channel, Unsaved { head, since: self.now_ms });
        }
        Ok(appended)
    }

    /// The heads that moved, and the last position used.
    pub(super) fn finish(self) -> (UnsavedHeads, u64) {
        (self.staged, self.last_position)
    }

    /// Writes the draft's dedupe record, unless it has one or may not be stored.
    fn claim(
        &mut self,
        channel: &Channel,
        sender: &str,
        draft: &Draft,
        obstacle: Option<Outcome>,
        head: Cursor,
    ) -> Result<Outcome> {
        let (id, channel, digest) = (draft.message.id.as_str(), channel.as_str(), draft.digest());
        if obstacle.is_none() {
            let (cursor, time) = (next_cursor(head, fastrand::u64(..)), self.now_ms);
            let record = params![id, channel, sender, digest, cursor.seq(), cursor.mark(), time, self.dedupe_cutoff];
            if self.claim.execute(record)? == 1 {
                return Ok(Outcome::Stored(Record { cursor, time, digest }));
            }
        }
        let mut select = self.db.prepare_cached(
            "SELECT seq, mark, time, digest FROM dedupe WHERE id = ? AND channel = ? AND sender = ? AND time >= ?",
        )?;
        let found = select.query_row(params![id, channel, sender, self.dedupe_cutoff], |row| {
            Ok(Record { cursor: cursor_at(row, 0)?, time: row.get(2)?, digest: row.get(3)? }.answer(digest))
        });
        found.optional()?.or(obstacle).ok_or(rusqlite::Error::QueryReturnedNoRows)
    }

    /// Adds a row to the log, behind the channel's head.
    pub(super) fn insert(&mut self, message: &Message, previous: Head) -> Result<Head> {
        let Message { seq, cursor, time, .. } = *message;
        let (channel, id, data) = (message.channel.as_str(), message.id.as_str(), message.data.as_str());
        let author = message.from.as_ref().map(UserId::as_str);
        self.last_position += 1;
        let position = self.last_position;
        self.insert.execute(params![
            position,
            previous.position,
            seq,
            cursor.mark(),
            time,
            channel,
            id,
            author,
            message.kind,
            message.target.map(|target| target.to_string()),
            data
        ])?;
        if seq.is_multiple_of(STRIDE) {
            let mut insert =
                self.db.prepare_cached("INSERT INTO landmarks (channel, seq, position) VALUES (?, ?, ?)")?;
            insert.execute(params![channel, seq, position])?;
        }
        Ok(Head { cursor, position, time })
    }
}
