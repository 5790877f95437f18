//! Readers of many channels whose positions the store keeps, as webhooks are.

use seqline_protocol::{Channel, Cursor, Pattern};

use crate::{Pending, reserved};

/// A named reader of all channels that match.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tap {
    /// What its positions are kept under.
    pub name: String,
    /// The channels that it reads.
    pub patterns: Vec<Pattern>,
    /// Whether it reads their joins and leaves, in place of their messages.
    pub presence: bool,
}

/// A cursor in each of some channels.
pub type Positions = Vec<(Channel, Cursor)>;

/// Keeps the positions of the policy's taps.
///
/// A tap has a position only in channels where it is behind. An append to one where it has none gives it the old head,
/// as durably as the messages. So a new tap starts at every head, and an idle channel costs nothing.
pub trait Taps {
    /// Where the tap is behind, in these channels or else in all.
    fn backlog(&self, tap: &str, among: Option<Vec<Channel>>) -> Pending<Positions>;

    /// Notes that the tap has read up to these cursors. One from a history that has been lost is ignored.
    fn advance(&self, tap: &str, positions: Positions) -> Pending<()>;
}

impl Tap {
    /// Whether the tap reads the channel.
    pub fn reads(&self, channel: &Channel) -> bool {
        let matches = |channel: &Channel| self.patterns.iter().any(|pattern| pattern.matches(channel));
        if self.presence { reserved::presence_of(channel).is_some_and(|it| matches(&it)) } else { matches(channel) }
    }
}
