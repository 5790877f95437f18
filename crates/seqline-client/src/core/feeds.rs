//! The subscriptions: each keeps its cursor, resumes from it, and checks continuity itself.

use std::{collections::BTreeMap, time::Instant};

use seqline_protocol::{Ref, Request, Subscribe, Subscribed, Unsubscribed};
use seqline_retry::Delays;

use super::{
    Effect,
    effects::{Effects, least_wait},
};
use crate::{Backoff, Channel, Cursor, ErrorCode, Event, Message, Refusal, SubscribeOptions};

pub(super) struct Feeds {
    feeds: BTreeMap<Channel, Feed>,
    backoff: Backoff,
    rng: fastrand::Rng,
}

struct Feed {
    options: SubscribeOptions,
    cursor: Option<Cursor>,
    phase: Phase,
    delays: Delays,
}

enum Phase {
    /// To be subscribed on the next link, or on this one once the time has come.
    Due(Option<Instant>),
    /// Deliveries are dropped: they belong to the subscription that this one replaces.
    Asked(Ref),
    /// `live_at` is the head's `seq` until that is reached.
    Flowing {
        live_at: Option<u64>,
    },
    Paused,
}

impl Feeds {
    pub(super) fn new(backoff: Backoff, rng: fastrand::Rng) -> Self {
        Self { feeds: BTreeMap::new(), backoff, rng }
    }

    pub(super) fn insert(&mut self, channel: Channel, options: SubscribeOptions) {
        let delays = self.backoff.delays(self.rng.u64(..));
        self.feeds.insert(channel, Feed { options, cursor: None, phase: Phase::Due(None), delays });
    }

    pub(super) fn remove(&mut self, channel: &Channel, effects: &mut Effects) {
        self.set_paused(channel, true, effects);
        self.feeds.remove(channel);
    }

    pub(super) fn set_paused(&mut self, channel: &Channel, paused: bool, effects: &mut Effects) {
        let Some(feed) = self.feeds.get_mut(channel) else { return };
        // A feed that is due may still have an earlier subscription on the wire. Without a link, this goes nowhere.
        if paused {
            effects.ask(Request::Unsubscribe { channel: channel.clone() });
        }
        feed.phase = if paused { Phase::Paused } else { Phase::Due(None) };
    }

    pub(super) fn link_ended(&mut self) {
        for feed in self.feeds.values_mut().filter(|feed| !matches!(feed.phase, Phase::Paused)) {
            feed.phase = Phase::Due(None);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.feeds.values().filter_map(|feed| if let Phase::Due(at) = feed.phase { at } else { None }).min()
    }

    pub(super) fn advance(&mut self, now: Instant, effects: &mut Effects) {
        for (channel, feed) in &mut self.feeds {
            if matches!(feed.phase, Phase::Due(at) if at.is_none_or(|at| now >= at)) {
                let SubscribeOptions { after, last, max_behind, .. } = feed.options;
                let after = feed.cursor.map(Into::into).or(after);
                feed.phase = Phase::Asked(effects.ask(Request::Subscribe(Subscribe {
                    presence: None,
                    channel: channel.clone(),
                    after,
                    last,
                    max_behind,
                })));
            }
        }
    }

    pub(super) fn subscribed(&mut self, answer: Subscribed, reference: &Ref, effects: &mut Effects) {
        let Subscribed { channel, cursor, head, reset } = answer;
        let Some(feed) = self.feeds.get_mut(&channel).filter(|feed| feed.asked(reference)) else { return };
        feed.phase = Phase::Flowing { live_at: Some(head.seq()) };
        feed.delays.forget();
        feed.move_to(channel, cursor, reset.map(|reason| Event::Reset { reason, cursor }), effects);
    }

    pub(super) fn message(&mut self, message: Message, effects: &mut Effects) {
        let Some(feed) = self.flowing(&message.channel) else { return };
        if feed.cursor.map(|cursor| cursor.seq() + 1) == Some(message.cursor.seq()) {
            let (channel, cursor) = (message.channel.clone(), message.cursor);
            feed.move_to(channel, cursor, message.kind.is_none().then_some(Event::Message(message)), effects);
        } else {
            // A repeat or a hole. Either way the store knows what follows our cursor.
            feed.phase = Phase::Due(None);
        }
    }

    /// Subscribes again, which gives the reset once more, together with the head that tells when we are live.
    pub(super) fn reset(&mut self, channel: &Channel) {
        if let Some(feed) = self.flowing(channel) {
            feed.phase = Phase::Due(None);
        }
    }

    pub(super) fn revoked(&mut self, Unsubscribed { channel, reason }: Unsubscribed, effects: &mut Effects) {
        if self.flowing(&channel).is_some() {
            let message = format!("access to `{channel}` has ended ({})", reason.unwrap_or_default());
            self.end(channel, Refusal::new(ErrorCode::Forbidden, message), effects);
        }
    }

    pub(super) fn refused(&mut self, refusal: Refusal, reference: &Ref, now: Instant, effects: &mut Effects) {
        let Some((channel, feed)) = self.feeds.iter_mut().find(|(_, feed)| feed.asked(reference)) else { return };
        if refusal.retry {
            feed.phase = Phase::Due(Some(now + feed.delays.draw().max(least_wait(&refusal))));
        } else {
            let channel = channel.clone();
            self.end(channel, refusal, effects);
        }
    }

    fn end(&mut self, channel: Channel, refusal: Refusal, effects: &mut Effects) {
        self.feeds.remove(&channel);
        effects.push(Effect::End(channel, refusal.into()));
    }

    fn flowing(&mut self, channel: &Channel) -> Option<&mut Feed> {
        self.feeds.get_mut(channel).filter(|feed| matches!(feed.phase, Phase::Flowing { .. }))
    }
}

impl Feed {
    fn asked(&self, reference: &Ref) -> bool {
        matches!(&self.phase, Phase::Asked(latest) if latest == reference)
    }

    fn move_to(&mut self, channel: Channel, cursor: Cursor, event: Option<Event>, effects: &mut Effects) {
        self.cursor = Some(cursor);
        let Phase::Flowing { live_at } = &mut self.phase else { return };
        let live = live_at.take_if(|head| cursor.seq() >= *head).map(|_| Event::Live);
        for event in event.into_iter().chain(live) {
            effects.push(Effect::Deliver(channel.clone(), event, cursor));
        }
    }
}
