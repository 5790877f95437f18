//! Every setting's key, and how its text is taken. The file and the variables both go through here.

use std::path::PathBuf;

use anyhow::{Result, bail};
use seqline_server::Access;

use super::{
    ChannelRule, Settings,
    values::{address, count, count_or_all, duration, lifetime, origins, path_prefix, secret, size, webtransport_url},
};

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
    "allowed_origins" => server.allowed_origins: origins,
    "keep" => policy.retention.keep: lifetime,
    "keep_last" => policy.retention.keep_last: count_or_all,
    "forget_after" => policy.forget_after: lifetime,
    "dedupe_window" => policy.dedupe_window: duration,
    "heartbeat" => server.heartbeat: duration,
    "poll_hold" => server.poll_hold: duration,
    "sweep_interval" => server.sweep_interval: duration,
    "shutdown_timeout" => server.shutdown_timeout: duration,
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
    "limits.connections_per_user" => server.limits.connections_per_user: count::<usize>,
    "limits.sends_per_second" => server.limits.sends_per_second: count::<usize>,
    "limits.send_burst" => server.limits.send_burst: count::<usize>,
    "limits.frames_per_second" => server.limits.frames_per_second: count::<usize>,
    "limits.frame_burst" => server.limits.frame_burst: count::<usize>,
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
};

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
        _ => bail!("expected \"granted\", \"users\" or \"anyone\", not {text:?}"),
    })
}

fn senders(text: &str) -> Result<Access> {
    match readers(text) {
        Ok(access) if access != Access::Anyone => Ok(access),
        _ => bail!("expected \"granted\" or \"users\" (sending always takes a user), not {text:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_setting() {
        let manual =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md")).unwrap();
        for key in SETTINGS.iter().map(|(key, _)| key).chain(CHANNEL_SETTINGS.iter().map(|(key, _)| key)) {
            assert!(manual.contains(&format!("| `{key}` |")), "docs/configuration.md lacks {key}");
        }
    }
}
