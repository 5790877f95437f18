//! The task that runs a core on Tokio: it feeds it what happens, and carries out its effects.

#[cfg(feature = "disk")]
pub(crate) mod disk;
mod handle;
pub(crate) mod inbox;
pub(crate) mod websocket;

use std::collections::BTreeMap;

use futures_util::future::{BoxFuture, OptionFuture};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::handle::{Command, Handle, Ticket};
use crate::{
    Channel, Client, Cursor, Error, Outcome, Sending, State,
    core::{Abilities, Change, Core, Effect, Now, Queued, Saved, Settings},
};

/// Commands or frames that are taken together, before the core writes and saves.
const RUN: usize = 256;

pub(crate) type TokenSource = Box<dyn FnMut() -> BoxFuture<'static, Result<String, String>> + Send>;

/// Where changes are made durable.
pub(crate) trait Storage: Send {
    /// Saves all of them or none.
    fn save(&mut self, changes: Vec<Change>) -> BoxFuture<'static, Result<(), Error>>;
}

/// One link to the server. Dropping it hangs up.
pub(crate) struct Wire {
    pub(crate) outgoing: mpsc::UnboundedSender<String>,
    pub(crate) incoming: mpsc::Receiver<Incoming>,
    pub(crate) _task: AbortOnDropHandle<()>,
}

pub(crate) enum Incoming {
    Frame(String),
    /// The last item, with the server's close code if it sent one.
    Lost(Option<u16>, Error),
}

/// All that a driver depends on.
pub(crate) struct Parts {
    pub(crate) settings: Settings,
    pub(crate) tokens: Option<TokenSource>,
    pub(crate) dial: Box<dyn FnMut() -> Wire + Send>,
    pub(crate) storage: Option<Box<dyn Storage>>,
    pub(crate) saved: Saved,
    pub(crate) seed: u64,
    pub(crate) unix_ms: Box<dyn Fn() -> u64 + Send>,
}

struct Driver {
    core: Core,
    unix_ms: Box<dyn Fn() -> u64 + Send>,
    tokens: Option<TokenSource>,
    token: Option<BoxFuture<'static, Result<String, String>>>,
    dial: Box<dyn FnMut() -> Wire + Send>,
    wire: Option<Wire>,
    storage: Option<Box<dyn Storage>>,
    cursors: BTreeMap<Channel, Cursor>,
    inboxes: BTreeMap<Channel, inbox::Sender>,
    outcomes: BTreeMap<u64, oneshot::Sender<Outcome>>,
    /// Changes of the driver's own, and the answers that wait for the next save.
    unsaved: Vec<Change>,
    after_save: Vec<Box<dyn FnOnce() + Send>>,
    state: watch::Sender<State>,
}

pub(crate) fn spawn(Parts { settings, tokens, dial, storage, mut saved, seed, unix_ms }: Parts) -> Client {
    let (handle, commands, state) = Handle::new();
    let (cursors, sends) = (std::mem::take(&mut saved.cursors), saved.sends.clone());
    let abilities = Abilities { fetch_tokens: tokens.is_some(), save: storage.is_some() };
    let mut driver = Driver {
        core: Core::new(&settings, abilities, saved, seed, Now { instant: now(), unix_ms: unix_ms() }),
        unix_ms,
        tokens,
        token: None,
        dial,
        wire: None,
        storage,
        cursors,
        inboxes: BTreeMap::new(),
        outcomes: BTreeMap::new(),
        unsaved: Vec::new(),
        after_save: Vec::new(),
        state,
    };
    let recovered = sends.into_iter().map(|send| Sending::new(handle.clone(), driver.ticket(send))).collect();
    tokio::spawn(driver.run(commands));
    Client::new(handle, recovered)
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}

impl Driver {
    async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        loop {
            self.core.advance(now());
            if let Err(reason) = self.carry_out().await {
                self.state.send_replace(State::Closed { reason });
            }
            if matches!(*self.state.borrow(), State::Closed { .. }) {
                return;
            }
            let deadline = self.core.deadline().map(|deadline| sleep_until(deadline.into()));
            let (mut asked, mut heard) = (Vec::new(), Vec::new());
            tokio::select! {
                biased;
                count = commands.recv_many(&mut asked, RUN) => if count == 0 {
                    self.core.close(Error::Closed);
                },
                Some(token) = OptionFuture::from(self.token.as_mut()) => {
                    self.token = None;
                    self.core.token(token, now());
                }
                Some(1..) = OptionFuture::from(self.wire.as_mut().map(|wire| wire.incoming.recv_many(&mut heard, RUN))) => {}
                Some(()) = OptionFuture::from(deadline) => {}
            }
            // Frames are taken on every round, so that a flood of commands can't make the server seem silent.
            let waiting = std::iter::from_fn(|| self.wire.as_mut()?.incoming.try_recv().ok());
            heard.extend(waiting.take(RUN));
            // Commands come first, so that no delivery is under way when one subscription replaces another.
            let link = self.core.links_ended();
            asked.into_iter().for_each(|command| self.obey(command));
            self.hear(heard, link);
        }
    }

    fn hear(&mut self, heard: Vec<Incoming>, link: u64) {
        let now = now();
        for incoming in heard {
            match incoming {
                // The core has abandoned the link that the rest came from.
                _ if self.core.links_ended() != link => break,
                Incoming::Frame(json) => self.core.frame(&json, now),
                Incoming::Lost(code, error) => self.core.link_lost(code, error, now),
            }
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Send { channel, id, data, reply } => {
                let ticket = self
                    .core
                    .send(channel, id, data, Now { instant: now(), unix_ms: (self.unix_ms)() })
                    .map(|send| self.ticket(send));
                self.after_save.push(Box::new(|| drop(reply.send(ticket))));
            }
            Command::Cancel { channel, key } => self.core.cancel(&channel, key),
            Command::Subscribe { channel, inbox, .. } if self.inboxes.contains_key(&channel) => {
                inbox.end(Error::AlreadySubscribed)
            }
            Command::Subscribe { channel, mut options, inbox } => {
                options.after =
                    options.after.or(self.cursors.get(&channel).map(|cursor| (*cursor).into())).or(options.initially);
                self.core.subscribe(channel.clone(), options);
                self.inboxes.insert(channel, inbox);
            }
            Command::Resume(channel) => {
                if self.inboxes.get_mut(&channel).is_some_and(inbox::Sender::resume) {
                    self.core.set_paused(&channel, false);
                }
            }
            Command::Dropped(channel) => {
                if self.inboxes.get(&channel).is_some_and(inbox::Sender::is_closed) {
                    self.inboxes.remove(&channel);
                    self.core.unsubscribe(&channel);
                }
            }
            Command::SaveCursor { channel, cursor, reply } => {
                self.cursors.insert(channel.clone(), cursor);
                self.unsaved.push(Change::Cursor(channel, cursor));
                self.after_save.push(Box::new(|| reply.send(()).unwrap_or(())));
            }
            Command::Reconnect => self.core.reconnect(now()),
            Command::Close => self.core.close(Error::Closed),
        }
    }

    fn ticket(&mut self, send: Queued) -> Ticket {
        let (sender, outcome) = oneshot::channel();
        self.outcomes.insert(send.key, sender);
        Ticket { send, outcome }
    }

    /// Saves first, in one transaction, so that nothing is written or reported that a restart would contradict.
    async fn carry_out(&mut self) -> Result<(), Error> {
        loop {
            let (mut changes, mut rest) = (std::mem::take(&mut self.unsaved), Vec::new());
            for effect in self.core.take_effects() {
                match effect {
                    Effect::Save(change) => changes.push(change),
                    other => rest.push(other),
                }
            }
            if let Some(storage) = self.storage.as_mut().filter(|_| !changes.is_empty()) {
                storage.save(changes).await?;
            }
            self.after_save.drain(..).for_each(|answer| answer());
            if rest.is_empty() {
                return Ok(());
            }
            rest.into_iter().for_each(|effect| self.apply(effect));
        }
    }

    fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::FetchToken => self.token = self.tokens.as_mut().map(|source| source()),
            Effect::Dial => self.wire = Some((self.dial)()),
            Effect::HangUp => (self.wire, self.token) = (None, None),
            Effect::Write(frame) => drop(self.wire.as_ref().map(|wire| wire.outgoing.send(frame))),
            Effect::Save(change) => self.unsaved.push(change),
            Effect::State(state) => drop(self.state.send_replace(state)),
            Effect::Deliver(channel, event, cursor) => {
                if self.inboxes.get_mut(&channel).is_some_and(|inbox| inbox.push(event, cursor)) {
                    self.core.set_paused(&channel, true);
                }
            }
            Effect::End(channel, error) => {
                self.inboxes.remove(&channel).into_iter().for_each(|inbox| inbox.end(error.clone()))
            }
            Effect::Settle(key, outcome) => drop(self.outcomes.remove(&key).map(|sender| sender.send(outcome))),
        }
    }
}
