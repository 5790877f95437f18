//! The rows about files, in a group for each channel. They are part of the store's format.

use seqline_protocol::{Channel, UserId};
use seqline_store::{Store, StoreError};
use serde::{Deserialize, Serialize};

use super::Label;

pub(super) const TABLE: &str = "files";
pub(super) const ID_BYTES: usize = 32;
const LOOSE: &str = "loose:";

/// A file, under its id.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    /// The name of its bytes in storage. It is random, so that two attempts under one key never share any.
    pub(super) blob: String,
    /// Who uploaded it, unless the backend did.
    pub(crate) user: Option<UserId>,
    #[serde(flatten)]
    pub(crate) label: Label,
    pub(crate) size: u64,
    /// The SHA-256 of its bytes, in base64url.
    pub(super) digest: String,
    /// It is kept as long as a message with this `seq` and time would be.
    pub(super) seq: u64,
    pub(super) time_ms: u64,
    /// Whether those are of a message that names it, and not of its upload.
    pub(super) is_named: bool,
}

/// A file's bytes in storage, and whose quota it counts against.
#[derive(Serialize, Deserialize)]
pub(super) struct Blob {
    #[serde(rename = "blob")]
    pub(super) name: String,
    pub(super) user: Option<UserId>,
}

/// A blob that may belong to no file, under `loose:` and its name.
#[derive(Serialize, Deserialize)]
pub(super) struct Loose {
    #[serde(flatten)]
    pub(super) blob: Blob,
    /// The file that it was or is to be.
    pub(super) id: String,
    /// When its upload ended, unless its file is deleted.
    pub(super) time_ms: Option<u64>,
}

pub(crate) fn is_id(text: &str) -> bool {
    text.len() == ID_BYTES && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(super) fn spell(id: u128) -> String {
    format!("{id:032x}")
}

impl Record {
    pub(super) fn decode(row: &str) -> Result<Self, StoreError> {
        serde_json::from_str(row).map_err(|_| StoreError("a file's record is damaged".into()))
    }

    pub(super) fn encode(&self) -> String {
        serde_json::to_string(self).expect("a record has only string keys")
    }

    pub(super) fn blob(&self) -> Blob {
        Blob { name: self.blob.clone(), user: self.user.clone() }
    }

    pub(super) fn loose_row(&self, id: &str, time_ms: Option<u64>) -> (String, Option<String>) {
        let loose = Loose { blob: self.blob(), id: id.into(), time_ms };
        (loose.blob.loose_key(), Some(serde_json::to_string(&loose).expect("a record has only string keys")))
    }
}

impl Blob {
    pub(super) fn loose_key(&self) -> String {
        [LOOSE, &self.name].concat()
    }
}

/// A channel's files by id, and its loose bytes. A row that can't be read is left as it is.
pub(super) async fn read_all(
    store: &dyn Store,
    channel: &Channel,
) -> Result<(Vec<(String, Record)>, Vec<Loose>), StoreError> {
    let (mut files, mut loose) = (Vec::new(), Vec::new());
    for (key, row) in store.rows(TABLE, channel.as_str()).await? {
        if key.starts_with(LOOSE) {
            loose.extend(serde_json::from_str::<Loose>(&row).ok());
        } else {
            files.extend(Record::decode(&row).ok().map(|record| (key, record)));
        }
    }
    Ok((files, loose))
}
