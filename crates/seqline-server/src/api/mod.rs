//! The HTTP routes.

mod channels;
pub(crate) mod extract;
mod failure;
mod operations;
pub(crate) mod origin;
mod prefix;
mod publishing;

use std::sync::Arc;

use axum::{
    Router, middleware,
    routing::{get, post},
};
use seqline_protocol::{Error, ErrorCode};

pub(crate) use failure::Failure;
#[cfg(feature = "webtransport")]
pub(crate) use operations::Directions;
pub(crate) use operations::Signpost;

use crate::{
    node::Node,
    transport::{http, websocket},
};

pub(crate) fn router(node: Arc<Node>, signpost: Option<Signpost>, extra: Router) -> Router {
    let failing = |code, message: &'static str| move || async move { Failure::from(Error::new(code, message)) };
    let wrong_method = failing(ErrorCode::MethodNotAllowed, "this route doesn't take that method");
    let routes = Router::new()
        .route("/v1/stream", post(http::stream))
        .route("/v1/poll", post(http::poll))
        .route("/v1/events", get(http::events))
        .route("/v1/webtransport", get(operations::webtransport).with_state(signpost))
        .route("/v1/publish", post(publishing::many))
        .route("/v1/channels/{channel}/messages", get(channels::messages).post(publishing::one))
        .route("/v1/channels/{channel}", get(channels::bounds).delete(channels::delete))
        .route("/seqline.js", get(operations::sdk))
        .route("/healthz", get(operations::health))
        .route("/readyz", get(operations::readiness))
        .method_not_allowed_fallback(wrong_method)
        .fallback(failing(ErrorCode::NotFound, "no such route; the API is under /v1"))
        .layer(middleware::from_fn_with_state(node.clone(), origin::cors))
        .route("/v1/ws", get(websocket::upgrade).fallback(wrong_method))
        .with_state(node.clone())
        .merge(extra);
    prefix::nest(&node.config.path_prefix, routes)
}
