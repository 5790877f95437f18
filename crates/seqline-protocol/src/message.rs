//! Stored messages, pages of them, and the answers that their senders get.

use serde::{Deserialize, Serialize};

use crate::{Channel, Cursor, Data, Error, MessageId, UserId};

/// A stored message, as every reader gets it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// The channel it was sent to.
    pub channel: Channel,
    /// Its number in the channel: 1, 2, 3 with no holes.
    pub seq: u64,
    /// Its position, to resume from.
    pub cursor: Cursor,
    /// The sender's name for it.
    pub id: MessageId,
    /// Who sent it. Absent when the backend speaks for itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<UserId>,
    /// When it was stored, in Unix milliseconds.
    pub time: u64,
    /// Set on entries that aren't ordinary messages. A reader moves its cursor past a kind that it doesn't know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<Box<str>>,
    /// What was sent.
    pub data: Data,
}

/// A stretch of history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    /// The channel that was read.
    pub channel: Channel,
    /// Oldest first.
    pub messages: Vec<Message>,
    /// What to pass next in the same direction. For the newest page, the head.
    pub cursor: Cursor,
    /// The channel's newest message.
    pub head: Cursor,
    /// Whether there is more in that direction. For the newest page, whether there is anything older.
    pub more: bool,
}

/// Proof that a message is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The sender's name for the message.
    pub id: MessageId,
    /// Its number in the channel.
    pub seq: u64,
    /// Its position.
    pub cursor: Cursor,
    /// When it was first stored, in Unix milliseconds.
    pub time: u64,
    /// Whether an earlier attempt had already stored it.
    pub duplicate: bool,
}

/// What became of one message of a batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum PublishResult {
    /// It is on disk.
    Stored(Receipt),
    /// It was refused or, if the error says `retry`, held back.
    Failed {
        /// The id as it was given, if it was a string.
        id: Option<String>,
        /// Why.
        error: Error,
    },
}

impl From<PublishResult> for Result<Receipt, Error> {
    fn from(result: PublishResult) -> Self {
        match result {
            PublishResult::Stored(receipt) => Ok(receipt),
            PublishResult::Failed { error, .. } => Err(error),
        }
    }
}
