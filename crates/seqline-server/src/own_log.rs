//! Entries that the server writes by itself.

use seqline_protocol::{Channel, Cursor, Data, MessageId, Outgoing};
use seqline_store::{Batch, Draft, Intent, Outcome, Store, StoreError};
use serde::Serialize;

/// Appends one entry, unless its id is known, and answers with its time.
pub(crate) async fn append(
    store: &dyn Store,
    channel: &Channel,
    id: Option<MessageId>,
    entry: &impl Serialize,
) -> Result<u64, StoreError> {
    let now_ms = store.clock().now_ms();
    let id = id.unwrap_or_else(|| MessageId::generate(now_ms, &mut fastrand::Rng::new()));
    let message = Outgoing { id, data: Data::encode(entry).expect("entries have only string keys"), first_sent: None };
    let drafts = vec![Draft { message, from: None, intent: Intent::Store }];
    Ok(match store.append(Batch { channel: channel.clone(), sender: None, drafts }).await?[0] {
        Outcome::Stored(record) | Outcome::Duplicate(record) => record.time,
        Outcome::IdReused | Outcome::TooOld | Outcome::Absent => now_ms,
    })
}

/// Erases a message of any channel. Answers whether the channel has, or had until lately, such a message.
pub(crate) async fn erase(store: &dyn Store, channel: &Channel, target: Cursor) -> Result<bool, StoreError> {
    let batch = Batch { channel: channel.clone(), sender: None, drafts: vec![Draft::erasing(target)] };
    Ok(matches!(store.append(batch).await?[0], Outcome::Stored(_) | Outcome::Duplicate(_)))
}
