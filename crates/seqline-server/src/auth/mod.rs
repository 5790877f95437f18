//! Turns a credential into an identity.

mod identity;
mod token;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use seqline_protocol::Error;
use seqline_store::Clock;

pub(crate) use identity::{Action, Identity};

use crate::Config;

pub(crate) struct Authenticator {
    api_key: String,
    tokens: token::Verifier,
    clock: Clock,
}

impl Authenticator {
    pub(crate) fn new(config: &Config, clock: Clock) -> Self {
        Self { api_key: config.api_key.clone(), tokens: token::Verifier::new(&config.token_secret), clock }
    }

    /// No credential makes a guest. A bad one never does.
    pub(crate) fn identify(&self, credential: Option<&str>) -> Result<Identity, Error> {
        match credential {
            None => Ok(Identity::Guest),
            Some(key) if verify_slices_are_equal(key.as_bytes(), self.api_key.as_bytes()).is_ok() => {
                Ok(Identity::Backend)
            }
            Some(token) => self.tokens.verify(token, self.clock.now_ms()),
        }
    }
}
