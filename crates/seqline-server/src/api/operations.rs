//! Routes that need no credential: health, readiness and the browser SDK.

use std::sync::Arc;

use axum::{extract::State, http::header, response::IntoResponse};

use super::Failure;
use crate::node::{Node, shutting_down, unavailable};

pub(super) async fn health() -> &'static str {
    "ok\n"
}

pub(super) async fn readiness(State(node): State<Arc<Node>>) -> Result<&'static str, Failure> {
    if node.registry.is_stopping() {
        return Err(shutting_down().into());
    }
    node.store.check().await.map_err(unavailable)?;
    Ok("ok\n")
}

pub(super) async fn sdk() -> impl IntoResponse {
    let headers = [(header::CONTENT_TYPE, "text/javascript; charset=utf-8"), (header::CACHE_CONTROL, "no-cache")];
    (headers, include_str!("../../assets/seqline.js"))
}
