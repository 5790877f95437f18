//! Files' bytes in S3.

use std::{io, ops::Range, path::Path, time::Duration};

use axum::body::Body;
use object_store::{
    ClientConfigKey, GetOptions, MultipartUpload, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey},
    path::Path as Key,
};
use tokio::{fs::File, io::AsyncReadExt, sync::Semaphore};

use crate::FileOptions;

/// The least that S3 takes as a part, and so the most of a file that is in memory.
const PART_BYTES: u64 = 5 << 20;
/// More uploads wait on disk.
const PUTS_AT_ONCE: usize = 4;

pub(super) struct Bucket {
    s3: AmazonS3,
    turns: Semaphore,
}

impl Bucket {
    pub(super) fn open(name: &str, options: &FileOptions) -> io::Result<Self> {
        use AmazonS3ConfigKey::{AccessKeyId, Client, Endpoint, Region, SecretAccessKey};

        let endpoint = options.endpoint.as_ref().map(|endpoint| endpoint.to_string().trim_end_matches('/').to_owned());
        let settings = [
            (Client(ClientConfigKey::AllowHttp), endpoint.as_ref().map(|url| url.starts_with("http:").to_string())),
            // A download lasts as long as its reader takes, so only silence is bounded.
            (Client(ClientConfigKey::Timeout), Some("1d".into())),
            (Client(ClientConfigKey::ReadTimeout), Some("60s".into())),
            (Endpoint, endpoint),
            (Region, options.region.clone()),
            (AccessKeyId, options.access_key.clone()),
            (SecretAccessKey, options.secret_key.clone()),
        ];
        let given = settings.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let builder = given.fold(AmazonS3Builder::from_env(), |builder, (key, value)| builder.with_config(key, value));
        // The client waits, and retries by itself.
        let retry = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
        // Not every service has the call that deletes many objects.
        let s3 = builder.with_bucket_name(name).with_retry(retry).with_disable_bulk_delete(true).build()?;
        Ok(Self { s3, turns: Semaphore::new(PUTS_AT_ONCE) })
    }

    pub(super) async fn put(&self, source: &Path, key: &str) -> io::Result<()> {
        let _turn = self.turns.acquire().await;
        let (mut file, key) = (File::open(source).await?, Key::from(key));
        let size = file.metadata().await?.len();
        if size <= PART_BYTES {
            return Ok(self.s3.put(&key, read(&mut file, size).await?.into()).await.map(drop)?);
        }
        let mut upload = self.s3.put_multipart(&key).await?;
        let result = put_parts(&mut *upload, file, size).await;
        if result.is_err() {
            let _ = upload.abort().await;
        }
        result
    }

    pub(super) async fn get(&self, key: &str, range: Range<u64>) -> io::Result<Option<Body>> {
        match self.s3.get_opts(&key.into(), GetOptions { range: Some(range.into()), ..GetOptions::default() }).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(Body::from_stream(found?.into_stream()))),
        }
    }

    pub(super) async fn delete(&self, key: &str) -> io::Result<()> {
        match self.s3.delete(&key.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            result => Ok(result?),
        }
    }
}

async fn put_parts(upload: &mut dyn MultipartUpload, mut file: File, size: u64) -> io::Result<()> {
    for start in (0..size).step_by(PART_BYTES as usize) {
        upload.put_part(read(&mut file, PART_BYTES.min(size - start)).await?.into()).await?;
    }
    Ok(upload.complete().await.map(drop)?)
}

async fn read(file: &mut File, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count as usize];
    file.set_max_buf_size(256 << 10);
    file.read_exact(&mut bytes).await.map(|_| bytes)
}
