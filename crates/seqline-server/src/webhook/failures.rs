//! What webhooks have given up on or missed. Each is a message in a channel of the server's own, erased once settled.

use seqline_protocol::{Channel, Cursor, Error, ErrorCode, Message};
use seqline_store::{Query, Start, StoreError, reserved::WEBHOOK_FAILURES};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Hook,
    parcel::{Parcel, Stretch},
};
use crate::{
    node::{Node, unavailable},
    outbound::stable_id,
    own_log,
};

const PAGE: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reason {
    /// The endpoint kept failing.
    GivenUp,
    /// Retention or a deletion took the messages first.
    Expired,
    /// The store lost the history that the position was in.
    Rewound,
}

/// The messages after one cursor, through another.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Undelivered)]
struct Entry {
    webhook: String,
    /// For joins and leaves, `$presence:` and the channel.
    channel: String,
    after: Cursor,
    through: Cursor,
    reason: Reason,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = WebhookFailure)]
struct Listed {
    id: Cursor,
    time: u64,
    #[serde(flatten)]
    entry: Entry,
}

#[derive(Serialize, ToSchema)]
#[schema(as = WebhookFailures)]
pub(crate) struct Listing {
    /// Newest first.
    failures: Vec<Listed>,
    /// What to pass as `before`, if there may be more.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<Cursor>,
}

pub(super) async fn record(
    hook: &Hook,
    channel: &Channel,
    after: Cursor,
    through: Cursor,
    reason: Reason,
    cause: Option<&str>,
) -> Result<(), StoreError> {
    let (webhook, channel) = (hook.tap.name.clone(), channel.to_string());
    let id = stable_id(&(&webhook, &channel, after, through, reason)).parse().ok();
    let entry = Entry { webhook, channel, after, through, reason, cause: cause.map(Into::into) };
    own_log::append(&*hook.store, &WEBHOOK_FAILURES, id, &entry).await?;
    let why = match reason {
        Reason::GivenUp => "messages were given up on",
        Reason::Expired => "messages were trimmed before they were delivered",
        Reason::Rewound => "the store has lost messages",
    };
    hook.target.complain(&format!("{why}; GET /v1/webhooks/failures lists them"));
    Ok(())
}

pub(crate) async fn list(node: &Node, mut before: Option<Cursor>) -> Result<Listing, Error> {
    let mut failures = Vec::new();
    loop {
        let query =
            Query { start: before.map_or(Start::Newest, Start::Before), max_messages: PAGE, max_bytes: usize::MAX };
        let Ok(slice) = node.store.read(WEBHOOK_FAILURES.clone(), query).await.map_err(unavailable)? else {
            return Ok(Listing { failures, next: None });
        };
        before = slice.messages.first().map(|oldest| oldest.cursor).filter(|_| slice.previous != slice.bounds.floor);
        failures.extend(slice.messages.iter().rev().filter_map(listed));
        if before.is_none() || failures.len() >= PAGE {
            return Ok(Listing { failures, next: before });
        }
    }
}

/// Sends what still exists of a failure's messages, now and from this node, and settles it if they arrive.
pub(crate) async fn retry(node: &Node, id: Cursor) -> Result<(), Error> {
    let Entry { webhook, channel, mut after, through, .. } = find(node, id).await?;
    let channel = Channel::from_store(&channel)?;
    let hook = node.webhooks.0.iter().find(|hook| hook.tap.name == webhook);
    let hook = hook.ok_or_else(|| Error::new(ErrorCode::NotFound, "the settings no longer have that webhook"))?;
    let floor = node.store.bounds(vec![channel.clone()]).await.map_err(unavailable)?[0].floor;
    if floor.seq() > after.seq() {
        after = floor;
    }
    let count = through.seq().saturating_sub(after.seq()) as usize;
    let mut stretch = Stretch { channel, after, count, has_more: false, messages: Vec::new() };
    stretch.messages =
        stretch.read(&*node.store).await.map_err(unavailable)?.map(|slice| slice.messages).unwrap_or_default();
    if stretch.messages.last().is_none_or(|last| last.cursor != through) {
        return Err(Error::new(ErrorCode::Expired, "the channel no longer has those messages"));
    }
    let failed = |cause| Error::new(ErrorCode::BackendUnavailable, format!("the webhook failed again: {cause}"));
    Parcel(vec![stretch]).post(hook).await.map_err(|fault| failed(fault.cause))?;
    dismiss(node, id).await
}

pub(crate) async fn dismiss(node: &Node, id: Cursor) -> Result<(), Error> {
    own_log::erase(&*node.store, &WEBHOOK_FAILURES, id).await.map_err(unavailable)?.then_some(()).ok_or_else(not_found)
}

async fn find(node: &Node, id: Cursor) -> Result<Entry, Error> {
    let read = async |start| {
        let query = Query { start, max_messages: 1, max_bytes: usize::MAX };
        node.store.read(WEBHOOK_FAILURES.clone(), query).await.map_err(unavailable)?.map_err(|_| not_found())
    };
    let previous = read(Start::Before(id)).await?.end();
    let found = read(Start::After(previous.into())).await?.messages.first().and_then(listed);
    found.filter(|found| found.id == id).map(|found| found.entry).ok_or_else(not_found)
}

fn listed(message: &Message) -> Option<Listed> {
    Some(Listed { id: message.cursor, time: message.time, entry: message.data.decode().ok()? })
}

fn not_found() -> Error {
    Error::new(ErrorCode::NotFound, "no such failure; it may have been retried or dismissed")
}
