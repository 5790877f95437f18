//! Attachments. Their bytes are in a folder or in S3, and their records are rows of the store.
//!
//! Bytes that no file owns, because they are on their way in or out, have a *loose* row until that is settled. So
//! whatever a crash interrupts, a sweep can finish.

mod bucket;
mod download;
mod folder;
mod label;
mod quota;
mod record;
mod spool;
mod storage;
mod sweep;
mod upload;

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use seqline_protocol::{Channel, Error, ErrorCode};
use seqline_store::{Store, StoreError};

pub(crate) use self::{
    download::respond,
    label::{Label, RESERVED},
    record::{Record, is_id},
    storage::Storage,
    upload::{Uploaded, upload},
};
use self::{quota::Quotas, record::TABLE};
use crate::FileOptions;

const REMOVALS_AT_ONCE: usize = 8;

#[derive(Clone)]
pub(crate) struct Files {
    options: Arc<FileOptions>,
    store: Arc<dyn Store>,
    storage: Arc<Storage>,
    quotas: Arc<Quotas>,
}

impl Files {
    pub(crate) fn new(options: &FileOptions, store: Arc<dyn Store>) -> Self {
        let (storage, quotas) = (Arc::new(Storage::new(options)), Arc::new(Quotas::new(options, store.clone())));
        Self { options: Arc::new(options.clone()), store, storage, quotas }
    }

    pub(crate) async fn find(&self, channel: &Channel, id: &str) -> Result<Option<Record>, StoreError> {
        self.store.row(TABLE, channel.as_str(), id).await?.as_deref().map(Record::decode).transpose()
    }

    /// Once this has answered, the files are gone for readers. A sweep removes the bytes if that fails now.
    pub(crate) async fn delete(&self, channel: &Channel, files: Vec<(String, Record)>) -> Result<(), StoreError> {
        self.loosen(channel, &files).await?;
        self.clear_all(channel, files).await;
        Ok(())
    }

    /// The same for a whole channel, without waiting for the bytes.
    pub(crate) async fn delete_all(&self, channel: &Channel) -> Result<(), StoreError> {
        let (files, _) = record::read_all(&*self.store, channel).await?;
        self.loosen(channel, &files).await?;
        let (this, channel) = (self.clone(), channel.clone());
        tokio::spawn(async move { this.clear_all(&channel, files).await });
        Ok(())
    }

    async fn loosen(&self, channel: &Channel, files: &[(String, Record)]) -> Result<(), StoreError> {
        let edit = |files: &[(String, Record)]| {
            let changes = files.iter().flat_map(|(id, record)| [(id.clone(), None), record.loose_row(id, None)]);
            (channel.to_string(), changes.collect())
        };
        for files in files.chunks(500) {
            self.store.edit(TABLE, vec![edit(files)]).await?;
        }
        Ok(())
    }

    async fn clear_all(&self, channel: &Channel, files: Vec<(String, Record)>) {
        let clear = async |(_, record): (String, Record)| drop(self.clear(channel, &record.blob()).await);
        stream::iter(files).for_each_concurrent(REMOVALS_AT_ONCE, clear).await;
    }

    /// Removes bytes that no file owns, their share of the quota, and last of all their loose row.
    async fn clear(&self, channel: &Channel, blob: &record::Blob) -> Result<(), StoreError> {
        self.quotas.credit(blob).await?;
        self.storage.delete(&blob.name).await?;
        self.forget(channel, blob).await
    }

    async fn forget(&self, channel: &Channel, blob: &record::Blob) -> Result<(), StoreError> {
        self.store.edit(TABLE, vec![(channel.to_string(), vec![(blob.loose_key(), None)])]).await
    }
}

pub(crate) fn not_found() -> Error {
    Error::new(ErrorCode::NotFound, "this channel has no such file; it may have been deleted, or be past retention")
}
