//! Reading and deleting a channel.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Query, State, rejection::QueryRejection},
    http::StatusCode,
};
use seqline_protocol::{Bounds, Error, ErrorCode, History, Page};
use serde::Deserialize;

use super::{
    Failure,
    extract::{Caller, Named},
};
use crate::{
    auth::Action,
    history,
    node::{Node, unavailable},
};

#[derive(Deserialize)]
pub(super) struct Window {
    after: Option<String>,
    before: Option<String>,
    limit: Option<u64>,
}

pub(super) async fn messages(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(channel): Named,
    window: Result<Query<Window>, QueryRejection>,
) -> Result<Json<Page>, Failure> {
    let Query(window) = window.map_err(|cause| Error::new(ErrorCode::BadRequest, cause.body_text()))?;
    let after = window.after.map(|text| text.parse()).transpose()?;
    let before = window.before.map(|text| text.parse()).transpose()?;
    let page = history::read(&node, &caller.0, History { channel, after, before, limit: window.limit }).await;
    Ok(Json(page.map_err(|error| caller.explain(error))?))
}

pub(super) async fn bounds(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(channel): Named,
) -> Result<Json<Bounds>, Failure> {
    caller.0.check(Action::Subscribe, &channel, &node.config.rules).map_err(|error| caller.explain(error))?;
    Ok(Json(node.store.bounds(vec![channel]).await.map_err(unavailable)?[0]))
}

pub(super) async fn delete(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Named(channel): Named,
) -> Result<StatusCode, Failure> {
    if !caller.signed_in()?.is_backend() {
        return Err(Error::new(ErrorCode::Forbidden, "deleting a channel takes the API key").into());
    }
    let bounds = node.store.delete(channel.clone()).await.map_err(unavailable)?;
    node.hub.deleted(&channel, bounds);
    Ok(StatusCode::NO_CONTENT)
}
