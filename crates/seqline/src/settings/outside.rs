//! The settings for the backend, issuers and webhooks: their values, and what they need of each other.

use std::{fmt::Display, str::FromStr, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use axum::http::HeaderName;
use seqline_protocol::Pattern;
use seqline_server::{Access, Config, Endpoint, Issuer, Pace, PublicKey, SigningSecret, Webhook};

use super::values::duration;

/// One `[[webhooks]]` table, as far as it has been read.
#[derive(Default)]
pub(super) struct WebhookTable {
    pub(super) url: Option<Endpoint>,
    pub(super) secrets: Vec<SigningSecret>,
    pub(super) patterns: Vec<Pattern>,
    pub(super) events: Option<Vec<String>>,
    pub(super) name: Option<String>,
    pub(super) pace: Pace,
}

impl WebhookTable {
    pub(super) fn finish(self) -> Result<Webhook> {
        let url = self.url.context("this webhook needs a `url`")?;
        ensure!(!self.secrets.is_empty(), "this webhook needs a `secret`; {MAKE_SECRET}");
        ensure!(!self.patterns.is_empty(), "this webhook needs a `match`, such as \"room:*\" or \"*\"");
        let mut webhook = Webhook::new(url, self.secrets, self.patterns);
        (webhook.name, webhook.pace) = (self.name.unwrap_or(webhook.name), self.pace);
        if let Some(events) = self.events {
            let is_known = |event: &String| ["messages", "presence"].contains(&event.as_str());
            ensure!(
                !events.is_empty() && events.iter().all(is_known),
                "this webhook's `events` may be \"messages\", \"presence\" or both"
            );
            [webhook.messages, webhook.presence] =
                ["messages", "presence"].map(|name| events.iter().any(|event| event == name));
        }
        Ok(webhook)
    }
}

const MAKE_SECRET: &str = "`echo whsec_$(openssl rand -base64 32)` makes one";

pub(super) fn finish_issuer(issuer: Issuer) -> Result<Issuer> {
    ensure!(!issuer.iss.is_empty(), "this issuer needs an `iss`, exactly as its tokens have it");
    ensure!(
        !issuer.audiences.is_empty(),
        "this issuer needs an `aud`, or its tokens for other services would count here"
    );
    ensure!(issuer.jwks_url.is_some() || !issuer.keys.is_empty(), "this issuer needs a `jwks_url` or a `public_key`");
    Ok(issuer)
}

/// Refuses settings that would start a server that lets nobody in, or loses track of a webhook.
pub(super) fn check(config: &Config) -> Result<()> {
    let backend = &config.backend;
    let asks = config.rules.iter().any(|rule| [rule.subscribe, rule.publish].contains(&Access::Ask));
    ensure!(backend.url.is_some() || !asks, "a [[channels]] rule says \"ask\", so set backend.url");
    ensure!(backend.url.is_some() || !backend.signs_in(), "backend.cookies and backend.headers need backend.url");
    ensure!(backend.url.is_none() || !backend.secrets.is_empty(), "backend.url needs backend.secret; {MAKE_SECRET}");
    ensure!(
        !backend.signs_in() || config.allowed_origins.as_ref().is_some_and(|origins| !origins.is_empty()),
        "cookies count only from allowed_origins, so list your site's origin there, such as \"https://example.com\""
    );
    let files = &config.files;
    ensure!(files.bucket.is_none() || files.folder.is_none(), "set files.bucket or files.folder, not both");
    ensure!(files.bucket.is_some() || files.endpoint.is_none(), "files.endpoint needs files.bucket");
    ensure!(
        files.access_key.is_some() == files.secret_key.is_some(),
        "give both files.access_key and files.secret_key, or neither"
    );
    if let Some(name) = repeated(config.webhooks.iter().map(|webhook| &webhook.name)) {
        return Err(anyhow!("two webhooks are called {name:?}: give each a `name` of its own"));
    }
    repeated(config.issuers.iter().map(|issuer| &issuer.iss))
        .map_or(Ok(()), |iss| Err(anyhow!("two issuers have the `iss` {iss:?}")))
}

fn repeated<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen = std::collections::HashSet::new();
    names.find(|name| !seen.insert(*name))
}

/// Values with commas between them. An error here repeats none, unless the value's own error does.
pub(super) fn list<T: FromStr<Err: Display>>(text: &str) -> Result<Vec<T>> {
    let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
    items.map(|item| item.parse().map_err(|error| anyhow!("{error}"))).collect()
}

pub(super) fn secrets(text: &str) -> Result<Vec<String>> {
    list(text)
}

pub(super) fn signing_secrets(text: &str) -> Result<Vec<SigningSecret>> {
    list(text)
}

pub(super) fn cookies(text: &str) -> Result<Vec<String>> {
    let names: Vec<String> = list(text)?;
    let is_name = |name: &String| name.bytes().all(|byte| byte.is_ascii_graphic() && !b"=;".contains(&byte));
    ensure!(names.iter().all(is_name), "expected the names of cookies, such as \"PHPSESSID\", without their values");
    Ok(names)
}

pub(super) fn headers(text: &str) -> Result<Vec<HeaderName>> {
    let names: Vec<HeaderName> =
        list(text).map_err(|_| anyhow!("expected the names of headers, without their values"))?;
    let own = ["accept", "connection", "cookie", "host", "te", "transfer-encoding", "upgrade"];
    for name in names.iter().map(HeaderName::as_str) {
        let is_own = own.contains(&name) || name.starts_with("content-") || name.starts_with("webhook-");
        ensure!(!is_own, "`{name}` can't be forwarded, since the call has its own; name cookies in backend.cookies");
    }
    Ok(names)
}

pub(super) fn fallback(text: &str) -> Result<Duration> {
    if text == "refuse" {
        return Ok(Duration::ZERO);
    }
    duration(text).map_err(|_| anyhow!("expected \"refuse\", or a time such as \"10m\", not {text:?}"))
}

/// Keys in PEM, one after the other.
pub(super) fn public_keys(text: &str) -> Result<Vec<PublicKey>> {
    let starts: Vec<_> = text.match_indices("-----BEGIN").map(|(at, _)| at).collect();
    ensure!(
        !starts.is_empty(),
        "expected the key itself, in PEM and between three quotes: \"\"\"-----BEGIN PUBLIC KEY…\"\"\""
    );
    let ends = starts[1..].iter().copied().chain([text.len()]);
    let unindented = |pem: &str| pem.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let read = |(start, end)| PublicKey::from_pem(&unindented(&text[start..end])).map_err(anyhow::Error::msg);
    starts.iter().copied().zip(ends).map(read).collect()
}
