//! Who is asking, and what they may do.

use seqline_protocol::{Channel, Error, ErrorCode, Grants, Pattern, UserId};

use crate::{Access, Rule};

#[derive(Debug)]
pub(crate) enum Identity {
    Backend,
    Guest,
    User { id: UserId, own: Option<Channel>, grants: Grants, expires_ms: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Also covers history and heads.
    Subscribe,
    Publish,
}

impl Identity {
    pub(crate) fn user(&self) -> Option<&UserId> {
        match self {
            Self::User { id, .. } => Some(id),
            Self::Backend | Self::Guest => None,
        }
    }

    pub(crate) fn expires_ms(&self) -> Option<u64> {
        match self {
            Self::User { expires_ms, .. } => Some(*expires_ms),
            Self::Backend | Self::Guest => None,
        }
    }

    pub(crate) fn is_guest(&self) -> bool {
        matches!(self, Self::Guest)
    }

    pub(crate) fn is_backend(&self) -> bool {
        matches!(self, Self::Backend)
    }

    pub(crate) fn check(&self, action: Action, channel: &Channel, rules: &[Rule]) -> Result<(), Error> {
        if self.may(action, channel, rules) {
            return Ok(());
        }
        let verb = if action == Action::Subscribe { "subscribe" } else { "publish" };
        let message = match self {
            Self::Guest => format!("a guest may not {verb} to `{channel}`; bring a token"),
            _ => format!("the token has no grant to {verb} to `{channel}`"),
        };
        Err(Error::new(ErrorCode::Forbidden, message))
    }

    fn may(&self, action: Action, channel: &Channel, rules: &[Rule]) -> bool {
        let is_own = matches!(self, Self::User { own: Some(own), .. } if own == channel);
        // A broad pattern such as `*` must not open other people's channels by accident.
        let opens =
            |pattern: &Pattern| pattern.matches(channel) && (!channel.is_personal() || is_own || pattern.is_personal());
        let rule = rules.iter().find(|rule| rule.pattern.matches(channel)).filter(|rule| opens(&rule.pattern));
        let (subscribe, publish) = rule.map(|rule| (rule.subscribe, rule.publish)).unwrap_or_default();
        match (self, action) {
            (Self::Backend, _) => true,
            (Self::Guest, Action::Subscribe) => subscribe == Access::Anyone,
            (Self::Guest, Action::Publish) => false,
            (Self::User { grants, .. }, Action::Subscribe) => {
                is_own || subscribe != Access::Granted || grants.subscribe.iter().any(opens)
            }
            (Self::User { grants, .. }, Action::Publish) => {
                publish != Access::Granted || grants.publish.iter().any(opens)
            }
        }
    }
}
