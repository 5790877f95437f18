//! The key that browsers subscribe with, and their subscriptions.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode};
use seqline_protocol::{Error, ErrorCode, UserId};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::ToSchema;

use super::{
    Failure,
    extract::{Caller, Text},
};
use crate::{
    node::{Node, unavailable},
    push::Subscription,
};

#[derive(Serialize, ToSchema)]
pub(super) struct PushKey {
    /// The `applicationServerKey`, in base64url.
    key: String,
}

#[derive(Deserialize, ToSchema)]
struct EndedSubscription {
    endpoint: String,
}

/// Get the key for Web Push
#[utoipa::path(
    get,
    path = "/v1/push/key",
    operation_id = "pushKey",
    responses((status = 200, description = "It is the same on all nodes, and never changes.", body = PushKey)),
)]
pub(super) async fn key(State(node): State<Arc<Node>>, caller: Caller) -> Result<Json<PushKey>, Failure> {
    caller.signed_in()?;
    Ok(Json(PushKey { key: node.push.vapid().await.map_err(unavailable)?.public_key().into() }))
}

/// Subscribe a browser to its user's pushes
#[utoipa::path(
    post,
    path = "/v1/push/subscriptions",
    operation_id = "subscribeToPush",
    request_body = Subscription,
    responses((status = 204, description = "It is stored.")),
)]
pub(super) async fn subscribe(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Text(body): Text,
) -> Result<StatusCode, Failure> {
    let user = user_of(caller)?;
    let subscription: Subscription = read(&body, "`endpoint`, and `keys` with `p256dh` and `auth`")?;
    subscription.check(&node.config.push).map_err(|problem| Error::new(ErrorCode::BadRequest, problem))?;
    node.push.devices.add(&user, subscription).await.map_err(unavailable)?;
    Ok(StatusCode::NO_CONTENT)
}

/// End a browser's subscription
#[utoipa::path(
    delete,
    path = "/v1/push/subscriptions",
    operation_id = "unsubscribeFromPush",
    request_body = EndedSubscription,
    responses((status = 204, description = "The user doesn't have it any more.")),
)]
pub(super) async fn unsubscribe(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Text(body): Text,
) -> Result<StatusCode, Failure> {
    let (user, EndedSubscription { endpoint }) = (user_of(caller)?, read(&body, "`endpoint`")?);
    node.push.devices.remove(&user, &endpoint).await.map_err(unavailable)?;
    Ok(StatusCode::NO_CONTENT)
}

fn user_of(caller: Caller) -> Result<UserId, Error> {
    let not_a_user = || Error::new(ErrorCode::Forbidden, "a subscription belongs to a user, so bring a user's token");
    caller.signed_in()?.user().cloned().ok_or_else(not_a_user)
}

fn read<T: DeserializeOwned>(body: &str, fields: &str) -> Result<T, Error> {
    serde_json::from_str(body)
        .map_err(|_| Error::new(ErrorCode::BadRequest, format!("expected a JSON object with {fields}")))
}
