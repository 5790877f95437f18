//! Consecutive messages of a channel, each encoded once for all its readers. Rings and pages are both runs.

use std::collections::VecDeque;

use seqline_protocol::{Cursor, Message, Reply, ServerFrame};

use crate::{Output, document};

#[derive(Debug, Default)]
pub(super) struct Run {
    /// The position before the first frame.
    base: Cursor,
    frames: VecDeque<Frame>,
    bytes: usize,
}

#[derive(Debug)]
struct Frame {
    cursor: Cursor,
    json: Box<str>,
}

impl Run {
    pub(super) fn empty(at: Cursor) -> Self {
        Self { base: at, ..Self::default() }
    }

    pub(super) fn encode(previous: Cursor, messages: Vec<Message>) -> Self {
        let mut run = Self::empty(previous);
        for message in messages {
            let (cursor, is_update) = (message.cursor, message.channel.is_document());
            let message = if is_update { document::for_subscribers(message) } else { message };
            run.push(Frame { cursor, json: ServerFrame::from(Reply::Message(message)).encode().into() });
        }
        run
    }

    pub(super) fn base(&self) -> Cursor {
        self.base
    }

    pub(super) fn head(&self) -> Cursor {
        self.frames.back().map_or(self.base, |frame| frame.cursor)
    }

    /// The cursor that this run has for `seq`.
    pub(super) fn cursor_at(&self, seq: u64) -> Option<Cursor> {
        match seq.checked_sub(self.base.seq())? {
            0 => Some(self.base),
            offset => self.frames.get(usize::try_from(offset - 1).ok()?).map(|frame| frame.cursor),
        }
    }

    /// Whether this very cursor, mark and all, is one of the run's positions.
    pub(super) fn holds(&self, cursor: Cursor) -> bool {
        self.cursor_at(cursor.seq()) == Some(cursor)
    }

    /// Whether the run has something for a reader at `cursor`.
    pub(super) fn continues(&self, cursor: Cursor) -> bool {
        self.holds(cursor) && cursor != self.head()
    }

    /// Writes the frames after `cursor`, which the run holds, until `budget` bytes are spent. Returns the new cursor.
    pub(super) fn write_after(&self, mut cursor: Cursor, mut budget: usize, output: &mut impl Output) -> Cursor {
        for frame in self.frames.range((cursor.seq() - self.base.seq()) as usize..) {
            output.frame(&frame.json);
            cursor = frame.cursor;
            budget = budget.saturating_sub(frame.json.len());
            if budget == 0 {
                break;
            }
        }
        cursor
    }

    /// Appends what `newer`, which holds this run's head, has beyond it.
    pub(super) fn extend(&mut self, mut newer: Self) {
        newer.drop_through(self.head().seq());
        newer.frames.into_iter().for_each(|frame| self.push(frame));
    }

    pub(super) fn drop_through(&mut self, seq: u64) {
        while self.base.seq() < seq && self.pop() {}
        if self.frames.is_empty() {
            self.frames = VecDeque::new();
        }
    }

    /// Drops the oldest frames until at most `max_bytes`, or one frame, remain.
    pub(super) fn fit(&mut self, max_bytes: usize) {
        while self.bytes > max_bytes && self.frames.len() > 1 && self.pop() {}
    }

    fn push(&mut self, frame: Frame) {
        self.bytes += frame.json.len();
        self.frames.push_back(frame);
    }

    fn pop(&mut self) -> bool {
        let Some(frame) = self.frames.pop_front() else { return false };
        self.base = frame.cursor;
        self.bytes -= frame.json.len();
        true
    }
}
