//! Who a connection belongs to, and until when.

use std::{sync::Arc, time::Duration};

use seqline_protocol::{Error, ErrorCode, Hello, Limits, Welcome};
use tokio::time::Instant;

use super::Carrier;
use crate::{auth::Identity, node::Node, registry::Registration};

/// A credential that lasts longer counts as lasting this long, which keeps deadlines within any timer's range.
const LONGEST_LIFE_MS: u64 = 365 * 24 * 60 * 60 * 1000;

pub(super) struct Session {
    registration: Registration,
    state: State,
}

enum State {
    Greeting { deadline: Instant },
    SignedIn { identity: Arc<Identity>, expires: Option<Instant> },
}

impl Session {
    pub(super) fn new(node: &Node, registration: Registration, now: Instant) -> Self {
        let state = State::Greeting { deadline: now + node.config.limits.hello_timeout };
        Self { registration, state }
    }

    pub(super) fn identity(&self) -> Option<&Arc<Identity>> {
        match &self.state {
            State::Greeting { .. } => None,
            State::SignedIn { identity, .. } => Some(identity),
        }
    }

    pub(super) fn is_backend(&self) -> bool {
        self.identity().is_some_and(|identity| identity.is_backend())
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Greeting { deadline } => Some(deadline),
            State::SignedIn { expires, .. } => expires,
        }
    }

    /// Fails once the deadline has passed.
    pub(super) fn check(&self, now: Instant) -> Result<(), Error> {
        match self.state {
            _ if self.deadline().is_none_or(|deadline| now < deadline) => Ok(()),
            State::Greeting { .. } => {
                Err(Error::new(ErrorCode::Timeout, "no `hello` came in time (limits.hello_timeout)"))
            }
            State::SignedIn { .. } => {
                Err(Error::new(ErrorCode::TokenExpired, "the token has expired; come back with a new one"))
            }
        }
    }

    pub(super) fn hello(
        &mut self,
        node: &Node,
        hello: &Hello,
        carrier: Carrier,
        now: Instant,
    ) -> Result<Welcome, Error> {
        let identity = node.auth.identify(hello.token.as_deref())?;
        if hello.user.is_some() && hello.user.as_ref() != identity.user() {
            return Err(Error::new(ErrorCode::UserMismatch, "the credential is not that of the `user` in `hello`"));
        }
        if let Some(client) = hello.client.as_ref().filter(|_| carrier.is_request()) {
            self.registration.share_with(client);
        }
        let welcome = self.sign_in(node, Arc::new(identity), now);
        if carrier != Carrier::Poll {
            self.take_place(node)?;
        }
        Ok(welcome)
    }

    /// Counts the connection as one of its user's, unless it is counted already.
    pub(super) fn take_place(&mut self, node: &Node) -> Result<(), Error> {
        let State::SignedIn { identity, .. } = &self.state else { return Ok(()) };
        identity.user().map_or(Ok(()), |user| self.registration.count_as(user, node.config.limits.connections_per_user))
    }

    pub(super) fn auth(&mut self, node: &Node, token: &str, now: Instant) -> Result<(Welcome, Arc<Identity>), Error> {
        let new = Arc::new(node.auth.identify(Some(token))?);
        if !self.identity().is_some_and(|old| old.user() == new.user() && old.is_backend() == new.is_backend()) {
            return Err(Error::new(ErrorCode::UserMismatch, "`auth` cannot change the user; open a new connection"));
        }
        Ok((self.sign_in(node, new.clone(), now), new))
    }

    fn sign_in(&mut self, node: &Node, identity: Arc<Identity>, now: Instant) -> Welcome {
        let (time, limits) = (node.clock.now_ms(), &node.config.limits);
        let expires_in_ms = identity.expires_ms().map(|expires| expires.saturating_sub(time).min(LONGEST_LIFE_MS));
        let welcome = Welcome {
            user: identity.user().cloned(),
            time,
            heartbeat_ms: node.config.heartbeat.as_millis() as u64,
            dedupe_ms: node.store.policy().dedupe_window.as_millis() as u64,
            expires_in_ms,
            limits: Limits {
                message_bytes: limits.message_size,
                message_depth: limits.message_depth,
                frame_bytes: limits.frame_size,
                batch_messages: limits.batch_messages,
                subscriptions: limits.subscriptions,
            },
        };
        self.state = State::SignedIn { identity, expires: expires_in_ms.map(|life| now + Duration::from_millis(life)) };
        welcome
    }
}
