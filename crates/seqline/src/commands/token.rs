//! `seqline token`: mints a user's token with the server's secret.

use std::time::Duration;

use anyhow::Result;
use seqline_client::{Grants, Pattern, UserId, mint_token};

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
    #[arg(long, default_value = "1h", value_parser = values::wait)]
    ttl: Duration,
    #[command(flatten)]
    source: Source,
}

pub(crate) fn run(Args { user, subscribe, publish, ttl, source }: Args) -> Result<()> {
    let secret = Key::TokenSecret.find(&Settings::load(&source)?)?;
    println!("{}", mint_token(&secret, &user, &Grants::default().subscribe(subscribe).publish(publish), ttl)?);
    Ok(())
}
