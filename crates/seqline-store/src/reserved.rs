//! The server's own channels. They are kept, trimmed and moved like any other, and no client can name them.

use std::sync::LazyLock;

use seqline_protocol::Channel;

/// A message for each revocation.
pub static REVOCATIONS: LazyLock<Channel> = LazyLock::new(|| Channel::reserved("revocations"));
/// A message for each delivery that a webhook has given up on or missed.
pub static WEBHOOK_FAILURES: LazyLock<Channel> = LazyLock::new(|| Channel::reserved("webhook-failures"));
/// Has no messages. A store that many nodes share broadcasts here, a line each, the channels with news for a tap.
pub static UNREAD: LazyLock<Channel> = LazyLock::new(|| Channel::reserved("unread"));
