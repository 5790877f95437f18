//! The way from a request's body to a stored file.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::digest::{Context, SHA256};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use seqline_protocol::{Channel, Error, ErrorCode, MessageId, UserId};
use seqline_store::{StoreError, Swap};

use super::{
    Files, Label,
    quota::Share,
    record::{Record, TABLE, spell},
    spool::Spool,
};
use crate::{
    intake::Intake,
    node::{Node, unavailable},
    outbound::digest_of,
};

/// The longest that storing may take once the body is here. A sweep leaves loose bytes alone for twice as long.
pub(super) const STORING: Duration = Duration::from_secs(30 * 60);

pub(crate) struct Uploaded {
    pub(crate) id: String,
    pub(crate) record: Record,
    pub(crate) is_new: bool,
}

pub(crate) async fn upload(
    node: &Arc<Node>,
    channel: Channel,
    user: Option<UserId>,
    key: Option<MessageId>,
    label: Label,
    intake: &mut Intake,
) -> Result<Uploaded, Error> {
    let (files, blob, announced) = (&node.files, spell(fastrand::u128(..)), intake.least_size()?);
    let id = spell(key.as_ref().map_or_else(|| fastrand::u128(..), |key| digest_of(&(&channel, &user, key))));
    let mut record = Record { blob, user, label, size: 0, digest: String::new(), seq: 0, time_ms: 0, is_named: false };
    if key.is_some()
        && let Some(first) = files.find(&channel, &id).await.map_err(unavailable)?
    {
        receive(files, intake, &mut record, None, None).await?;
        return repeat(id, first, &record);
    }

    let share = match &record.user {
        Some(user) => Some(files.quotas.reserve(user, &id, &record.blob, announced).await?),
        None => None,
    };
    let spool = Spool::create(&files.options.incoming(), &record.blob).await;
    let mut spool = spool.map_err(|cause| unavailable(files.storage.complain(cause)))?;
    receive(files, intake, &mut record, Some(&mut spool), share.as_ref()).await?;

    let stored = node.complete(|node| store(node, channel, id.clone(), record.clone(), spool, share)).await?;
    if stored.blob == record.blob {
        Ok(Uploaded { id, record: stored, is_new: true })
    } else {
        repeat(id, stored, &record)
    }
}

/// Gives the record its size and digest. Without a spool, the bytes are dropped.
async fn receive(
    files: &Files,
    intake: &mut Intake,
    record: &mut Record,
    mut spool: Option<&mut Spool>,
    share: Option<&Share>,
) -> Result<(), Error> {
    let (mut digest, announced) = (Context::new(&SHA256), intake.least_size()?);
    while let Some(chunk) = intake.next().await? {
        record.size += chunk.len() as u64;
        digest.update(&chunk);
        share.filter(|_| record.size > announced).map(|share| share.grow(record.size)).transpose()?;
        if let Some(spool) = &mut spool {
            spool.write(&chunk).await.map_err(|cause| unavailable(files.storage.complain(cause)))?;
        }
    }
    record.digest = BASE64_URL_SAFE_NO_PAD.encode(digest.finish());
    Ok(())
}

fn repeat(id: String, first: Record, again: &Record) -> Result<Uploaded, Error> {
    if (&first.digest, &first.label) != (&again.digest, &again.label) {
        return Err(Error::new(
            ErrorCode::IdReused,
            "this Idempotency-Key is stored with another file; give each its own",
        ));
    }
    Ok(Uploaded { id, record: first, is_new: false })
}

/// Answers with the record that the id has in the end, which may be another attempt's.
async fn store(
    node: Arc<Node>,
    channel: Channel,
    id: String,
    mut record: Record,
    spool: Spool,
    share: Option<Share>,
) -> Result<Record, StoreError> {
    let files = &node.files;
    (record.seq, record.time_ms) =
        (files.store.bounds(vec![channel.clone()]).await?[0].head.seq() + 1, node.clock.now_ms());
    files.store.edit(TABLE, vec![(channel.to_string(), vec![record.loose_row(&id, Some(record.time_ms))])]).await?;
    if let Err(error) = put(files, &record, spool).await {
        let _ = files.clear(&channel, &record.blob()).await;
        return Err(error);
    }
    // If this fails, it may have landed all the same. A sweep finds out.
    let swap = Swap { key: id, old: None, new: Some(record.encode()) };
    let stored = Record::decode(&files.store.swap(TABLE, channel.as_str(), swap).await?.unwrap_or_default())?;
    if stored.blob != record.blob {
        let _ = files.clear(&channel, &record.blob()).await;
        return Ok(stored);
    }
    node.metrics.uploads.inc();
    let _ = files.forget(&channel, &record.blob()).await;
    if let Some(share) = share {
        share.settle().await;
    }
    Ok(stored)
}

async fn put(files: &Files, record: &Record, mut spool: Spool) -> Result<(), StoreError> {
    let source = spool.finish().await.map_err(|cause| files.storage.complain(cause))?;
    let putting = tokio::time::timeout(STORING, files.storage.put(source, &record.blob));
    putting.await.map_err(|elapsed| files.storage.complain(elapsed.into()))??;
    files.quotas.charge(record).await
}
