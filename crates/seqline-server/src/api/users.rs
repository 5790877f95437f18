//! Taking access back, and seeing or closing a user's connections.

use std::sync::Arc;

use axum::{Json, extract::State};
use seqline_protocol::{Channel, Error, ErrorCode, Fields, UserId};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Failure,
    extract::{Admin, Named, Text},
};
use crate::{
    auth::Revocation,
    node::Node,
    roll_call::{self, Roll},
};

#[derive(ToSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "only its schema is used")]
struct NewRevocation {
    user: UserId,
    /// Without it, the user is revoked everywhere.
    channel: Option<Channel>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Revoked {
    #[serde(flatten)]
    revocation: Revocation,
    /// Credentials from until this moment are refused, in Unix milliseconds.
    time: u64,
}

/// Revoke a user's access, everywhere or on one channel
///
/// Takes the API key.
#[utoipa::path(
    post,
    path = "/v1/revocations",
    operation_id = "revoke",
    request_body = NewRevocation,
    responses((status = 200, description = "It is stored.", body = Revoked)),
)]
pub(super) async fn revoke(
    State(node): State<Arc<Node>>,
    _: Admin,
    Text(body): Text,
) -> Result<Json<Revoked>, Failure> {
    let fields = Fields::parse(&body)?;
    // A mistyped `channel` would revoke the user everywhere.
    if let Some(name) = fields.names().find(|name| !["user", "channel"].contains(name)) {
        return Err(Error::new(
            ErrorCode::BadRequest,
            format!("a revocation has `user` and `channel`, and no `{name:.40}`"),
        )
        .into());
    }
    let revocation = Revocation { user: fields.required("user")?, channel: fields.optional("channel")? };
    let revoke = |node: Arc<Node>| async move {
        let time = node.revocations.add(&revocation).await?;
        if revocation.channel.is_none() {
            node.push.devices.remove_all(&revocation.user).await?;
        }
        Ok(Revoked { revocation, time })
    };
    Ok(Json(node.complete(revoke).await?))
}

/// List a user's connections, on all nodes
///
/// Takes the API key.
#[utoipa::path(
    get,
    path = "/v1/users/{user}/connections",
    operation_id = "listConnections",
    params(("user" = UserId, Path)),
    responses((status = 200, description = "The connections.", body = Roll)),
)]
pub(super) async fn connections(
    State(node): State<Arc<Node>>,
    _: Admin,
    Named(user): Named<UserId>,
) -> Result<Json<Roll>, Failure> {
    Ok(Json(roll_call::call(&node, user, false).await?))
}

/// Close a user's connections, on all nodes
///
/// Takes the API key. The clients come back, unless their access is revoked.
#[utoipa::path(
    delete,
    path = "/v1/users/{user}/connections",
    operation_id = "disconnect",
    params(("user" = UserId, Path)),
    responses((status = 200, description = "The connections that were closed.", body = Roll)),
)]
pub(super) async fn disconnect(
    State(node): State<Arc<Node>>,
    _: Admin,
    Named(user): Named<UserId>,
) -> Result<Json<Roll>, Failure> {
    Ok(Json(roll_call::call(&node, user, true).await?))
}
