//! Yjs documents. Each is a log of updates in a channel of the server's own, which clients follow like any other.
//!
//! A node that is asked about a document keeps a replica of it, and brings that up to the log's head at each use.

mod chunks;
mod json;
pub(crate) mod lib0;
mod log;
mod replica;
mod skeleton;
mod update;

use std::{collections::HashMap, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use seqline_protocol::{Channel, Cursor, DocUpdate, Error, ErrorCode, Ref};
use serde::Serialize;
use tokio::{sync::OwnedMutexGuard, time::Instant};

pub(crate) use log::for_subscribers;
pub(crate) use replica::too_large;

use self::{log::Follower, replica::malformed};
use crate::{
    auth::{Action, Identity, judge, may_read},
    node::{Node, shutting_down},
};

/// How long a document is unused before it counts as resting.
const RESTING: Duration = Duration::from_secs(4);
/// How long an unused replica is kept.
const IDLE: Duration = Duration::from_secs(30);
/// The bytes of an update in one frame, before base64.
const CHUNK_BYTES: usize = 48 << 10;

type Slot = Arc<tokio::sync::Mutex<Option<Follower>>>;

#[derive(Default)]
pub(crate) struct Documents(Mutex<HashMap<Channel, (Slot, Instant)>>);

/// What a reader lacks, and what the server has.
pub(crate) struct State {
    pub(crate) update: Vec<u8>,
    state_vector: Vec<u8>,
    pub(crate) cursor: Cursor,
}

#[derive(Default, Serialize)]
struct Answer<'a> {
    r#type: &'a str,
    channel: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    update: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    state_vector: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<Cursor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#ref: Option<&'a Ref>,
}

impl Documents {
    /// Compacts documents that have come to rest, and frees those that are idle.
    pub(crate) fn tidy(&self) {
        for (channel, (slot, _)) in self.0.lock().iter().filter(|(_, (_, used))| used.elapsed() > RESTING) {
            if let Ok(slot) = slot.clone().try_lock_owned()
                && slot.as_ref().is_some_and(|follower| follower.wants_snapshot(true))
            {
                tokio::spawn(compact(slot, channel.clone()));
            }
        }
        let idle: Vec<_> =
            self.0.lock().extract_if(|_, (slot, used)| used.elapsed() > IDLE && Arc::strong_count(slot) == 1).collect();
        if !idle.is_empty() {
            tokio::task::spawn_blocking(|| drop(idle));
        }
    }

    fn slot(&self, channel: &Channel) -> Slot {
        let mut slots = self.0.lock();
        let (slot, used) = slots.entry(channel.clone()).or_insert_with(|| (Slot::default(), Instant::now()));
        *used = Instant::now();
        slot.clone()
    }
}

/// Waits for the document's turn, and takes its replica at the head. One that isn't put back is built anew.
async fn take(node: &Node, channel: &Channel) -> Result<(OwnedMutexGuard<Option<Follower>>, Follower), Error> {
    let mut slot = node.documents.slot(channel).lock_owned().await;
    let kept = slot.take().filter(|follower| !follower.is_broken());
    let mut follower = kept.unwrap_or_else(|| Follower::new(node.store.clone(), channel.clone()));
    follower.catch_up().await?;
    Ok((slot, follower))
}

/// Runs on a task of its own, so that a turn ends well even if its client has left.
async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.map_err(|_| shutting_down())?
}

/// With no state vector, the whole document.
pub(crate) async fn read(
    node: &Arc<Node>,
    identity: &Identity,
    channel: Channel,
    known: Option<&str>,
) -> Result<State, Error> {
    may_read(node, identity, &channel).await?;
    let (node, known) = (node.clone(), known.map_or(Ok(vec![0]), |text| decode("state_vector", text))?);
    detached(async move {
        let (mut slot, follower) = take(&node, &channel).await?;
        let (cursor, follower) = (follower.cursor, slot.insert(follower));
        follower
            .with(move |replica| {
                Ok(State { update: replica.diff(&known)?, state_vector: replica.state_vector(), cursor })
            })
            .await
    })
    .await
}

/// Answers, once the update is stored, with a cursor at which the document holds it.
pub(crate) async fn write(
    node: &Arc<Node>,
    identity: &Identity,
    channel: Channel,
    update: Vec<u8>,
) -> Result<Cursor, Error> {
    judge(node, identity, Action::Edit, &channel)?;
    let (node, from, max_size) = (node.clone(), identity.user().cloned(), node.config.limits.document_size);
    detached(async move {
        let (mut slot, follower) = take(&node, &channel).await?;
        let follower = slot.insert(follower);
        // Retention never takes a document, so making one must cost at least what a message does.
        if let Some(user) = from.as_ref().filter(|_| follower.cursor == Cursor::START) {
            node.meters.admit_sends(user, 1, Instant::now()).map_err(|(_, error)| error)?;
        }
        let applied = follower.with(move |replica| replica.apply(&update, max_size)).await?;
        if let Some(news) = applied.news {
            follower.store_update(&news, from).await?;
        }
        let cursor = follower.cursor;
        if follower.wants_snapshot(false) {
            tokio::spawn(compact(slot, channel));
        }
        let lacking = "the update builds on edits that the server lacks; sync, and send all that it is missing";
        applied.is_whole.then_some(cursor).ok_or_else(|| Error::new(ErrorCode::OutOfOrder, lacking))
    })
    .await
}

async fn compact(mut slot: OwnedMutexGuard<Option<Follower>>, channel: Channel) {
    if let Some(follower) = &mut *slot
        && let Err(error) = follower.compact().await
    {
        tracing::warn!("cannot compact the document {:?}: {error}", channel.as_str());
    }
}

/// The frames that answer a `doc_sync`. The last has the cursor.
pub(crate) async fn sync(
    node: &Arc<Node>,
    identity: &Identity,
    channel: &Channel,
    known: Option<String>,
    reference: Option<&Ref>,
) -> Result<Vec<String>, Error> {
    let State { update, state_vector, cursor } = read(node, identity, channel.clone(), known.as_deref()).await?;
    let answer = |piece: &[u8]| {
        let update = Some(BASE64_STANDARD.encode(piece));
        Answer { r#type: "doc_state", channel: channel.as_str(), update, r#ref: reference, ..Answer::default() }
    };
    let mut answers: Vec<_> = update.chunks(CHUNK_BYTES).map(answer).collect();
    if let Some(last) = answers.last_mut() {
        (last.state_vector, last.cursor) = (Some(BASE64_STANDARD.encode(state_vector)), Some(cursor));
    }
    Ok(answers.iter().map(Answer::encode).collect())
}

/// The frame that answers a `doc_update`. It has a cursor once the whole update is stored.
pub(crate) async fn update(
    node: &Arc<Node>,
    identity: &Identity,
    DocUpdate { channel, update, chunk }: DocUpdate,
    reference: Option<&Ref>,
) -> Result<String, Error> {
    judge(node, identity, Action::Edit, &channel)?;
    let bytes = BASE64_STANDARD.decode(update).map_err(|_| malformed("it is not base64"))?;
    let whole = match chunk {
        Some(chunk) => chunks::gather(node, identity.user(), &channel, chunk, bytes).await?,
        None => Some(bytes),
    };
    let cursor = match whole {
        Some(update) => Some(write(node, identity, channel.clone(), update).await?),
        None => None,
    };
    Ok(Answer { r#type: "doc_saved", channel: channel.as_str(), cursor, r#ref: reference, ..Answer::default() }
        .encode())
}

fn decode(field: &str, text: &str) -> Result<Vec<u8>, Error> {
    BASE64_STANDARD.decode(text).map_err(|_| Error::new(ErrorCode::BadRequest, format!("`{field}` must be base64")))
}

impl Answer<'_> {
    fn encode(&self) -> String {
        serde_json::to_string(self).expect("frames have only string keys")
    }
}
