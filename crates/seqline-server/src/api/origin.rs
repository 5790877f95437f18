//! Which pages may call this server, and the headers that tell browsers so.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use seqline_protocol::{Error, ErrorCode};

use super::Failure;
use crate::{Config, node::Node};

/// Refuses a page from an origin that is neither listed nor this server's own.
pub(crate) fn check(config: &Config, headers: &HeaderMap) -> Result<(), Error> {
    let Some((origin, allowed)) = headers.get(header::ORIGIN).zip(config.allowed_origins.as_ref()) else {
        return Ok(());
    };
    let origin = String::from_utf8_lossy(origin.as_bytes());
    let is_own =
        origin.split_once("://").zip(headers.get(header::HOST)).is_some_and(|((_, theirs), ours)| ours == theirs);
    if is_own || allowed.iter().any(|allowed| *allowed == origin) {
        return Ok(());
    }
    Err(Error::new(ErrorCode::Forbidden, format!("the origin `{origin:.100}` is not in allowed_origins")))
}

pub(super) async fn cors(State(node): State<Arc<Node>>, request: Request, next: Next) -> Response {
    if let Err(error) = check(&node.config, request.headers()) {
        return Failure::from(error).into_response();
    }
    let origin = request.headers().get(header::ORIGIN).cloned();
    let mut response = if request.method() == Method::OPTIONS {
        let allowed = [
            (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "Authorization, Content-Type, Idempotency-Key, Last-Event-ID"),
            (header::ACCESS_CONTROL_MAX_AGE, "7200"),
        ];
        (StatusCode::NO_CONTENT, allowed).into_response()
    } else {
        next.run(request).await
    };
    let headers = response.headers_mut();
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::VARY, HeaderValue::from_static("Origin"));
    if let Some(origin) = origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("Retry-After"));
    }
    response
}
