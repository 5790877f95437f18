//! Where a webhook stands in each channel. A channel is in one parcel at a time, which keeps its order.

use std::collections::{HashMap, VecDeque};

use seqline_protocol::{Channel, Cursor};
use seqline_store::Positions;

#[derive(Default)]
pub(super) struct Lanes {
    lanes: HashMap<Channel, Lane>,
    ready: VecDeque<Channel>,
}

struct Lane {
    /// All up to here is delivered or given up.
    cursor: Cursor,
    saved: Option<Cursor>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    Ready,
    Taken { has_news: bool },
}

impl Lanes {
    /// Notes news. Answers `false` if the channel has no lane, so that the store must be asked where it stands.
    pub(super) fn wake(&mut self, channel: &Channel) -> bool {
        let Some(lane) = self.lanes.get_mut(channel) else { return false };
        match &mut lane.state {
            State::Idle => {
                lane.state = State::Ready;
                self.ready.push_back(channel.clone());
            }
            State::Ready => {}
            State::Taken { has_news } => *has_news = true,
        }
        true
    }

    pub(super) fn open(&mut self, channel: Channel, cursor: Cursor) {
        self.lanes.entry(channel.clone()).or_insert(Lane { cursor, saved: None, state: State::Idle });
        self.wake(&channel);
    }

    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    /// Each must be given back by [`Lanes::release`] or [`Lanes::close`].
    pub(super) fn take(&mut self, most: usize) -> Positions {
        let take = |channel: Channel| {
            let lane = self.lanes.get_mut(&channel)?;
            lane.state = State::Taken { has_news: false };
            Some((channel, lane.cursor))
        };
        self.ready.drain(..most.min(self.ready.len())).filter_map(take).collect()
    }

    pub(super) fn release(&mut self, channel: &Channel, cursor: Cursor, has_more: bool) {
        let Some(lane) = self.lanes.get_mut(channel) else { return };
        lane.cursor = cursor;
        if std::mem::replace(&mut lane.state, State::Idle) == (State::Taken { has_news: true }) || has_more {
            self.wake(channel);
        }
    }

    pub(super) fn close(&mut self, channel: &Channel) {
        self.lanes.remove(channel);
    }

    /// The positions that the store lacks. Lanes that have been idle since it got theirs are forgotten.
    pub(super) fn unsaved(&mut self) -> Positions {
        self.lanes.retain(|_, lane| lane.state != State::Idle || lane.saved != Some(lane.cursor));
        let unsaved = self.lanes.iter().filter(|(_, lane)| lane.saved != Some(lane.cursor));
        unsaved.map(|(channel, lane)| (channel.clone(), lane.cursor)).collect()
    }

    pub(super) fn saved(&mut self, positions: Positions) {
        for (channel, cursor) in positions {
            self.lanes.entry(channel).and_modify(|lane| lane.saved = Some(cursor));
        }
    }
}
