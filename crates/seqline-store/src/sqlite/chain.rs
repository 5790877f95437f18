//! Finds a channel's messages in the log, by walking its chain backward from a landmark or the head.

use std::ops::RangeInclusive;

use rusqlite::{Connection, Result, params};
use seqline_protocol::{Channel, Cursor};

use super::channels::{Head, cursor_at};
use crate::read::ENVELOPE_BYTES;

/// Every message whose `seq` is a multiple of this has a landmark. Part of the format.
pub(super) const STRIDE: u64 = 64;

/// A message without its content.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub(super) position: u64,
    pub(super) cursor: Cursor,
    pub(super) time: u64,
    pub(super) weight: usize,
}

/// The links for `seqs`, oldest first. All of them must still be in the log.
pub(super) fn walk(db: &Connection, channel: &Channel, head: Head, seqs: RangeInclusive<u64>) -> Result<Vec<Link>> {
    if seqs.is_empty() {
        return Ok(Vec::new());
    }
    let start = seqs.end().next_multiple_of(STRIDE).min(head.cursor.seq());
    let mut position = head.position;
    if start < head.cursor.seq() {
        let mut select = db.prepare_cached("SELECT position FROM landmarks WHERE channel = ? AND seq = ?")?;
        position = select.query_row(params![channel.as_str(), start], |row| row.get(0))?;
    }

    // `octet_length` reads a value's size without reading the value.
    let mut select = db.prepare_cached(
        "SELECT previous, seq, mark, time, octet_length(id) + ifnull(octet_length(author), 0) + octet_length(data)
         FROM log WHERE position = ?",
    )?;
    let overhead = ENVELOPE_BYTES + channel.as_str().len();
    let mut links = Vec::new();
    for seq in (*seqs.start()..=start).rev() {
        position = select.query_row([position], |row| {
            if seq <= *seqs.end() {
                let weight = overhead + row.get::<_, usize>(4)?;
                links.push(Link { position, cursor: cursor_at(row, 1)?, time: row.get(3)?, weight });
            }
            row.get(0)
        })?;
    }
    links.reverse();
    Ok(links)
}
