//! A document in memory. Nothing here does I/O, and nothing reaches `yrs` unchecked.

use seqline_protocol::{Error, ErrorCode};
use yrs::{
    Doc, OffsetKind, Options, ReadTxn, StateVector, Transact,
    updates::{decoder::Decode, encoder::Encode},
};

use super::{
    skeleton::{Skeleton, Undo},
    update::{Update, check_state_vector},
};

pub(super) struct Replica {
    doc: Doc,
    skeleton: Skeleton,
    /// At least the size of the document as one update, and that size itself if nothing has come since it was measured.
    size: usize,
    is_measured: bool,
    /// An update failed halfway, so this must not be used again.
    pub(super) is_broken: bool,
}

pub(super) struct Applied {
    /// What was new, as an update.
    pub(super) news: Option<Vec<u8>>,
    /// If not, the rest builds on edits that are unknown here, and was left out.
    pub(super) is_whole: bool,
}

impl Replica {
    pub(super) fn new() -> Self {
        // JavaScript counts in UTF-16. Tidying formats is an edit, and the server makes none.
        let doc = Doc::with_options(Options {
            offset_kind: OffsetKind::Utf16,
            cleanup_formatting: false,
            ..Options::default()
        });
        Self { doc, skeleton: Skeleton::default(), size: 0, is_measured: true, is_broken: false }
    }

    /// Applies an update, unless it would take the document past `max_size`. Deleting always works.
    pub(super) fn apply(&mut self, bytes: &[u8], max_size: usize) -> Result<Applied, Error> {
        let mut update = Update::read(bytes).map_err(malformed)?;
        self.skeleton.strip(&mut update);
        let added = update.block_bytes();
        if added > 0 && self.size + added > max_size && self.measure() + added > max_size {
            let may_make_room = added <= max_size && !update.deletions.is_empty();
            if !may_make_room || self.size_after(bytes)? > max_size {
                return Err(too_large(max_size));
            }
        }

        let mut undo = Undo::default();
        let checked = self.skeleton.admit(&mut update, &mut undo).map_err(malformed).and_then(|is_whole| {
            let bytes = update.write();
            Ok((yrs::Update::decode_v1(&bytes).map_err(malformed)?, bytes, is_whole))
        });
        let (decoded, bytes, is_whole) = checked.inspect_err(|_| self.skeleton.undo(undo))?;

        self.is_broken = true;
        let mut transaction = self.doc.transact_mut();
        transaction.apply_update(decoded).map_err(malformed)?;
        if transaction.has_missing_updates() {
            return Err(malformed("it can't be placed"));
        }
        let is_news = update.block_bytes() > 0 || !transaction.delete_set().is_empty();
        drop(transaction);
        self.is_broken = false;
        if is_news {
            (self.size, self.is_measured) = (self.size + bytes.len(), false);
        }
        Ok(Applied { news: is_news.then_some(bytes), is_whole })
    }

    /// What somebody with this state vector lacks, as one update.
    pub(super) fn diff(&self, state_vector: &[u8]) -> Result<Vec<u8>, Error> {
        let bad = |problem: &dyn std::fmt::Display| {
            Error::new(ErrorCode::BadRequest, format!("not a state vector: {problem}"))
        };
        check_state_vector(state_vector).map_err(|problem| bad(&problem))?;
        Ok(self.doc.transact().encode_diff_v1(&StateVector::decode_v1(state_vector).map_err(|problem| bad(&problem))?))
    }

    pub(super) fn whole(&self) -> Vec<u8> {
        self.doc.transact().encode_diff_v1(&StateVector::default())
    }

    pub(super) fn state_vector(&self) -> Vec<u8> {
        self.doc.transact().state_vector().encode_v1()
    }

    /// Tries an update on a copy.
    fn size_after(&self, update: &[u8]) -> Result<usize, Error> {
        let mut copy = Self::new();
        copy.apply(&self.whole(), usize::MAX)?;
        copy.apply(update, usize::MAX)?;
        Ok(copy.measure())
    }

    fn measure(&mut self) -> usize {
        if !std::mem::replace(&mut self.is_measured, true) {
            self.size = self.whole().len();
        }
        self.size
    }
}

pub(super) fn malformed(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::BadUpdate, format!("not a usable Yjs update: {problem}"))
}

pub(crate) fn too_large(max_size: usize) -> Error {
    Error::new(ErrorCode::TooLarge, format!("a document may have {max_size} bytes at most (limits.document_size)"))
}
