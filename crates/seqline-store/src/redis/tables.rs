//! Rows: a hash for each group, and in each partition a set of a table's groups.

use futures_util::{StreamExt, TryStreamExt, stream};
use redis::cmd;

use super::{Shared, append::confirm, deployment::Line, keys::Partition, scripts::EDIT};
use crate::{Edit, Rows, StoreError};

const CALLS_AT_ONCE: usize = 64;

pub(super) async fn rows(shared: &Shared, table: &str, group: &str) -> Result<Rows, StoreError> {
    let partition = shared.keys.partition_of(group);
    shared.deployment.call(partition.slot, Line::Reads, cmd("HGETALL").arg(partition.rows(table, group))).await
}

pub(super) async fn groups(shared: &Shared, table: &str) -> Result<Vec<String>, StoreError> {
    let calls: Vec<_> = shared.keys.partitions().iter().map(|partition| groups_in(shared, table, partition)).collect();
    stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).try_concat().await
}

pub(super) async fn edit(shared: &Shared, table: &str, edits: Vec<Edit>) -> Result<(), StoreError> {
    let calls: Vec<_> = edits.into_iter().map(|edit| edit_group(shared, table, edit)).collect();
    stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).try_collect().await
}

async fn groups_in(shared: &Shared, table: &str, partition: &Partition) -> Result<Vec<String>, StoreError> {
    shared.deployment.call(partition.slot, Line::Reads, cmd("SMEMBERS").arg(partition.groups(table))).await
}

async fn edit_group(shared: &Shared, table: &str, (group, changes): Edit) -> Result<(), StoreError> {
    let (partition, mut call) = (shared.keys.partition_of(&group), EDIT.call(2));
    call.arg(partition.rows(table, &group)).arg(partition.groups(table)).arg(&group);
    for (key, value) in changes {
        call.arg(key).arg(value.map(|value| format!("={value}")).unwrap_or_default());
    }
    let ((), primary) = shared.deployment.call_and_tell(partition.slot, Line::Writes, &call).await?;
    confirm(shared, &primary).await
}
