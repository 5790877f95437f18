//! Applies retention to channels: readers look for work, and the writer does it a little at a time.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use rusqlite::{Connection, Result, params};
use seqline_protocol::Channel;

use super::{
    chain::{self, STRIDE},
    channels::{self, State, channel_at},
    pace::paced,
    queue::Queue,
    reader::Readers,
    writer::Writer,
};
use crate::{Clock, Policy, StoreError};

/// Channels looked at in one snapshot.
const SCAN_ROWS: usize = 512;
/// Rows visited in one transaction, when nothing else is being written.
const STEP_ROWS: u64 = 256;

/// Trims every channel that is due, and returns the time that looking for them took.
pub(super) async fn sweep(
    readers: &Arc<Readers>,
    queue: &Queue,
    policy: &Arc<Policy>,
    clock: &Clock,
) -> Result<Duration, StoreError> {
    // Trimming goes by the saved heads. It is still worth a try on a disk too full to save them.
    let mut position = queue.run(|writer| Ok((writer.save_heads(), writer.last_position()).1)).await?;
    let (mut after, mut scanning) = (Some(String::new()), Duration::ZERO);
    while let Some(start) = after {
        let (policy, now_ms) = (policy.clone(), clock.now_ms());
        let scan = readers.run(move |_, db| scan(db, &start, &policy, now_ms)).await?;
        let mut due = scan.due;
        while !due.is_empty() {
            (due, position) = paced(queue.run(move |writer| step(writer, due, position, now_ms))).await?;
        }
        (after, scanning) = (scan.last, scanning + scan.took);
    }
    Ok(scanning)
}

struct Scan {
    due: VecDeque<Channel>,
    /// Where to go on, unless that was all.
    last: Option<String>,
    took: Duration,
}

fn scan(db: &Connection, after: &str, policy: &Policy, now_ms: u64) -> Result<Scan> {
    let started = Instant::now();
    let mut select = db.prepare_cached("SELECT * FROM channels WHERE name > ? ORDER BY name LIMIT ?")?;
    let rows: Vec<(Channel, State)> = select
        .query_map(params![after, SCAN_ROWS], |row| Ok((channel_at(row, 0)?, State::from_row(row)?)))?
        .collect::<Result<_>>()?;
    let last = rows.get(SCAN_ROWS - 1).map(|(channel, _)| channel.to_string());
    let due = rows
        .into_iter()
        .filter(|(channel, state)| is_forgettable(state, policy, now_ms) || needs_trim(channel, state, policy, now_ms));
    Ok(Scan { due: due.map(|(channel, _)| channel).collect(), last, took: started.elapsed() })
}

fn is_forgettable(state: &State, policy: &Policy, now_ms: u64) -> bool {
    state.cleared_seq == state.head.cursor.seq() && state.head.time < policy.forget_cutoff(now_ms)
}

fn needs_trim(channel: &Channel, state: &State, policy: &Policy, now_ms: u64) -> bool {
    let (retention, head) = (policy.retention(channel), state.head.cursor.seq());
    state.cleared_seq < state.floor.seq().max(retention.seq_cutoff(head))
        || (state.cleared_seq < head && retention.is_overdue(state.oldest_time, now_ms))
}

/// One transaction. Returns the channels still due, and the log's position for the next step.
fn step(writer: &mut Writer, mut due: VecDeque<Channel>, since: u64, now_ms: u64) -> Result<(VecDeque<Channel>, u64)> {
    // The more is appended between steps, the larger they get, so that trimming keeps up with any load.
    let position = writer.last_position();
    let mut budget = STEP_ROWS + 2 * (position - since);
    let (policy, unsaved) = (writer.policy.clone(), writer.unsaved.clone());
    writer.transact(|db| {
        while budget > 0
            && let Some(channel) = due.front()
        {
            let state = channels::load(db, channel)?;
            if needs_trim(channel, &state, &policy, now_ms) {
                budget = budget.saturating_sub(trim(db, channel, state, &policy, now_ms)?);
                continue;
            }
            if is_forgettable(&state, &policy, now_ms) && !unsaved.read().contains_key(channel) {
                db.prepare_cached("DELETE FROM channels WHERE name = ?")?.execute([channel.as_str()])?;
            }
            budget -= 1;
            due.pop_front();
        }
        Ok(())
    })?;
    Ok((due, position))
}

/// Clears what is due up to the next landmark, and returns how many rows it visited.
fn trim(db: &Connection, channel: &Channel, mut state: State, policy: &Policy, now_ms: u64) -> Result<u64> {
    let (retention, head) = (policy.retention(channel), state.head.cursor.seq());
    let (seq_cutoff, time_cutoff) = (retention.seq_cutoff(head).max(state.floor.seq()), retention.time_cutoff(now_ms));
    let first = state.cleared_seq + 1;
    let links = chain::walk(db, channel, state.head, first..=first.next_multiple_of(STRIDE).min(head))?;
    let mut delete = db.prepare_cached("DELETE FROM log WHERE position = ?")?;
    for link in &links {
        let seq = link.cursor.seq();
        state.oldest_time = link.time;
        if seq > seq_cutoff && link.time >= time_cutoff {
            break;
        }
        delete.execute([link.position])?;
        if seq.is_multiple_of(STRIDE) {
            let mut delete = db.prepare_cached("DELETE FROM landmarks WHERE channel = ? AND seq = ?")?;
            delete.execute(params![channel.as_str(), seq])?;
        }
        state.cleared_seq = seq;
        if seq > state.floor.seq() {
            state.floor = link.cursor;
        }
    }
    let State { floor, cleared_seq, oldest_time, .. } = state;
    db.prepare_cached(
        "UPDATE channels SET floor_seq = ?, floor_mark = ?, cleared_seq = ?, oldest_time = ? WHERE name = ?",
    )?
    .execute(params![floor.seq(), floor.mark(), cleared_seq, oldest_time, channel.as_str()])?;
    Ok(links.len() as u64)
}
