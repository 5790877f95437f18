//! One page of history, the same for frames and for HTTP.

use seqline_protocol::{Error, ErrorCode, History, Page, ResetReason};
use seqline_store::{Lost, Query, Start};

use crate::{
    auth::{Identity, may_read},
    node::{Node, unavailable},
};

const DEFAULT_LIMIT: u64 = 50;

pub(crate) async fn read(node: &Node, identity: &Identity, request: History) -> Result<Page, Error> {
    let History { channel, after, before, limit } = request;
    may_read(node, identity, &channel).await?;
    let start = match (after, before) {
        (Some(_), Some(_)) => return Err(Error::new(ErrorCode::BadRequest, "give `after` or `before`, not both")),
        (Some(after), None) => Start::After(after),
        (None, Some(before)) => Start::Before(before),
        (None, None) => Start::Newest,
    };
    let limits = &node.config.limits;
    let max_messages = limit.unwrap_or(DEFAULT_LIMIT).min(limits.page_messages as u64) as usize;
    let query = Query { start, max_messages, max_bytes: limits.page_size };
    let slice = node.store.read(channel.clone(), query).await.map_err(unavailable)?.map_err(lost)?;

    let (head, has_older) = (slice.bounds.head, slice.previous != slice.bounds.floor);
    let (cursor, more) = match start {
        Start::Before(before) => (slice.messages.first().map_or(before, |oldest| oldest.cursor), has_older),
        Start::Newest => (head, has_older),
        Start::After(_) | Start::Last(_) => (slice.end(), slice.end() != head),
    };
    Ok(Page::new(channel, slice.messages, cursor, head, more))
}

fn lost(Lost { reason, bounds }: Lost) -> Error {
    if reason == ResetReason::Expired {
        Error::new(ErrorCode::Expired, format!("that cursor is past retention; history goes on after {}", bounds.floor))
    } else {
        Error::new(ErrorCode::Rewound, "the channel's history is not what that cursor saw; load it afresh")
    }
}
