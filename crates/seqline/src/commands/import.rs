//! `seqline import`: a dump on standard input, into an empty store.

use std::io::{self, BufReader, IsTerminal};

use anyhow::{Context, Result, ensure};
use seqline_store::{DumpReader, RedisStore, SqliteStore};

use crate::{progress::Progress, settings::StoreSource};

pub(crate) async fn run(source: &StoreSource) -> Result<()> {
    let settings = source.load_one()?;
    ensure!(!io::stdin().is_terminal(), "a dump comes from standard input: give it a file or a pipe");
    let mut progress = Progress::of_items("importing");
    let items = DumpReader::new(BufReader::with_capacity(256 << 10, io::stdin())).context("nothing was imported")?;
    let items = items.inspect(|item| item.iter().for_each(|item| progress.count(item)));
    let imported = match settings.store.clone() {
        Some(url) => RedisStore::import(url, settings.redis.clone(), settings.policy(), items).await,
        None => SqliteStore::import(&settings.data, items),
    };
    imported.context("nothing was imported")?;
    progress.finish("imported");
    Ok(())
}
