//! Opens the data folder: takes its lock, sets connections up and migrates the database.

use std::{
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

/// Entry `n` takes a database from format `n` to `n + 1`. A released entry never changes.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];
/// "Seql", in the file's header.
const APPLICATION_ID: i32 = 0x5365_716c;
pub(super) const DATABASE: &str = "seqline.db";
pub(super) const LOCK: &str = "seqline.lock";
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a data folder cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The folder cannot be created or written.
    #[error("cannot write to the data folder {0}: {1}")]
    Folder(PathBuf, io::Error),
    /// Another process has the folder.
    #[error("the data folder {0} is in use by another Seqline process: stop that one, or choose another folder")]
    InUse(PathBuf),
    /// There is no database to read.
    #[error("there is no {0}: point --data at the server's folder")]
    Missing(PathBuf),
    /// A later version wrote the database.
    #[error("{0} is from a newer Seqline (format {1}, and this one reads up to {max}): upgrade Seqline", max = MIGRATIONS.len())]
    Newer(PathBuf, usize),
    /// Some other program wrote the database.
    #[error("{0} is not a Seqline database: move it away, or choose another folder")]
    Foreign(PathBuf),
    /// SQLite cannot open it.
    #[error("cannot open the database {0}: {1}")]
    Database(PathBuf, String),
}

/// Creates the folder and locks it. The system lets go of the lock when the file closes, also after `kill -9`.
pub(super) fn lock(folder: &Path) -> Result<File, OpenError> {
    let failed = |cause| OpenError::Folder(folder.to_owned(), cause);
    crate::folder::make(folder).map_err(failed)?;
    let file = File::create(folder.join(LOCK)).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(OpenError::InUse(folder.to_owned())),
        Err(TryLockError::Error(cause)) => Err(failed(cause)),
    }
}

/// A connection to a database that is already migrated.
pub(super) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    db.set_prepared_statement_cache_capacity(32);
    // macOS flushes the drive's cache only with `fullfsync`; other systems ignore it.
    db.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY")?;
    Ok(db)
}

/// The one connection that writes, to a database brought up to the current format.
pub(super) fn connect_writer(path: &Path, now_ms: u64) -> Result<Connection, OpenError> {
    let failed = |cause: rusqlite::Error| OpenError::Database(path.to_owned(), cause.to_string());
    sync_leftover_wal(path).map_err(|cause| OpenError::Database(path.to_owned(), cause.to_string()))?;
    let mut db = connect(path).map_err(failed)?;
    let format = format(&db, path)?;
    // The checkpointer takes the place of automatic checkpoints, which would run inside a commit.
    // Without `secure_delete`, a page that splits keeps copies of rows, which erasing would not reach.
    let settings = "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0; PRAGMA secure_delete = FAST;
                    PRAGMA journal_size_limit = 67108864; PRAGMA cache_size = -32768";
    db.execute_batch(settings).map_err(failed)?;
    if format < MIGRATIONS.len() {
        migrate(&mut db, format, now_ms).map_err(failed)?;
    }
    Ok(db)
}

/// A connection that takes no lock on the folder, so that it works beside a running server.
pub(super) fn connect_beside(folder: &Path) -> Result<Connection, OpenError> {
    let path = folder.join(DATABASE);
    let failed = |cause: &dyn ToString| OpenError::Database(path.clone(), cause.to_string());
    if !path.try_exists().map_err(|cause| failed(&cause))? {
        return Err(OpenError::Missing(path));
    }
    let db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(|cause| failed(&cause))?;
    db.busy_timeout(BUSY_TIMEOUT).map_err(|cause| failed(&cause))?;
    if format(&db, &path)? < MIGRATIONS.len() {
        return Err(failed(&"it has an earlier format. Start this version of the server on it once"));
    }
    Ok(db)
}

fn format(db: &Connection, path: &Path) -> Result<usize, OpenError> {
    let header = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                  FROM pragma_application_id, pragma_user_version";
    match db.query_one(header, [], |row| <(i32, usize, usize)>::try_from(row)) {
        Err(cause) => Err(OpenError::Database(path.to_owned(), cause.to_string())),
        Ok((_, format, _)) if format > MIGRATIONS.len() => Err(OpenError::Newer(path.to_owned(), format)),
        Ok((application, _, 1..)) if application != APPLICATION_ID => Err(OpenError::Foreign(path.to_owned())),
        Ok((_, format, _)) => Ok(format),
    }
}

/// A process killed inside a commit can leave it whole but unsynced. SQLite would recover it from the kernel's cache,
/// and readers would see messages that a power cut could still take back.
fn sync_leftover_wal(path: &Path) -> io::Result<()> {
    match File::options().write(true).open(path.with_extension("db-wal")) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        wal => wal?.sync_all(),
    }
}

pub(super) fn migrate(db: &mut Connection, from: usize, now_ms: u64) -> rusqlite::Result<()> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for migration in &MIGRATIONS[from..] {
        transaction.execute_batch(migration)?;
    }
    if from == 0 {
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction
            .execute("INSERT INTO progress (heads_through, dedupe_cutoff, probes) VALUES (0, ?, 0)", [now_ms])?;
    }
    transaction.pragma_update(None, "user_version", MIGRATIONS.len())?;
    transaction.commit()
}
