//! One client's connection, whatever carries its frames. It touches no socket: a transport feeds it and polls it.

mod exchange;
mod heartbeat;
mod lanes;
mod output;
mod requests;
mod session;
mod subscriptions;
mod throttle;

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use seqline_protocol::{ClientFrame, Error, ErrorCode, Incoming, Reply, Request, Unreadable, Unsubscribed};
use tokio::time::{self, Instant, Sleep};

pub(crate) use exchange::Exchange;
pub use output::{Close, Output};
pub(crate) use output::{refuse, send};

use self::{
    heartbeat::{Beat, Heartbeat},
    lanes::Lanes,
    output::confirm,
    requests::Done,
    session::Session,
    subscriptions::Subscriptions,
    throttle::Throttle,
};
use crate::{
    auth::Action,
    hub::Bell,
    node::{Node, shutting_down},
};

/// What a message's result may take. A tiny malformed message costs far more to answer than to send.
const RESULT_BYTES: usize = 256;

type Received = Result<ClientFrame<Incoming>, Unreadable>;

/// What carries a connection, as far as the connection has to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Carrier {
    WebSocket,
    #[cfg(feature = "webtransport")]
    WebTransport,
    /// An HTTP request whose response stays open.
    Stream,
    /// An HTTP request that ends with its answers, or with news.
    Poll,
}

impl Carrier {
    fn is_request(self) -> bool {
        matches!(self, Self::Stream | Self::Poll)
    }
}

/// The server's side of a connection.
///
/// A transport passes on what it reads while [`Connection::wants_input`] holds, and calls [`Connection::poll`] after
/// that, after its output has drained, and whenever its task is woken, even while its output is full.
pub struct Connection {
    node: Arc<Node>,
    carrier: Carrier,
    bell: Arc<Bell>,
    session: Session,
    heartbeat: Heartbeat,
    throttle: Throttle,
    /// Frames that have been read and wait for a barrier, or for the next poll, with what they hold.
    inbox: VecDeque<(Received, usize)>,
    lanes: Lanes,
    subscriptions: Subscriptions,
    /// A request's deliveries wait until all its frames are answered.
    delivers: bool,
    timer: Pin<Box<Sleep>>,
}

impl Connection {
    pub(crate) fn new(node: Arc<Node>, carrier: Carrier) -> Self {
        let (now, bell) = (Instant::now(), Arc::<Bell>::default());
        let registration = node.registry.register(bell.clone());
        Self {
            heartbeat: Heartbeat::new(node.config.heartbeat, registration.number(), now),
            session: Session::new(&node, registration, now),
            throttle: Throttle::new(&node.config.limits, now),
            inbox: VecDeque::new(),
            lanes: Lanes::default(),
            subscriptions: Subscriptions::default(),
            delivers: !carrier.is_request(),
            timer: Box::pin(time::sleep_until(now + node.config.limits.hello_timeout)),
            node,
            carrier,
            bell,
        }
    }

    /// Whether the transport should read. It shouldn't while the client is ahead of its answers or its rate.
    pub fn wants_input(&self, output: &impl Output) -> bool {
        output.room() > 0 && self.throttle.is_open() && !self.node.registry.is_stopping()
    }

    /// Notes a sign of life: any bytes read, or a full socket draining.
    pub fn alive(&mut self) {
        self.heartbeat.heard(Instant::now());
    }

    /// Takes one frame.
    pub fn receive(&mut self, json: &str, output: &mut impl Output) {
        let received = ClientFrame::decode(json, self.node.config.limits.batch_messages);
        let messages = match &received {
            Ok(ClientFrame { request: Request::Publish { messages, .. }, .. }) => messages.len(),
            _ => 0,
        };
        let weight = json.len() + messages * RESULT_BYTES;
        match (self.throttle.admit(weight, self.session.is_backend()), received) {
            (_, Ok(ClientFrame { request: Request::Pong, .. })) => {}
            // Behind a `hello` that hasn't run yet, a ping keeps its place.
            (Ok(()), Ok(ClientFrame { request: Request::Ping, reference })) if self.session.identity().is_some() => {
                confirm(output, reference, Reply::Pong);
            }
            (Ok(()), received) => self.enqueue(weight, received),
            (Err(error), Err(unreadable)) => self.enqueue(0, Err(Unreadable { error, ..unreadable })),
            (Err(error), Ok(ClientFrame { request, reference })) => {
                self.enqueue(0, Err(Unreadable { reference, channel: request.channel().cloned(), error }));
            }
        }
    }

    /// Takes something that the transport read and that is no frame. It is metered like one, and refused if it has
    /// a `problem`.
    pub(crate) fn receive_other(&mut self, bytes: usize, problem: Option<&str>) {
        let admitted = self.throttle.admit(bytes, self.session.is_backend());
        if let Some(problem) = problem {
            self.enqueue(0, Err(admitted.err().unwrap_or_else(|| Error::new(ErrorCode::BadRequest, problem)).into()));
        }
    }

    /// Writes all that is ready, as far as there is room. Is ready itself once the connection is over.
    pub fn poll(&mut self, cx: &mut Context<'_>, output: &mut impl Output) -> Poll<Close> {
        let (now, room) = (Instant::now(), output.room());
        self.bell.listen(cx.waker());
        if let Err(ending) = self.advance(cx, now, output) {
            return Poll::Ready(self.end(ending, output));
        }
        if output.room() < room {
            self.heartbeat.spoke(now);
        }

        // Most deadlines only move away, so the timer is left to fire early rather than set at every frame.
        let deadlines = [self.session.deadline(), self.throttle.paused_until()];
        let deadline = deadlines.into_iter().flatten().fold(self.heartbeat.deadline(), Instant::min);
        if deadline < self.timer.deadline() || self.timer.is_elapsed() {
            self.timer.as_mut().reset(deadline);
        }
        if self.timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Starts the requests that came just before the client left, though nobody is there for their answers.
    pub(crate) fn hang_up(&mut self, output: &mut impl Output) {
        let now = Instant::now();
        if self.session.check(now).is_ok() && !self.node.registry.is_stopping() {
            let _ = self.dispatch(now, output);
        }
    }

    fn end(&self, ending: Unreadable, output: &mut impl Output) -> Close {
        let close = Close::after(&ending.error);
        // Where no close code follows, the lack of a `ref` tells the end from the refusal of one request.
        refuse(output, if self.carrier == Carrier::WebSocket { ending } else { ending.error.into() });
        close
    }

    fn enqueue(&mut self, bytes: usize, received: Received) {
        self.inbox.push_back((received, self.throttle.hold(bytes)));
    }

    /// An error here ends the connection.
    fn advance(&mut self, cx: &mut Context<'_>, now: Instant, output: &mut impl Output) -> Result<(), Unreadable> {
        self.session.check(now)?;
        self.throttle.resume(now);
        if self.throttle.is_backed_up() && output.room() > 0 {
            // It is the server that isn't listening.
            self.heartbeat.heard(now);
        }
        match self.heartbeat.check(now) {
            Beat::Ping if self.session.identity().is_some() && self.carrier != Carrier::Poll => {
                confirm(output, None, Reply::Ping);
            }
            Beat::Silent => return Err(Error::new(ErrorCode::Timeout, "two heartbeats went unanswered").into()),
            Beat::Ping | Beat::Fine => {}
        }

        let stopping = self.node.registry.is_stopping();
        loop {
            if !stopping {
                self.dispatch(now, output)?;
            }
            let Poll::Ready((done, held)) = self.lanes.poll(cx) else { break };
            self.throttle.release(held);
            self.finish(done, output);
        }
        if self.delivers {
            self.subscriptions.poll(cx, &self.node.hub, &self.bell, output);
        }
        if stopping && !self.lanes.is_running() { Err(shutting_down().into()) } else { Ok(()) }
    }

    /// Hands the inbox to the lanes, up to a barrier that has to wait, and starts what they can.
    fn dispatch(&mut self, now: Instant, output: &mut impl Output) -> Result<(), Unreadable> {
        let is_barrier = |received: &Received| {
            matches!(received, Ok(ClientFrame { request: Request::Hello(_) | Request::Auth { .. }, .. }))
        };
        while let Some((received, held)) =
            self.inbox.pop_front_if(|(next, _)| self.lanes.is_idle() || !is_barrier(next))
        {
            let signed_in = self.session.identity().is_some();
            let channel = received.as_ref().ok().and_then(|frame| frame.request.channel().cloned());
            match (received, channel) {
                (Ok(frame), Some(channel)) if signed_in => {
                    self.lanes.push(channel, frame, held);
                    continue;
                }
                (Ok(frame), _) => self.answer(frame, now, output)?,
                (Err(unreadable), _) if signed_in => refuse(output, unreadable),
                (Err(unreadable), _) => return Err(unreadable),
            }
            self.throttle.release(held);
        }
        if self.inbox.is_empty() {
            self.inbox.shrink_to(0);
        }
        if let Some(identity) = self.session.identity().filter(|_| output.room() > 0) {
            self.lanes.start(&self.node, identity);
        }
        Ok(())
    }

    /// Answers a frame that is about the connection itself.
    fn answer(
        &mut self,
        frame: ClientFrame<Incoming>,
        now: Instant,
        output: &mut impl Output,
    ) -> Result<(), Unreadable> {
        let reference = frame.reference.clone();
        let address = |error| Unreadable { reference: frame.reference.clone(), channel: None, error };
        let bad = |message| address(Error::new(ErrorCode::BadRequest, message));
        match (&frame.request, self.session.identity().is_some()) {
            (Request::Ping, _) => confirm(output, reference, Reply::Pong),
            (Request::Hello(hello), false) => {
                let welcome = self.session.hello(&self.node, hello, self.carrier, now).map_err(address)?;
                if let Some(user) = &welcome.user {
                    self.throttle.charge(&self.node.meters, user, now).map_err(address)?;
                }
                confirm(output, reference, Reply::Welcome(welcome));
            }
            (_, false) => return Err(bad("the first frame must be `hello`")),
            (Request::Auth { token }, true) => {
                let (welcome, identity) = self.session.auth(&self.node, token, now).map_err(address)?;
                confirm(output, reference, Reply::Welcome(welcome));
                let rules = &self.node.config.rules;
                let is_lost = |channel: &&_| identity.check(Action::Subscribe, channel, rules).is_err();
                for channel in self.subscriptions.channels().filter(is_lost).cloned().collect::<Vec<_>>() {
                    self.subscriptions.remove(&channel, &self.bell);
                    let reason = Some(ErrorCode::Forbidden.to_string());
                    send(output, None, Reply::Unsubscribed(Unsubscribed { channel, reason }));
                }
            }
            (_, true) => refuse(output, bad("`hello` comes once; use `auth` for a new token")),
        }
        Ok(())
    }

    fn finish(&mut self, done: Done, output: &mut impl Output) {
        match done {
            Done::Answers(frames) => frames.iter().for_each(|frame| output.frame(&frame.encode())),
            Done::Unsubscribe(reference, channel) => {
                self.subscriptions.remove(&channel, &self.bell);
                confirm(output, reference, Reply::Unsubscribed(Unsubscribed { channel, reason: None }));
            }
            Done::Subscribe { reference, after, opened } => {
                let answer = opened.answer.clone();
                let resumes = answer.reset.is_none() && after == Some(answer.cursor.into());
                match self.subscriptions.insert(opened, &self.bell, self.node.config.limits.subscriptions) {
                    Ok(()) if resumes => confirm(output, reference, Reply::Subscribed(answer)),
                    Ok(()) => send(output, reference, Reply::Subscribed(answer)),
                    Err(error) => refuse(output, Unreadable { reference, channel: Some(answer.channel), error }),
                }
            }
        }
    }
}
