//! Reads the outline of a Yjs update (format 1) before `yrs` sees it, since that recurses and allocates as it is told.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
};

use super::{
    json,
    lib0::{Malformed, Reader, put_number},
};

/// A client, and a clock of that client's.
pub(super) type Id = (u64, u32);

const GARBAGE: u8 = 0;
const SKIP: u8 = 10;
const HAS_LEFT: u8 = 0x80;
const HAS_RIGHT: u8 = 0x40;
const HAS_KEY: u8 = 0x20;

pub(super) struct Update {
    bytes: Vec<u8>,
    pub(super) sections: BTreeMap<u64, Vec<Block>>,
    /// The clocks that are deleted: sorted, and none touching another.
    pub(super) deletions: BTreeMap<u64, Vec<Range<u32>>>,
}

pub(super) struct Block {
    pub(super) clocks: Range<u32>,
    bytes: Range<usize>,
    pub(super) anchor: Anchor,
}

/// How a block says where it belongs.
#[derive(Clone, Copy)]
pub(super) enum Anchor {
    /// Nowhere: it was deleted along with its parent.
    Garbage,
    /// It stands for blocks that the update lacks.
    Skip,
    /// Beside one or two others.
    Between(Option<Id>, Option<Id>),
    /// First in a parent, or in a root type if there is none. The number tells that list, or key, from all others.
    In(Option<Id>, u64),
}

impl Update {
    pub(super) fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        let (mut reader, mut sections, mut deletions) = (Reader(bytes), BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        let mut respelt = bytes.to_vec();
        for _ in 0..reader.count()? {
            let (count, client, mut clock, mut blocks) =
                (reader.count()?, reader.number()?, reader.count()?, Vec::new());
            for _ in 0..count {
                let start = bytes.len() - reader.0.len();
                let (anchor, (length, json_bytes)) = block(&mut reader)?;
                let end = bytes.len() - reader.0.len();
                json::respell(&mut respelt[end - json_bytes..end]);
                let clocks = clocks(clock, length)?;
                clock = clocks.end;
                blocks.push(Block { clocks, bytes: start..end, anchor });
            }
            if sections.insert(client, blocks).is_some() {
                return Err("it names a client twice");
            }
        }
        for _ in 0..reader.count()? {
            let ranges = deletions.entry(reader.number()?).or_default();
            for _ in 0..reader.count()? {
                ranges.push(clocks(reader.count()?, reader.count()?)?);
            }
        }
        deletions.values_mut().for_each(merge);
        reader.0.is_empty().then_some(Self { bytes: respelt, sections, deletions }).ok_or("it goes on past its end")
    }

    /// The bytes of the blocks that are left.
    pub(super) fn block_bytes(&self) -> usize {
        self.sections.values().flatten().map(|block| block.bytes.len()).sum()
    }

    /// The update as it is now. Each section's blocks must still be consecutive.
    pub(super) fn write(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.bytes.len());
        let sections: Vec<_> = self
            .sections
            .iter()
            .rev()
            .filter_map(|(client, all)| Some((client, all, all.first()?, all.last()?)))
            .collect();
        put_number(&mut out, sections.len() as u64);
        for (client, all, first, last) in sections {
            [all.len() as u64, *client, first.clocks.start.into()].into_iter().for_each(|it| put_number(&mut out, it));
            out.extend_from_slice(&self.bytes[first.bytes.start..last.bytes.end]);
        }
        let deletions: Vec<_> = self.deletions.iter().rev().filter(|(_, ranges)| !ranges.is_empty()).collect();
        put_number(&mut out, deletions.len() as u64);
        for (client, ranges) in deletions {
            let spans = ranges.iter().flat_map(|range| [range.start.into(), range.len() as u64]);
            [*client, ranges.len() as u64].into_iter().chain(spans).for_each(|it| put_number(&mut out, it));
        }
        out
    }
}

/// Checks that bytes are a state vector: a count, and that many clients and clocks.
pub(super) fn check_state_vector(bytes: &[u8]) -> Result<(), Malformed> {
    let mut reader = Reader(bytes);
    (0..reader.count()?).try_for_each(|_| id(&mut reader).map(drop))
}

fn clocks(start: u32, length: u32) -> Result<Range<u32>, Malformed> {
    let end = start.checked_add(length).filter(|end| *end > start && *end < 1 << 31);
    Ok(start..end.ok_or("it has a block that is empty or too long")?)
}

fn merge(ranges: &mut Vec<Range<u32>>) {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        kept.end = if touches { kept.end.max(next.end) } else { kept.end };
        touches
    });
}

fn id(reader: &mut Reader<'_>) -> Result<Id, Malformed> {
    Ok((reader.number()?, reader.count()?))
}

/// A block's anchor, and what [`content`] says.
fn block(reader: &mut Reader<'_>) -> Result<(Anchor, (u32, usize)), Malformed> {
    let info = reader.byte()?;
    let anchor = match info {
        GARBAGE => return Ok((Anchor::Garbage, (reader.count()?, 0))),
        SKIP => return Ok((Anchor::Skip, (reader.count()?, 0))),
        _ if info & (HAS_LEFT | HAS_RIGHT) != 0 => {
            let mut side = |flag: u8| (info & flag != 0).then(|| id(reader)).transpose();
            Anchor::Between(side(HAS_LEFT)?, side(HAS_RIGHT)?)
        }
        _ => {
            let (root, parent) =
                if reader.count()? == 1 { (Some(reader.text()?), None) } else { (None, Some(id(reader)?)) };
            let mut hasher = DefaultHasher::new();
            (root, parent, (info & HAS_KEY != 0).then(|| reader.text()).transpose()?).hash(&mut hasher);
            Anchor::In(parent, hasher.finish())
        }
    };
    Ok((anchor, content(reader, info & 0x1f)?))
}

/// Passes over an item's content, and says how many clocks it takes, and how many bytes of JSON it ends with.
fn content(reader: &mut Reader<'_>, kind: u8) -> Result<(u32, usize), Malformed> {
    match kind {
        1 => return Ok((reader.count()?, 0)),
        4 => return Ok((reader.text()?.encode_utf16().count() as u32, 0)),
        8 => {
            let count = reader.count()?;
            return (0..count).try_for_each(|_| reader.value(0)).map(|()| (count, 0));
        }
        3 => reader.bytes().map(drop),
        // An embed, and a format's key and value. `yrs` reads their JSON with a limit on depth.
        5 => return Ok((1, reader.text()?.len())),
        6 => return Ok((1, reader.text().and_then(|_| reader.text())?.len())),
        7 => match reader.byte()? {
            0..=2 | 4 | 6 => Ok(()),
            3 => reader.text().map(drop),
            _ => Err("it has a shared type that is not supported"),
        },
        9 => reader.text().and_then(|_| reader.value(0)),
        _ => Err("it has content of a kind that is not supported"),
    }
    .map(|()| (1, 0))
}
