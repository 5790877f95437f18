//! Applies channels' retention to their files, and settles the bytes that a crash has left loose.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use seqline_protocol::{After, Channel, Message};
use seqline_store::{Hold, Query, Start, StoreError, Swap};
use tokio::time::{Instant, sleep};

use super::{
    Files,
    record::{self, ID_BYTES, Loose, Record, TABLE},
    spool,
    upload::STORING,
};

/// How many of the kept messages are searched for the ids of files that are due.
const MESSAGES_SEARCHED: usize = 1000;
/// With very many files, sweeping may take one part in this many of the time.
const REST_FACTOR: u32 = 10;

impl Files {
    /// Sweeps for as long as it is polled, whenever no other node does.
    pub(crate) async fn sweep(&self) {
        spool::clear_leftovers(&self.options.incoming());
        let (interval, mut took) = (self.options.sweep_interval, Duration::ZERO);
        loop {
            sleep(interval.max(took * REST_FACTOR)).await;
            let began = Instant::now();
            if let Err(error) = self.sweep_once().await {
                tracing::debug!("a sweep of the files failed: {error}");
            }
            took = began.elapsed();
        }
    }

    async fn sweep_once(&self) -> Result<(), StoreError> {
        if self.store.claim("files", 2 * self.options.sweep_interval).await? == Hold::Denied {
            return Ok(());
        }
        let mut result = Ok(());
        for channel in self.store.groups(TABLE).await?.iter().flat_map(|group| group.parse::<Channel>()) {
            result = result.and(self.sweep_channel(&channel).await);
        }
        result
    }

    async fn sweep_channel(&self, channel: &Channel) -> Result<(), StoreError> {
        let (retention, now_ms) = (self.store.policy().retention(channel), self.store.clock().now_ms());
        let (mut files, loose) = record::read_all(&*self.store, channel).await?;
        let bounds = self.store.bounds(vec![channel.clone()]).await?[0];
        let (last_due, time_cutoff) = (retention.seq_cutoff(bounds.head.seq()), retention.time_cutoff(now_ms));
        let is_due = |seq: u64, time: u64| seq <= last_due || time < time_cutoff;

        files.retain(|(_, record)| is_due(record.seq, record.time_ms));
        let named = self.search(channel, &files, |message| !is_due(message.seq, message.time)).await?;
        for (id, record) in files.extract_if(.., |(id, _)| named.contains_key(id)).collect::<Vec<_>>() {
            let ((seq, time_ms), old) = (named[&id], Some(record.encode()));
            let swap = Swap { key: id, old, new: Some(Record { seq, time_ms, is_named: true, ..record }.encode()) };
            self.store.swap(TABLE, channel.as_str(), swap).await?;
        }
        // On a busy channel, other messages may overtake the one that is to name a file.
        let graced_ms = now_ms.saturating_sub(self.options.grace.as_millis() as u64);
        files.retain(|(_, record)| record.is_named || record.time_ms < time_cutoff.max(graced_ms));
        self.delete(channel, files).await?;

        let abandoned = time_cutoff.max(now_ms.saturating_sub(2 * STORING.as_millis() as u64));
        for Loose { blob, id, .. } in
            loose.into_iter().filter(|loose| loose.time_ms.is_none_or(|time_ms| time_ms < abandoned))
        {
            match self.find(channel, &id).await? {
                Some(record) if record.blob == blob.name => self.forget(channel, &blob).await?,
                _ => self.clear(channel, &blob).await?,
            }
        }
        Ok(())
    }

    /// For each of the files that a kept message names, the `seq` and time of the newest that was found.
    async fn search(
        &self,
        channel: &Channel,
        files: &[(String, Record)],
        is_kept: impl Fn(&Message) -> bool,
    ) -> Result<HashMap<String, (u64, u64)>, StoreError> {
        let ids: HashSet<_> = files.iter().map(|(id, _)| id.as_bytes()).collect();
        let (mut named, mut after, mut searched) = (HashMap::new(), After::Oldest, 0);
        while !ids.is_empty() && searched < MESSAGES_SEARCHED {
            let query = Query { start: Start::After(after), max_messages: 200, max_bytes: 1 << 20 };
            // Trimming has overtaken the search.
            let Ok(slice) = self.store.read(channel.clone(), query).await? else {
                after = After::Oldest;
                continue;
            };
            for message in slice.messages.iter().filter(|message| is_kept(message)) {
                let runs = message.data.as_str().as_bytes().split(|byte| !byte.is_ascii_hexdigit());
                for id in runs.flat_map(|run| run.windows(ID_BYTES)).filter(|id| ids.contains(id)) {
                    named.insert(String::from_utf8_lossy(id).into(), (message.seq, message.time));
                }
                searched += 1;
            }
            if slice.end() == slice.bounds.head {
                break;
            }
            after = slice.end().into();
        }
        Ok(named)
    }
}
