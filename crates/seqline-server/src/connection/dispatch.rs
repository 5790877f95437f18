//! Takes a connection's frames to where they run, and writes their answers.

use std::task::{Context, Poll};

use seqline_protocol::{ClientFrame, Error, ErrorCode, Incoming, Reply, Request, Unreadable, Unsubscribed, Welcome};
use tokio::time::Instant;

use super::{
    Carrier, Connection, Output, Received,
    output::confirm,
    refuse,
    requests::{self, Done},
    send,
    session::Occasion,
};
use crate::{
    auth::{Action, judge, revoked_on},
    presence::{self, Seat},
};

impl Connection {
    /// Hands the inbox to the lanes, up to a barrier that has to wait, and starts what they can.
    pub(super) fn dispatch(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        output: &mut impl Output,
    ) -> Result<(), Unreadable> {
        let is_barrier = |received: &Received| {
            matches!(received, Ok(ClientFrame { request: Request::Hello(_) | Request::Auth { .. }, .. }))
        };
        loop {
            if let Poll::Ready(signed_in) = self.session.poll(cx, &self.node, self.carrier) {
                self.welcome(signed_in?, now, output)?;
            }
            if self.session.is_asking() {
                return Ok(());
            }
            let next = self.inbox.pop_front_if(|(next, _)| self.lanes.is_idle() || !is_barrier(next));
            let Some((received, held)) = next else { break };
            let channel = received.as_ref().ok().and_then(|frame| frame.request.channel().cloned());
            match (received, channel, self.session.identity()) {
                (Ok(frame), Some(channel), Some(_)) => {
                    self.lanes.push(channel, frame, held);
                    continue;
                }
                (Ok(ClientFrame { request: Request::Visibility { page, visible }, reference }), _, Some(identity)) => {
                    self.lanes.adopt(requests::visibility(&self.node, identity, &page, visible, reference), held);
                    continue;
                }
                (Ok(frame), ..) => self.answer(frame, output)?,
                (Err(unreadable), _, Some(_)) => refuse(output, unreadable),
                (Err(unreadable), ..) => return Err(unreadable),
            }
            self.throttle.release(held);
        }
        if self.inbox.is_empty() {
            self.inbox.shrink_to(0);
        }
        if let Some(identity) = self.session.identity().filter(|_| output.room() > 0) {
            self.lanes.start(&self.node, identity, self.session.origin());
        }
        Ok(())
    }

    /// Answers a frame that is about the connection itself, or begins to.
    fn answer(&mut self, frame: ClientFrame<Incoming>, output: &mut impl Output) -> Result<(), Unreadable> {
        let ClientFrame { request, reference } = frame;
        let bad = |reference, message| Unreadable {
            reference,
            channel: None,
            error: Error::new(ErrorCode::BadRequest, message),
        };
        match (request, self.session.identity().is_some()) {
            (Request::Ping, _) => confirm(output, reference, Reply::Pong),
            (Request::Hello(hello), false) => self.session.hello(&self.node, hello, reference, self.carrier),
            (_, false) => return Err(bad(reference, "the first frame must be `hello`")),
            (Request::Auth { token }, true) => self.session.auth(&self.node, token, reference),
            (_, true) => refuse(output, bad(reference, "`hello` comes once; use `auth` for a new token")),
        }
        Ok(())
    }

    fn welcome(
        &mut self,
        (occasion, welcome): (Occasion, Welcome),
        now: Instant,
        output: &mut impl Output,
    ) -> Result<(), Unreadable> {
        if let (Occasion::Hello(reference), Some(user)) = (&occasion, &welcome.user) {
            let address = |error| Unreadable { reference: reference.clone(), channel: None, error };
            self.throttle.charge(&self.node.meters, user, now).map_err(address)?;
        }
        if let Occasion::Hello(reference) | Occasion::Auth(reference) = occasion {
            confirm(output, reference, Reply::Welcome(welcome));
        }
        self.drop_where(output, |node, identity, channel| judge(node, identity, Action::Subscribe, channel).is_err());
        // A revocation that came before the connection was listed as its user's has woken nobody.
        Ok(self.check_access(now, output)?)
    }

    pub(super) fn finish(&mut self, done: Done, output: &mut impl Output) {
        match done {
            Done::Answers(frames) => frames.iter().for_each(|frame| output.frame(&frame.encode())),
            Done::Encoded(frames) => frames.iter().for_each(|frame| output.frame(frame)),
            Done::Unsubscribe(reference, channel) => {
                let seat = self.subscriptions.remove(&channel, &self.bell);
                // A poll unsubscribes only so that it won't be held, and its client goes on in the next request.
                seat.filter(|_| self.carrier != Carrier::Poll).into_iter().for_each(Seat::leave);
                confirm(output, reference, Reply::Unsubscribed(Unsubscribed { channel, reason: None }));
            }
            Done::Subscribe { reference, after, opened, allowed } => {
                let answer = opened.answer.clone();
                let user = self.session.identity().and_then(|identity| identity.user());
                if user.is_some_and(|user| self.node.revocations.since(user, Some(&answer.channel), allowed)) {
                    let error = revoked_on(&answer.channel);
                    return refuse(output, Unreadable { reference, channel: Some(answer.channel), error });
                }
                let resumes = answer.reset.is_none() && after == Some(answer.cursor.into());
                let origin = self.session.origin();
                let enter = || presence::enter(&self.node, self.session.identity()?, origin, &answer.channel);
                match self.subscriptions.insert(
                    opened,
                    origin,
                    enter,
                    &self.bell,
                    self.node.config.limits.subscriptions,
                ) {
                    Ok(()) if resumes => confirm(output, reference, Reply::Subscribed(answer)),
                    Ok(()) => send(output, reference, Reply::Subscribed(answer)),
                    Err(error) => refuse(output, Unreadable { reference, channel: Some(answer.channel), error }),
                }
            }
        }
    }
}
