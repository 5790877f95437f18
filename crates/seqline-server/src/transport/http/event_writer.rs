//! Turns frames into the events of `/v1/events`, whose ids say where every channel stands.

use std::ops::Range;

use indexmap::IndexMap;
use seqline_protocol::{After, Channel, Cursor, Error, ErrorCode, Reset, ResetReason};
use serde::{Deserialize, Serialize};

use crate::{Output, transport::text::Text};

/// The wait before a browser comes back, drawn for each stream so that a restart doesn't bring all back at once.
const RETRY_MS: Range<u64> = 1000..3000;

pub(super) struct EventWriter {
    text: Text,
    /// In the order of the query. A channel that brought no cursor has none until it is subscribed.
    positions: IndexMap<Channel, Option<After>>,
    ending: Option<Error>,
}

/// What is needed of a frame. A message's data is skipped.
#[derive(Deserialize)]
struct Outline<'a> {
    #[serde(rename = "type")]
    name: &'a str,
    channel: Option<Channel>,
    cursor: Option<Cursor>,
    reset: Option<ResetReason>,
}

impl EventWriter {
    pub(super) fn new(positions: IndexMap<Channel, Option<After>>, limit: usize) -> Self {
        let mut writer = Self { text: Text::events(limit), positions, ending: None };
        writer.retry_after(0);
        writer.text.push(&["\n"]);
        writer
    }

    /// The error that has ended the stream. Any does: an id can't stand for a channel that isn't followed.
    pub(super) fn ending(&self) -> Option<&Error> {
        self.ending.as_ref()
    }

    fn retry_after(&mut self, least_ms: u64) {
        self.text.push(&["retry: ", &(least_ms + fastrand::u64(RETRY_MS)).to_string(), "\n"]);
    }

    fn move_to(&mut self, channel: &Channel, cursor: Cursor) {
        self.positions[channel] = Some(cursor.into());
        let cursors: Option<Vec<_>> = self.positions.values().map(|after| after.map(|it| it.to_string())).collect();
        if let Some(cursors) = cursors {
            self.text.push(&["id: ", &cursors.join(","), "\n"]);
        }
    }

    fn named(&mut self, name: &str, data: &impl Serialize) {
        let data = serde_json::to_string(data).expect("events have only string keys");
        self.text.push(&["event: ", name, "\ndata: ", &data, "\n\n"]);
    }

    fn end(&mut self, error: Error) {
        if let Some(wait_ms) = error.retry_after_ms {
            self.retry_after(wait_ms);
        }
        self.named("end", &error);
        self.ending = Some(error);
    }
}

impl Output for EventWriter {
    fn frame(&mut self, json: &str) {
        if self.ending.is_some() {
            return;
        }
        let Outline { name, channel, cursor, reset } = serde_json::from_str(json).expect("the server wrote this frame");
        // The type comes first in every frame, and an event has its name for that.
        let fields = json.split_once(',').map_or("}", |(_, fields)| fields);
        match (name, channel.zip(cursor)) {
            ("message", Some((channel, cursor))) => {
                self.move_to(&channel, cursor);
                self.text.push(&["data: {", fields, "\n\n"]);
            }
            ("subscribed" | "reset", Some((channel, cursor))) => {
                // The id moves with the first event, so that a cut can't hide a reset.
                self.move_to(&channel, cursor);
                if let Some(reason) = reset {
                    self.named("reset", &Reset { channel, reason, cursor });
                }
                self.text.push(&["event: ", name, "\ndata: {", fields, "\n\n"]);
            }
            ("signal" | "presence", _) => self.text.push(&["event: ", name, "\ndata: {", fields, "\n\n"]),
            ("ping", _) => self.text.push(&["event: ping\ndata: {}\n\n"]),
            ("error", _) => self.end(serde_json::from_str(json).expect("an error frame is an error")),
            ("unsubscribed", _) => self.end(Error::new(ErrorCode::Forbidden, "access to a channel has ended")),
            _ => {}
        }
    }

    fn room(&self) -> usize {
        self.text.room()
    }
}

impl AsMut<Text> for EventWriter {
    fn as_mut(&mut self) -> &mut Text {
        &mut self.text
    }
}
