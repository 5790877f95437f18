//! The settings for Web Push.

use std::time::Duration;

/// How pushes are sent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PushOptions {
    /// A `mailto:` or `https:` address at which a push service can reach the operator.
    pub contact: Option<String>,
    /// Exact origins that an endpoint may have although they are private or plain HTTP.
    pub trusted_origins: Vec<String>,
    /// How long a page's report that it is visible holds.
    pub visible_for: Duration,
    /// The age of a message at which its push is given up.
    pub ttl: Duration,
    /// One attempt.
    pub timeout: Duration,
    /// The longest wait between two attempts.
    pub retry_interval: Duration,
    /// How long a service that keeps failing is left alone.
    pub breaker_cooldown: Duration,
    /// How long after the death of the node that sends another takes over.
    pub lease: Duration,
}

impl Default for PushOptions {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self {
            contact: None,
            trusted_origins: Vec::new(),
            visible_for: seconds(45),
            ttl: seconds(24 * 60 * 60),
            timeout: seconds(10),
            retry_interval: seconds(300),
            breaker_cooldown: seconds(15),
            lease: seconds(5),
        }
    }
}
