//! Files' bytes in a folder.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
};

use axum::body::Body;
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

const CHUNK_BYTES: usize = 64 << 10;

/// Moves the file in, and syncs it and its name.
pub(super) async fn put(source: PathBuf, target: PathBuf) -> io::Result<()> {
    blocking(move || {
        let shelf = parent(&target);
        make(shelf)?;
        // No record names the target yet, so a copy needn't appear all at once.
        fs::rename(&source, &target).or_else(|_| fs::copy(&source, &target).map(drop))?;
        File::options().write(true).open(&target)?.sync_all()?;
        // Another upload may have made the shelf, and not yet synced it.
        sync(shelf).and_then(|()| sync(parent(shelf)))
    })
    .await
}

pub(super) async fn get(path: PathBuf, range: Range<u64>) -> io::Result<Option<Body>> {
    let open = move || File::open(path).and_then(|mut file| file.seek(SeekFrom::Start(range.start)).map(|_| file));
    let file = unless_missing(blocking(open).await)?.map(tokio::fs::File::from);
    let stream = |file: tokio::fs::File| ReaderStream::with_capacity(file.take(range.end - range.start), CHUNK_BYTES);
    Ok(file.map(stream).map(Body::from_stream))
}

pub(super) async fn delete(path: PathBuf) -> io::Result<()> {
    unless_missing(tokio::fs::remove_file(path).await).map(drop)
}

/// Makes a folder and those above it, for good.
pub(super) fn make(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    make(parent(folder))?;
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    sync(parent(folder))
}

pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Only Unix can sync a folder.
fn sync(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}
