//! The API key and the token secret: given as settings, or made once and kept in the data folder.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};

use crate::settings::{Settings, values};

#[derive(Clone, Copy)]
pub(crate) enum Key {
    Api,
    TokenSecret,
}

impl Key {
    /// The setting's name, which is also the file's.
    fn name(self) -> &'static str {
        match self {
            Self::Api => "api_key",
            Self::TokenSecret => "token_secret",
        }
    }

    fn variable(self) -> String {
        format!("SEQLINE_{}", self.name().to_uppercase())
    }

    fn path(self, settings: &Settings) -> PathBuf {
        settings.data.join(self.name())
    }

    fn given(self, settings: &Settings) -> Option<String> {
        let value = match self {
            Self::Api => &settings.server.api_key,
            Self::TokenSecret => &settings.server.token_secret,
        };
        (!value.is_empty()).then(|| value.clone())
    }

    fn look_up(self, settings: &Settings) -> Result<Option<String>> {
        if let Some(key) = self.given(settings) {
            return Ok(Some(key));
        }
        let path = self.path(settings);
        let key = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => values::secret(
                text.with_context(|| format!("cannot read {}", path.display()))?.trim_start_matches('\u{feff}').trim(),
            ),
        };
        key.map(Some).with_context(|| format!("{} is unusable; delete it to have a new one made", path.display()))
    }

    pub(crate) fn find(self, settings: &Settings) -> Result<String> {
        self.look_up(settings)?.ok_or_else(|| {
            let (variable, path) = (self.variable(), self.path(settings));
            anyhow!(
                "{variable} is not set and there is no {}: set it, or point --data at the server's folder",
                path.display()
            )
        })
    }

    pub(crate) fn find_or_make(self, settings: &Settings) -> Result<String> {
        if let Some(key) = self.look_up(settings)? {
            return Ok(key);
        }
        let mut random = [0_u8; 32];
        aws_lc_rs::rand::fill(&mut random).map_err(|_| anyhow!("the system gives no random numbers"))?;
        let (key, path) = (random.map(|byte| format!("{byte:02x}")).concat(), self.path(settings));
        save(&path, &key).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(key)
    }

    /// Text that a shell expands to the key. What the server prints goes to logs, so the key itself is never in it.
    pub(crate) fn in_shell(self, settings: &Settings) -> Result<String> {
        if self.given(settings).is_some() {
            return Ok(format!("${}", self.variable()));
        }
        let path = std::path::absolute(self.path(settings))?;
        Ok(format!("$(cat '{}')", path.to_string_lossy().replace('\'', r"'\''")))
    }
}

/// Writes a file that only its owner can read, and that a crash leaves whole or absent.
fn save(path: &Path, key: &str) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create(true).truncate(true).open(&draft)?;
    writeln!(file, "{key}")?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    #[cfg(unix)]
    File::open(path.parent().unwrap_or(path))?.sync_all()?;
    Ok(())
}
