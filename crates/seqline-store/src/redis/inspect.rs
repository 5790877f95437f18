//! What is checked at start, so that a server that would lose messages is refused or warned of before it does.

use redis::{AsyncConnectionConfig, cmd};

use super::{
    RedisError, RedisOptions, Shared,
    deployment::{Dialer, Line, Primary, Slot},
    format::{IMPORTING, VERSION},
};
use crate::StoreError;

/// What the `format` key says is there.
#[derive(PartialEq, Eq)]
pub(super) enum Contents {
    Nothing,
    Store,
    PartOfAnImport,
}

pub(super) async fn inspect(shared: &Shared) -> Result<Contents, RedisError> {
    for primary in shared.deployment.primaries() {
        let verdict = server(&shared.deployment.dialer, &primary, &shared.options).await;
        verdict.map_err(|cause| RedisError(format!("cannot use Redis at {cause}")))?;
    }
    let verdict = async { access(shared).await.and(format(shared).await) };
    verdict.await.map_err(|cause| refusal(shared, &cause))
}

/// Refuses a server that is older than `least`, which `what` needs.
pub(super) async fn version(dialer: &Dialer, primary: &Primary, least: [u32; 2], what: &str) -> Result<(), RedisError> {
    let (address, [major, minor]) = (&primary.address, least);
    let version = dialer.hello(address, &primary.reads).await?.version;
    if version.split('.').map(|part| part.parse().unwrap_or(0)).lt(least) {
        return Err(RedisError(format!(
            "{address}: its version is {version}, and {what} needs {major}.{minor} or later"
        )));
    }
    Ok(())
}

async fn server(dialer: &Dialer, primary: &Primary, options: &RedisOptions) -> Result<(), RedisError> {
    let address = &primary.address;
    version(dialer, primary, [7, 0], "Seqline").await?;
    if options.wait_aof {
        version(dialer, primary, [7, 2], "redis.wait_aof").await?;
    }
    // Hosted services often forbid CONFIG, and seldom INFO.
    let info: String = match dialer.ask(address, &primary.reads, cmd("INFO").arg("memory").arg("persistence")).await {
        Ok(info) => info,
        Err(_) if options.allow_eviction => return Ok(()),
        Err(cause) => return Err(RedisError(format!("{cause}. Allow INFO, which shows whether it evicts keys"))),
    };
    let field = |name: &str| info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    if let Some(policy) = field("maxmemory_policy").filter(|policy| *policy != "noeviction" && !options.allow_eviction)
    {
        return Err(RedisError(format!(
            "{address}: its maxmemory-policy is {policy}, so it would drop messages or their ids when memory is full. \
             Set that to noeviction, or set redis.allow_eviction"
        )));
    }
    match field("aof_enabled") {
        Some("0") if options.wait_aof => {
            return Err(RedisError(format!(
                "{address}: redis.wait_aof is set, but its appendonly is off. Turn that on"
            )));
        }
        Some("0") => tracing::warn!(
            "Redis at {address} has appendonly off, so a restart of it loses every message since its last snapshot"
        ),
        _ => {}
    }
    Ok(())
}

async fn format(Shared { deployment, keys, .. }: &Shared) -> Result<Contents, String> {
    let key = keys.global("format");
    let found: Option<String> =
        deployment.call(Slot::of(&key), Line::Reads, cmd("GET").arg(&key)).await.map_err(|it| it.0)?;
    match found.as_deref().map(|found| found.parse::<u32>().map_err(|_| found)) {
        None => Ok(Contents::Nothing),
        Some(Ok(VERSION)) => Ok(Contents::Store),
        Some(Err(IMPORTING)) => Ok(Contents::PartOfAnImport),
        Some(Ok(newer)) if newer > VERSION => Err(format!(
            "its data is from a newer Seqline (format {newer}, and this one reads {VERSION}): upgrade Seqline"
        )),
        Some(_) => Err(format!("{key} is not Seqline's: choose another redis.prefix")),
    }
}

/// As [`inspect`], for those who need the store whole.
pub(super) async fn admit(shared: &Shared) -> Result<Contents, RedisError> {
    match inspect(shared).await? {
        Contents::PartOfAnImport => {
            Err(refusal(shared, "an import into it is running or was cut off. Let it end, or run it again"))
        }
        contents => Ok(contents),
    }
}

pub(super) fn refusal(shared: &Shared, cause: &str) -> RedisError {
    RedisError(format!("cannot use Redis at {}: {cause}", shared.deployment.dialer.url))
}

/// An ACL user has no pub/sub channels unless given some. Subscribing is never awaited later, so it is tried here.
async fn access(Shared { deployment, keys, .. }: &Shared) -> Result<(), String> {
    let topic = keys.global("probe");
    let Some(primary) = deployment.primary(Slot::of(&topic)) else { return Ok(()) };
    let (dialer, address) = (&deployment.dialer, &primary.address);
    let connection = dialer.dial(address, AsyncConnectionConfig::new()).await.map_err(|cause| cause.0)?;
    match dialer.ask::<()>(address, &connection, cmd("SSUBSCRIBE").arg(&topic)).await {
        Err(cause) if cause.0.to_lowercase().contains("noperm") => {
            Err(format!("the user may not subscribe. Its ACL needs +@pubsub and &{}*", keys.global("")))
        }
        _ => Ok(()),
    }
}

/// Sets the format's version, unless there is one.
pub(super) async fn stamp(Shared { deployment, keys, .. }: &Shared) -> Result<(), StoreError> {
    let key = keys.global("format");
    deployment.call(Slot::of(&key), Line::Writes, cmd("SETNX").arg(&key).arg(VERSION)).await
}
