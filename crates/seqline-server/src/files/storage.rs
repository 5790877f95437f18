//! Where files' bytes are: a folder, or S3. The log hears why it fails, and clients only that it does.

use std::{
    collections::BTreeSet,
    fmt, io,
    ops::Range,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use axum::body::Body;
use seqline_store::StoreError;

use super::{bucket::Bucket, folder, record, spool::Spool};
use crate::{FileOptions, outbound::Complaints};

pub(crate) struct Storage {
    options: FileOptions,
    /// Made at the first call, since reading the system's certificates takes time and memory.
    bucket: OnceLock<io::Result<Bucket>>,
    complaints: Complaints,
}

enum Place<'a> {
    Folder(PathBuf),
    Bucket(&'a Bucket, String),
}

impl Storage {
    pub(crate) fn new(options: &FileOptions) -> Self {
        Self { options: options.clone(), bucket: OnceLock::new(), complaints: Complaints::default() }
    }

    /// Stores the file at `source` for good, and may move it to do so.
    pub(super) async fn put(&self, source: &Path, blob: &str) -> Result<(), StoreError> {
        self.try_put(source, blob).await.map_err(|cause| self.complain(cause))
    }

    /// `None` if the bytes are gone.
    pub(super) async fn get(&self, blob: &str, range: Range<u64>) -> Result<Option<Body>, StoreError> {
        let found = self.try_get(blob, range).await.map_err(|cause| self.complain(cause))?;
        if found.is_none() {
            self.complain(io::Error::other(
                "a file has a record and no bytes. Do all nodes have the same folder or bucket?",
            ));
        }
        Ok(found)
    }

    pub(super) async fn delete(&self, blob: &str) -> Result<(), StoreError> {
        self.try_delete(blob).await.map_err(|cause| self.complain(cause))
    }

    pub(super) fn complain(&self, cause: io::Error) -> StoreError {
        self.complaints.failed(format_args!("the storage of files in {self}"), &cause.to_string());
        StoreError("the storage of files has failed".into())
    }

    /// Stores, reads and removes a file. It leaves no folder that it made, which might be another user's than the server's.
    pub(crate) async fn probe(&self) -> io::Result<()> {
        let blob = record::spell(fastrand::u128(..));
        let used = [self.options.incoming(), self.folder().join(&blob[..2])];
        let made: BTreeSet<_> = used.iter().flat_map(|path| path.ancestors()).filter(|path| !path.exists()).collect();
        let result = self.round_trip(blob).await;
        made.into_iter().rev().for_each(|folder| drop(std::fs::remove_dir(folder)));
        result
    }

    async fn round_trip(&self, blob: String) -> io::Result<()> {
        let mut spool = Spool::create(&self.options.incoming(), &blob).await?;
        spool.write(b"probe").await?;
        self.try_put(spool.finish().await?, &blob).await?;
        let found = self.try_get(&blob, 0..5).await;
        self.try_delete(&blob).await?;
        found?.map(drop).ok_or_else(|| io::Error::other("a file that was just stored can't be found"))
    }

    async fn try_put(&self, source: &Path, blob: &str) -> io::Result<()> {
        match self.place(blob)? {
            Place::Folder(path) => folder::put(source.into(), path).await,
            Place::Bucket(bucket, key) => bucket.put(source, &key).await,
        }
    }

    async fn try_get(&self, blob: &str, range: Range<u64>) -> io::Result<Option<Body>> {
        match self.place(blob)? {
            Place::Folder(path) => folder::get(path, range).await,
            Place::Bucket(bucket, key) => bucket.get(&key, range).await,
        }
    }

    async fn try_delete(&self, blob: &str) -> io::Result<()> {
        match self.place(blob)? {
            Place::Folder(path) => folder::delete(path).await,
            Place::Bucket(bucket, key) => bucket.delete(&key).await,
        }
    }

    /// The layout is the same in both, so that a plain copy moves files from one to the other.
    fn place(&self, blob: &str) -> io::Result<Place<'_>> {
        if !record::is_id(blob) {
            return Err(io::Error::other("a file's record is damaged"));
        }
        let (options, name) = (&self.options, format!("{}/{blob}", &blob[..2]));
        let Some(bucket) = &options.bucket else { return Ok(Place::Folder(self.folder().join(name))) };
        match self.bucket.get_or_init(|| Bucket::open(bucket, options)) {
            Ok(bucket) => Ok(Place::Bucket(bucket, format!("{}/{name}", options.prefix))),
            Err(cause) => Err(io::Error::other(cause.to_string())),
        }
    }

    fn folder(&self) -> &Path {
        self.options.folder.as_ref().unwrap_or(&self.options.home)
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.options.bucket {
            Some(bucket) => write!(f, "the bucket {bucket}"),
            None => self.folder().display().fmt(f),
        }
    }
}
