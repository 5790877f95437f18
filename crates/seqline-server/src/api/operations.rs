//! Routes that need no credential: health, readiness, the browser SDK and the way to WebTransport.

use std::sync::Arc;

use axum::{Json, extract::State, http::header, response::IntoResponse};
use seqline_protocol::{Error, ErrorCode};
use serde::Serialize;

use super::Failure;
use crate::node::{Node, shutting_down, unavailable};

/// What a client needs in order to open a WebTransport session.
#[derive(Serialize)]
pub(crate) struct Directions {
    pub(crate) port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) url: Option<String>,
    pub(crate) hashes: Vec<String>,
}

/// Gives today's directions, which change as self-signed certificates do.
pub(crate) type Signpost = Arc<dyn Fn() -> Directions + Send + Sync>;

pub(super) async fn webtransport(State(signpost): State<Option<Signpost>>) -> Result<Json<Directions>, Failure> {
    let off = || Error::new(ErrorCode::NotFound, "WebTransport is off on this server (webtransport.listen)");
    Ok(Json(signpost.ok_or_else(off)?()))
}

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
