//! Small jobs on the file system: files of one line such as keys, and folders.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result};

/// The file's text without a byte order mark or white space around it, or `None` if there is no such file.
pub(crate) fn read_line(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').trim().into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Writes a file that only its owner can read, and that a crash leaves whole or as it was.
pub(crate) fn write_line(path: &Path, line: &str) -> Result<()> {
    let write = || -> io::Result<()> {
        let (path, draft) = (std::path::absolute(path)?, path.with_added_extension("new"));
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.write(true).create(true).truncate(true).open(&draft)?;
        file.write_all(format!("{line}\n").as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, &path)?;
        sync_folder(path.parent().unwrap_or(&path))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Makes a folder that only its owner can enter, and those above it.
pub(crate) fn make_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Makes the names in a folder last through a power cut, where the system can.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}
