//! Reading a channel and its presence, deleting it, and erasing one of its messages.

use std::sync::Arc;

use axum::{
    Json,
    extract::{
        Path, Query, State,
        rejection::{PathRejection, QueryRejection},
    },
    http::StatusCode,
};
use seqline_protocol::{After, Bounds, Channel, Cursor, Error, ErrorCode, History, Page};
use serde::Deserialize;

use super::{
    Failure,
    extract::{Admin, Caller, Named, segments},
};
use crate::{
    auth::may_read,
    history,
    node::{Node, unavailable},
    own_log,
    presence::{self, List},
};

#[derive(Deserialize)]
pub(super) struct Window {
    after: Option<String>,
    before: Option<String>,
    limit: Option<u64>,
}

/// Read a page of history
#[utoipa::path(
    get,
    path = "/v1/channels/{channel}/messages",
    operation_id = "read",
    params(
        ("channel" = Channel, Path),
        ("after" = Option<After>, Query, description = "Read forward from here."),
        ("before" = Option<Cursor>, Query, description = "Read backward from here. With neither, the newest."),
        ("limit" = Option<u64>, Query, format = "uint64", description = "50 by default, and cut to limits.page_messages."),
    ),
    responses((status = 200, description = "The messages, oldest first.", body = Page)),
)]
pub(super) async fn messages(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(channel): Named<Channel>,
    window: Result<Query<Window>, QueryRejection>,
) -> Result<Json<Page>, Failure> {
    let Query(window) = window.map_err(|cause| Error::new(ErrorCode::BadRequest, cause.body_text()))?;
    let after: Option<After> = window.after.map(|text| text.parse()).transpose()?;
    let before = window.before.map(|text| text.parse()).transpose()?;
    let page = history::read(&node, &caller.0, History { channel, after, before, limit: window.limit }).await;
    Ok(Json(page.map_err(|error| caller.explain(error))?))
}

/// Get a channel's head and floor
#[utoipa::path(
    get,
    path = "/v1/channels/{channel}",
    operation_id = "bounds",
    params(("channel" = Channel, Path)),
    responses((status = 200, description = "Both are `0` for an unused channel.", body = Bounds)),
)]
pub(super) async fn bounds(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(channel): Named<Channel>,
) -> Result<Json<Bounds>, Failure> {
    may_read(&node, &caller.0, &channel).await.map_err(|error| caller.explain(error))?;
    Ok(Json(node.store.bounds(vec![channel]).await.map_err(unavailable)?[0]))
}

/// Delete a channel's messages
///
/// Takes the API key.
#[utoipa::path(
    delete,
    path = "/v1/channels/{channel}",
    operation_id = "deleteChannel",
    params(("channel" = Channel, Path)),
    responses((status = 204, description = "They are gone. Numbering goes on.")),
)]
pub(super) async fn delete(
    State(node): State<Arc<Node>>,
    _: Admin,
    Named(channel): Named<Channel>,
) -> Result<StatusCode, Failure> {
    let bounds = node.store.delete(channel.clone()).await.map_err(unavailable)?;
    node.hub.deleted(&channel, bounds);
    Ok(StatusCode::NO_CONTENT)
}

/// Erase one message
///
/// Takes the API key.
#[utoipa::path(
    delete,
    path = "/v1/channels/{channel}/messages/{cursor}",
    operation_id = "erase",
    params(("channel" = Channel, Path), ("cursor" = Cursor, Path)),
    responses((status = 204, description = "Its data is gone, and readers are told.")),
)]
pub(super) async fn erase(
    State(node): State<Arc<Node>>,
    _: Admin,
    path: Result<Path<(String, String)>, PathRejection>,
) -> Result<StatusCode, Failure> {
    let (channel, cursor) = segments(path)?;
    let (channel, cursor): (Channel, Cursor) = (channel.parse()?, cursor.parse()?);
    if !own_log::erase(&*node.store, &channel, cursor).await.map_err(unavailable)? {
        return Err(Error::new(ErrorCode::NotFound, "the channel has no message at that cursor").into());
    }
    node.hub.erased(&channel);
    Ok(StatusCode::NO_CONTENT)
}

/// List who is in a channel
#[utoipa::path(
    get,
    path = "/v1/channels/{channel}/presence",
    operation_id = "presence",
    params(("channel" = Channel, Path)),
    responses((status = 200, description = "Those present, on all nodes.", body = List)),
)]
pub(super) async fn members(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(channel): Named<Channel>,
) -> Result<Json<List>, Failure> {
    Ok(Json(presence::list(&node, &caller.0, &channel).await.map_err(|error| caller.explain(error))?))
}
