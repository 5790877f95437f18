//! The leases of this node's clients. A user is present here while any of their clients holds one, or has just had one.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use seqline_protocol::{Channel, Data, UserId};
use tokio::{sync::Notify, time::Instant};

use super::rows::{NodeId, Sheet};
use crate::signal::Origin;

/// What the store has yet to be told.
pub(super) type Changes = HashMap<Channel, HashMap<UserId, Change>>;

#[derive(Default)]
pub(super) struct Change {
    /// The user's `info`, unless they are no longer here.
    pub(super) here: Option<Option<Data>>,
    /// A state that they have set.
    pub(super) state: Option<Data>,
}

pub(super) struct Attendance {
    grace: Duration,
    book: Mutex<Book>,
    news: Notify,
}

#[derive(Default)]
struct Book {
    present: HashMap<Channel, HashMap<UserId, Attendee>>,
    /// When to look at whom again, soonest first.
    endings: VecDeque<(Instant, Channel, UserId)>,
    changes: Changes,
}

#[derive(Default)]
struct Attendee {
    info: Option<Data>,
    /// The last that they set through this node, in case the store loses it.
    state: Option<Data>,
    seats: usize,
    /// Until when each client that has gone without a word counts as here.
    graces: HashMap<Origin, Instant>,
}

/// A connection's hold on a lease. Dropping it begins the grace period.
pub(crate) struct Seat {
    attendance: Arc<Attendance>,
    channel: Channel,
    user: UserId,
    origin: Origin,
    has_grace: bool,
}

impl Attendance {
    pub(super) fn new(grace: Duration) -> Self {
        Self { grace, book: Mutex::default(), news: Notify::new() }
    }

    pub(super) fn enter(
        self: &Arc<Self>,
        channel: &Channel,
        user: &UserId,
        info: Option<&Data>,
        origin: Origin,
    ) -> Seat {
        let mut book = self.book.lock();
        let users = book.present.entry(channel.clone()).or_default();
        let is_news = users.get(user).is_none_or(|known| known.info.as_ref() != info);
        let attendee = users.entry(user.clone()).or_default();
        (attendee.info, attendee.seats) = (info.cloned(), attendee.seats + 1);
        attendee.graces.remove(&origin);
        if is_news {
            book.note(channel, user);
            self.news.notify_one();
        }
        Seat { attendance: self.clone(), channel: channel.clone(), user: user.clone(), origin, has_grace: true }
    }

    /// Waits until there may be changes to take.
    pub(super) async fn changed(&self) {
        let next = self.book.lock().endings.front().map(|(at, ..)| *at);
        let _ =
            tokio::time::timeout_at(next.unwrap_or_else(|| Instant::now() + self.grace), self.news.notified()).await;
    }

    pub(super) fn take_changes(&self) -> Changes {
        let (book, now) = (&mut *self.book.lock(), Instant::now());
        while let Some((_, channel, user)) = book.endings.pop_front_if(|(at, ..)| *at <= now) {
            book.settle(&channel, &user, now);
        }
        let mut changes = std::mem::take(&mut book.changes);
        for (channel, users) in &mut changes {
            for (user, change) in users {
                change.here = book.present.get(channel).and_then(|users| users.get(user)).map(|it| it.info.clone());
            }
        }
        changes
    }

    /// Takes back changes that could not be written.
    pub(super) fn put_back(&self, changes: Changes) {
        let mut book = self.book.lock();
        for (channel, users) in changes {
            for (user, Change { state, .. }) in users {
                let change = book.note(&channel, &user);
                change.state = change.state.take().or(state);
            }
        }
        self.news.notify_one();
    }

    /// Has this node's rows written again where they are wrong.
    pub(super) fn reconcile(&self, channel: &Channel, node: NodeId, sheet: &Sheet) {
        let mut book = self.book.lock();
        let present = book.present.get(channel);
        let missing = present.into_iter().flatten().filter(|(user, _)| !sheet.has(node, user));
        let missing = missing.map(|(user, it)| (user, it.state.clone().filter(|_| !sheet.states.contains_key(user))));
        let is_gone = |user: &&UserId| sheet.has(node, user) && present.is_none_or(|users| !users.contains_key(user));
        let wrong = missing.chain(sheet.here.keys().filter(is_gone).map(|user| (user, None)));
        for (user, state) in wrong.map(|(user, state)| (user.clone(), state)).collect::<Vec<_>>() {
            let change = book.note(channel, &user);
            change.state = change.state.take().or(state);
            self.news.notify_one();
        }
    }
}

impl Book {
    fn note(&mut self, channel: &Channel, user: &UserId) -> &mut Change {
        self.changes.entry(channel.clone()).or_default().entry(user.clone()).or_default()
    }

    /// Removes the user if no lease is left, and answers whether it did.
    fn settle(&mut self, channel: &Channel, user: &UserId, now: Instant) -> bool {
        let Some(users) = self.present.get_mut(channel) else { return false };
        let Some(attendee) = users.get_mut(user) else { return false };
        attendee.graces.retain(|_, until| now < *until);
        if attendee.seats > 0 || !attendee.graces.is_empty() {
            return false;
        }
        users.remove(user);
        if users.is_empty() {
            self.present.remove(channel);
        }
        self.note(channel, user);
        true
    }
}

impl Seat {
    /// Ends the lease with no grace, as a client does that unsubscribes.
    pub(crate) fn leave(mut self) {
        self.has_grace = false;
    }

    pub(super) fn set_state(self, state: Data) {
        let mut book = self.attendance.book.lock();
        if let Some(attendee) = book.present.get_mut(&self.channel).and_then(|users| users.get_mut(&self.user)) {
            attendee.state = Some(state.clone());
        }
        book.note(&self.channel, &self.user).state = Some(state);
        self.attendance.news.notify_one();
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let Self { attendance, channel, user, origin, has_grace } = &*self;
        let (book, now) = (&mut *attendance.book.lock(), Instant::now());
        let Some(attendee) = book.present.get_mut(channel).and_then(|users| users.get_mut(user)) else { return };
        attendee.seats -= 1;
        attendee.graces.remove(origin);
        if *has_grace {
            attendee.graces.insert(*origin, now + attendance.grace);
            book.endings.push_back((now + attendance.grace, channel.clone(), user.clone()));
        }
        if book.settle(channel, user, now) || book.endings.len() == 1 {
            attendance.news.notify_one();
        }
    }
}
