//! Which token to use, and when to get another. It never reads a token, so the device's clock can't mislead it.

use std::time::{Duration, Instant};

use crate::ErrorCode;

/// How long before its expiry a token is replaced, or at half its life if that is later.
const RENEW_AHEAD: Duration = Duration::from_secs(60);
/// A source that keeps giving the same dying token isn't asked faster than this.
const LEAST_LIFE: Duration = Duration::from_millis(500);

pub(super) enum Credentials {
    Fixed(Option<String>),
    Renewed(Option<Held>),
}

pub(super) struct Held {
    token: String,
    /// Known once the server has accepted the token.
    renew_at: Option<Instant>,
    accepted: bool,
}

impl Credentials {
    /// The token for a new link, which is `Some(None)` for a guest, or `None` if one has to be fetched.
    pub(super) fn usable(&self, now: Instant) -> Option<Option<String>> {
        match self {
            Self::Fixed(token) => Some(token.clone()),
            Self::Renewed(held) => held
                .as_ref()
                .filter(|held| held.renew_at.is_none_or(|due| now < due))
                .map(|held| Some(held.token.clone())),
        }
    }

    pub(super) fn fetched(&mut self, token: String) {
        *self = Self::Renewed(Some(Held { token, renew_at: None, accepted: false }));
    }

    /// Returns when to fetch the next token.
    pub(super) fn accepted(&mut self, life: Option<Duration>, now: Instant) -> Option<Instant> {
        let Self::Renewed(Some(held)) = self else { return None };
        held.accepted = true;
        held.renew_at = life.map(|life| now + (life - RENEW_AHEAD.min(life / 2)).max(LEAST_LIFE));
        held.renew_at
    }

    /// Returns whether another token may do better. One that was bad from the start means that they all will be.
    pub(super) fn refused(&mut self, code: Option<ErrorCode>) -> bool {
        let Self::Renewed(held) = self else { return false };
        held.take().is_none_or(|held| held.accepted) || code != Some(ErrorCode::Unauthorized)
    }
}
