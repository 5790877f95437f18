//! What only the Redis store has: its faults, its topologies, its checks at start, and ingest.

mod faults;
mod ingest;
mod starting;
mod topologies;

use std::time::Duration;

use seqline_store::{Clock, RedisError, RedisOptions, RedisStore};
use seqline_testkit::{PATIENCE, Redis};

use crate::fixture::policy;

/// No call times out by accident on a busy machine.
pub(crate) fn patient() -> RedisOptions {
    options(|options| options.timeout = PATIENCE)
}

fn options(change: impl FnOnce(&mut RedisOptions)) -> RedisOptions {
    let mut options = RedisOptions::default();
    options.timeout = Duration::from_secs(10);
    change(&mut options);
    options
}

async fn open(url: &str, options: RedisOptions) -> Result<RedisStore, RedisError> {
    RedisStore::open(url.parse()?, options, policy(), Clock::default()).await
}

/// The one key that matches.
async fn key(redis: &Redis, pattern: &str) -> String {
    let [key]: [String; 1] = redis.call::<Vec<_>>(&["KEYS", pattern]).await.try_into().unwrap();
    key
}

async fn replica_of(primary: &Redis) -> Redis {
    let replica = Redis::start(&format!("replicaof 127.0.0.1 {}", primary.port)).await;
    let follows = async || replica.call::<String>(&["INFO", "replication"]).await.contains("master_link_status:up");
    seqline_testkit::eventually("the replica follows", follows).await;
    replica
}
