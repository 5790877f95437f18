//! Takes the caller, the channel and the body out of a request, with errors in Seqline's own shape.

use std::sync::Arc;

use axum::{
    body::HttpBody,
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{header, request::Parts},
};
use http_body_util::BodyExt;
use seqline_protocol::{Channel, Error, ErrorCode};
use tokio::time::{Instant, timeout};

use super::Failure;
use crate::{auth::Identity, node::Node};

/// Whoever the `Authorization` header says is calling.
pub(super) struct Caller(pub(super) Identity);

impl Caller {
    /// To a caller without a credential, a missing grant is a missing credential.
    pub(super) fn explain(&self, error: Error) -> Error {
        if self.0.is_guest() && error.code == ErrorCode::Forbidden { no_credential() } else { error }
    }

    pub(super) fn signed_in(self) -> Result<Identity, Error> {
        if self.0.is_guest() { Err(no_credential()) } else { Ok(self.0) }
    }
}

fn no_credential() -> Error {
    Error::new(ErrorCode::Unauthorized, "send the API key or a user's token, as `Authorization: Bearer …`")
}

impl FromRequestParts<Arc<Node>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, Failure> {
        let Some(value) = parts.headers.get(header::AUTHORIZATION) else { return Ok(Self(Identity::Guest)) };
        match value.to_str().ok().and_then(|value| value.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                let identity = node.auth.identify(Some(token.trim()))?;
                identity.user().map(|user| node.meters.admit_request(user, Instant::now())).transpose()?;
                Ok(Self(identity))
            }
            _ => Err(no_credential().into()),
        }
    }
}

/// The channel that the path names.
pub(super) struct Named(pub(super) Channel);

impl FromRequestParts<Arc<Node>> for Named {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, Failure> {
        let not_utf8 = |_| Error::new(ErrorCode::BadChannel, "a channel name must be percent-encoded UTF-8");
        let Path(name) = Path::<String>::from_request_parts(parts, node).await.map_err(not_utf8)?;
        Ok(Self(name.parse()?))
    }
}

/// The body as text, whatever its content type, within the limits on its size and its pauses.
pub(super) struct Text(pub(super) String);

impl FromRequest<Arc<Node>> for Text {
    type Rejection = Failure;

    async fn from_request(request: Request, node: &Arc<Node>) -> Result<Self, Failure> {
        let (limits, mut body, mut bytes) = (&node.config.limits, request.into_body(), Vec::new());
        loop {
            if (bytes.len() as u64).saturating_add(body.size_hint().lower()) > limits.frame_size as u64 {
                let message = format!("a request may have {} bytes at most (limits.frame_size)", limits.frame_size);
                return Err(Error::new(ErrorCode::TooLarge, message).into());
            }
            let stalled = |_| Error::new(ErrorCode::Timeout, "the request's body stalled (limits.header_timeout)");
            let Some(frame) = timeout(limits.header_timeout, body.frame()).await.map_err(stalled)? else { break };
            let frame = frame.map_err(|_| Error::new(ErrorCode::BadRequest, "the request's body was cut off"))?;
            bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
        if bytes.starts_with("\u{feff}".as_bytes()) {
            bytes.drain(..3);
        }
        Ok(Self(String::from_utf8(bytes).map_err(|_| Error::new(ErrorCode::BadRequest, "the body must be UTF-8"))?))
    }
}
