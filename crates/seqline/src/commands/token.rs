//! `seqline token`: mints a user's token with the server's secret.

use std::time::Duration;

use anyhow::Result;
use jsonwebtoken::{EncodingKey, Header};
use seqline_protocol::{Grants, Pattern, UserId};
use seqline_store::Clock;
use serde_json::json;

use crate::{
    keys::Key,
    settings::{Settings, Source, values},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Whom the token is for.
    user: UserId,
    /// A channel to read, or a prefix and `*`. May be repeated.
    #[arg(long, value_name = "PATTERN")]
    subscribe: Vec<Pattern>,
    /// A channel to send to, or a prefix and `*`. May be repeated.
    #[arg(long, value_name = "PATTERN")]
    publish: Vec<Pattern>,
    /// How long the token lasts.
    #[arg(long, default_value = "1h", value_parser = values::duration)]
    ttl: Duration,
    #[command(flatten)]
    source: Source,
}

pub(crate) fn run(Args { user, subscribe, publish, ttl, source }: Args) -> Result<()> {
    let secret = Key::TokenSecret.find(&Settings::load(&source)?)?;
    println!("{}", mint(&secret, &user, &Grants { subscribe, publish }, ttl)?);
    Ok(())
}

pub(super) fn mint(secret: &str, user: &UserId, grants: &Grants, ttl: Duration) -> Result<String> {
    let now_ms = Clock::default().now_ms();
    let expires = (now_ms + ttl.as_millis() as u64).div_ceil(1000);
    let claims = json!({ "sub": user, "iat": now_ms / 1000, "exp": expires, "seqline": grants });
    Ok(jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(secret.as_bytes())?)?)
}
