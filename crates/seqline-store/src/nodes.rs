//! What the nodes that share a store need of it beside the logs.

use std::time::Duration;

use seqline_protocol::Channel;

use crate::Pending;

/// Lets nodes call to each other, and pick one of them for a job.
pub trait Nodes {
    /// Whether other nodes may be using the store.
    fn is_shared(&self) -> bool {
        false
    }

    /// Has every node that follows the channel, this one too, hear `text`. It is not stored, and may be lost.
    ///
    /// Answers with the number of nodes that were listening.
    fn broadcast(&self, channel: &Channel, text: String) -> Pending<usize>;

    /// Takes or renews the lease on a job, to last for `term` from now. With no time, gives it up.
    fn claim(&self, _job: &str, _term: Duration) -> Pending<Hold> {
        Box::pin(async { Ok(Hold::Kept) })
    }
}

/// Who has a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Another node has it.
    Denied,
    /// It is ours now, but another node may have had it since our last claim.
    Gained,
    /// It has been ours since our last claim.
    Kept,
}
