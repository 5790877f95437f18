//! Every setting's key, and how its text is taken. The file and the variables both go through here.

use std::path::PathBuf;

use anyhow::{Result, bail};
use seqline_server::{Access, Endpoint, Issuer};

use super::{
    ChannelRule, Settings,
    outside::{WebhookTable, cookies, fallback, headers, list, public_keys, secrets, signing_secrets},
    values::{
        address, count, count_or_all, duration, large_size, lifetime, origins, path_prefix, pause, secret, size,
        webtransport_url,
    },
};
use crate::logs;

pub(super) type Setting<T> = (&'static str, fn(&mut T, &str) -> Result<()>);

/// Lists settings as `"key" => field: parser`.
macro_rules! settings {
    ($($key:literal => $($field:ident).+: $parse:expr,)*) => {
        &[$(($key, |target, text| {
            target.$($field).+ = $parse(text)?.into();
            Ok(())
        })),*]
    };
}

pub(super) const SETTINGS: &[Setting<Settings>] = settings! {
    "listen" => listen: address,
    "path_prefix" => server.path_prefix: path_prefix,
    "data" => data: str::parse::<PathBuf>,
    "store" => store: str::parse::<seqline_store::RedisUrl>,
    "api_key" => server.api_key: secret,
    "token_secret" => server.token_secret: secret,
    "extra_api_keys" => server.extra_api_keys: secrets,
    "extra_token_secrets" => server.extra_token_secrets: secrets,
    "keep_revocations" => policy.keep_revocations: lifetime,
    "allowed_origins" => server.allowed_origins: origins,
    "keep" => policy.retention.keep: lifetime,
    "keep_last" => policy.retention.keep_last: count_or_all,
    "forget_after" => policy.forget_after: lifetime,
    "dedupe_window" => policy.dedupe_window: duration,
    "heartbeat" => server.heartbeat: duration,
    "poll_hold" => server.poll_hold: duration,
    "presence_grace" => server.presence_grace: duration,
    "sweep_interval" => server.sweep_interval: duration,
    "shutdown_timeout" => server.shutdown_timeout: duration,
    "drain" => drain: pause,
    "log_format" => log_format: log_format,
    "files.max_size" => server.files.max_size: large_size,
    "files.quota" => server.files.quota: large_size,
    "files.quota_count" => server.files.quota_count: count::<usize>,
    "files.grace" => server.files.grace: pause,
    "files.link_ttl" => server.files.link_ttl: duration,
    "files.sweep_interval" => server.files.sweep_interval: duration,
    "files.folder" => server.files.folder: str::parse::<PathBuf>,
    "files.bucket" => server.files.bucket: bucket,
    "files.prefix" => server.files.prefix: str::parse::<String>,
    "files.region" => server.files.region: str::parse::<String>,
    "files.endpoint" => server.files.endpoint: endpoint,
    "files.access_key" => server.files.access_key: secret,
    "files.secret_key" => server.files.secret_key: secret,
    "push.contact" => server.push.contact: contact,
    "push.trusted_origins" => server.push.trusted_origins: origins,
    "push.visible_for" => server.push.visible_for: duration,
    "push.ttl" => server.push.ttl: duration,
    "push.timeout" => server.push.timeout: duration,
    "push.retry_interval" => server.push.retry_interval: duration,
    "push.breaker_cooldown" => server.push.breaker_cooldown: duration,
    "push.lease" => server.push.lease: duration,
    "backend.url" => server.backend.url: endpoint,
    "backend.secret" => server.backend.secrets: signing_secrets,
    "backend.cookies" => server.backend.cookies: cookies,
    "backend.headers" => server.backend.headers: headers,
    "backend.fallback" => server.backend.fallback: fallback,
    "backend.timeout" => server.backend.patience.timeout: duration,
    "backend.deadline" => server.backend.patience.deadline: duration,
    "backend.concurrency" => server.backend.patience.concurrency: count::<usize>,
    "backend.breaker_failures" => server.backend.patience.breaker_failures: count::<u32>,
    "backend.breaker_cooldown" => server.backend.patience.breaker_cooldown: duration,
    "redis.prefix" => redis.prefix: str::parse::<String>,
    "redis.timeout" => redis.timeout: duration,
    "redis.poll_interval" => redis.poll_interval: duration,
    "redis.wait_replicas" => redis.wait_replicas: replicas,
    "redis.wait_aof" => redis.wait_aof: switch,
    "redis.allow_eviction" => redis.allow_eviction: switch,
    "ingest.stream" => ingest.stream: stream_key,
    "ingest.pattern" => ingest.topic_prefix: topic_prefix,
    "ingest.redis" => ingest_redis: str::parse::<seqline_store::RedisUrl>,
    "ingest.lease" => ingest.lease: duration,
    "tls.cert" => server.tls.cert: str::parse::<PathBuf>,
    "tls.key" => server.tls.key: str::parse::<PathBuf>,
    "tls.reload_interval" => server.tls_reload_interval: duration,
    "webtransport.listen" => server.webtransport.listen: address,
    "webtransport.url" => server.webtransport.url: webtransport_url,
    "webtransport.cert" => server.webtransport.certificate.cert: str::parse::<PathBuf>,
    "webtransport.key" => server.webtransport.certificate.key: str::parse::<PathBuf>,
    "limits.message_size" => server.limits.message_size: size,
    "limits.message_depth" => server.limits.message_depth: count::<usize>,
    "limits.frame_size" => server.limits.frame_size: size,
    "limits.batch_messages" => server.limits.batch_messages: count::<usize>,
    "limits.subscriptions" => server.limits.subscriptions: count::<usize>,
    "limits.connections" => server.limits.connections: count::<usize>,
    "limits.connections_per_user" => server.limits.connections_per_user: count::<usize>,
    "limits.sends_per_second" => server.limits.sends_per_second: count::<usize>,
    "limits.send_burst" => server.limits.send_burst: count::<usize>,
    "limits.frames_per_second" => server.limits.frames_per_second: count::<usize>,
    "limits.frame_burst" => server.limits.frame_burst: count::<usize>,
    "limits.signal_size" => server.limits.signal_size: size,
    "limits.signals_per_second" => server.limits.signals_per_second: count::<usize>,
    "limits.presence_size" => server.limits.presence_size: size,
    "limits.presence_members" => server.limits.presence_members: count::<usize>,
    "limits.document_size" => server.limits.document_size: size,
    "limits.page_messages" => server.limits.page_messages: count::<usize>,
    "limits.page_size" => server.limits.page_size: size,
    "limits.output_size" => server.limits.output_size: size,
    "limits.ring_size" => server.limits.ring_size: size,
    "limits.hello_timeout" => server.limits.hello_timeout: duration,
    "limits.header_timeout" => server.limits.header_timeout: duration,
};

pub(super) const CHANNEL_SETTINGS: &[Setting<ChannelRule>] = settings! {
    "match" => pattern: str::parse::<seqline_protocol::Pattern>,
    "keep" => keep: lifetime,
    "keep_last" => keep_last: count_or_all,
    "subscribe" => subscribe: readers,
    "publish" => publish: senders,
    "presence" => presence: switch,
};

pub(super) const ISSUER_SETTINGS: &[Setting<Issuer>] = settings! {
    "iss" => iss: str::parse::<String>,
    "aud" => audiences: list::<String>,
    "jwks_url" => jwks_url: endpoint,
    "public_key" => keys: public_keys,
    "refresh" => refresh: duration,
};

pub(super) const WEBHOOK_SETTINGS: &[Setting<WebhookTable>] = settings! {
    "url" => url: endpoint,
    "secret" => secrets: signing_secrets,
    "match" => patterns: list::<seqline_protocol::Pattern>,
    "events" => events: list::<String>,
    "name" => name: str::parse::<String>,
    "batch_size" => pace.batch_size: size,
    "timeout" => pace.timeout: duration,
    "retry_interval" => pace.retry_interval: duration,
    "give_up_after" => pace.give_up_after: duration,
    "lease" => pace.lease: duration,
};

fn endpoint(text: &str) -> Result<Endpoint> {
    text.parse().map_err(anyhow::Error::msg)
}

fn log_format(text: &str) -> Result<logs::Format> {
    clap::ValueEnum::from_str(text, false).or_else(|_| bail!("expected \"text\" or \"json\", not {text:?}"))
}

fn bucket(text: &str) -> Result<String> {
    if text.is_empty() || !text.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it)) {
        bail!("expected a bucket's name alone, such as \"attachments\"; its service is files.endpoint");
    }
    Ok(text.into())
}

fn contact(text: &str) -> Result<String> {
    if !["mailto:", "https://"].iter().any(|scheme| text.strip_prefix(scheme).is_some_and(|rest| !rest.is_empty())) {
        bail!("expected an address such as \"mailto:ops@example.com\" or \"https://example.com\", not {text:?}");
    }
    Ok(text.into())
}

fn replicas(text: &str) -> Result<u32> {
    if text == "0" { Ok(0) } else { count(text) }
}

fn switch(text: &str) -> Result<bool> {
    text.parse().or_else(|_| bail!("expected true or false, not {text:?}"))
}

fn stream_key(text: &str) -> Result<String> {
    if text.is_empty() { bail!("expected the key of a stream, such as \"seqline:ingest\"") } else { Ok(text.into()) }
}

fn topic_prefix(text: &str) -> Result<String> {
    match text.strip_suffix('*') {
        Some(prefix) if !prefix.contains('*') => Ok(prefix.into()),
        _ => bail!("expected a prefix and one * at the end, such as \"notify:*\", not {text:?}"),
    }
}

fn readers(text: &str) -> Result<Access> {
    Ok(match text {
        "granted" => Access::Granted,
        "users" => Access::Users,
        "anyone" => Access::Anyone,
        "ask" => Access::Ask,
        _ => bail!("expected \"granted\", \"users\", \"anyone\" or \"ask\", not {text:?}"),
    })
}

fn senders(text: &str) -> Result<Access> {
    match readers(text) {
        Ok(access) if access != Access::Anyone => Ok(access),
        _ => bail!("expected \"granted\", \"users\" or \"ask\" (sending always takes a user), not {text:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_setting() {
        let manual =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md")).unwrap();
        fn keys<T>(settings: &[Setting<T>]) -> Vec<&str> {
            settings.iter().map(|(key, _)| *key).collect()
        }
        for key in [keys(SETTINGS), keys(CHANNEL_SETTINGS), keys(ISSUER_SETTINGS), keys(WEBHOOK_SETTINGS)].concat() {
            assert!(manual.contains(&format!("| `{key}` |")), "docs/configuration.md lacks {key}");
        }
    }
}
