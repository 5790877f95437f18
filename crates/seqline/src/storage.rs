//! Opens what the settings name: the store, and the Redis that ingest reads.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use seqline_store::{Clock, Ingest, RedisStore, SqliteStore, Store};

use crate::settings::Settings;

pub(crate) async fn open_store(settings: &Settings) -> Result<Arc<dyn Store>> {
    let (policy, clock) = (settings.policy(), Clock::default());
    let Some(url) = settings.store.clone() else {
        return Ok(Arc::new(SqliteStore::open(&settings.data, policy, clock)?));
    };
    Ok(Arc::new(RedisStore::open(url, settings.redis.clone(), policy, clock).await?))
}

pub(crate) async fn open_ingest(settings: &Settings, store: Arc<dyn Store>) -> Result<Option<Ingest>> {
    let (mut options, limits) = (settings.ingest.clone(), &settings.server.limits);
    if options.stream.is_none() && options.topic_prefix.is_none() {
        ensure!(settings.ingest_redis.is_none(), "ingest.redis is set, but neither ingest.stream nor ingest.pattern");
        return Ok(None);
    }
    (options.message_size, options.message_depth) = (limits.message_size, limits.message_depth);
    let url = settings.ingest_redis.as_ref().or(settings.store.as_ref());
    let url = url.context("ingest needs a Redis to read from: set ingest.redis")?;
    Ok(Some(Ingest::connect(url.clone(), &settings.redis, options, store).await.context("ingest")?))
}
