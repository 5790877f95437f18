//! Reads a dump, and refuses it at the first line that isn't as it was written.

use std::io::{BufRead, Read};

use seqline_protocol::Channel;

use super::{
    Item, TransferError,
    line::{Chain, Header, Line, START_BYTES, VERSION},
};

/// More than any setting lets a message have.
const LINE_BYTES: u64 = 256 << 20;

/// A dump's items. They end without an error only if the dump is whole.
pub struct DumpReader<R> {
    input: R,
    chain: Chain,
    text: Vec<u8>,
    number: u64,
    open: Option<(Channel, u64)>,
    is_over: bool,
}

impl<R: BufRead> DumpReader<R> {
    /// Reads the first line.
    pub fn new(input: R) -> Result<Self, TransferError> {
        let mut this = Self { input, chain: Chain::default(), text: Vec::new(), number: 0, open: None, is_over: false };
        if !this.advance()? {
            return Err(TransferError("the dump is empty".into()));
        }
        match (serde_json::from_slice(&this.text), &this.text[..]) {
            (Ok(Header { seqline_dump: VERSION }), _) => Ok(this),
            (Ok(Header { seqline_dump: newer @ VERSION.. }), _) => Err(this.refuse(&format!(
                "it is from a newer Seqline (format {newer}, and this one reads {VERSION}): upgrade Seqline"
            ))),
            (_, [0x1f, 0x8b, ..] | [0x28, 0xb5, ..] | [0xfd, b'7', ..] | [b'B', b'Z', b'h', ..]) => {
                Err(this.refuse("it is compressed: unpack it first"))
            }
            (_, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => Err(this.refuse("it is UTF-16: save it as UTF-8")),
            _ => Err(this.refuse("this is not how the output of `seqline export` begins")),
        }
    }

    /// Reads the next line that isn't blank, and answers whether there is one.
    fn advance(&mut self) -> Result<bool, TransferError> {
        loop {
            self.text.clear();
            if self.input.by_ref().take(LINE_BYTES).read_until(b'\n', &mut self.text)? == 0 {
                return Ok(false);
            }
            self.number += 1;
            if self.number == 1 && self.text.starts_with("\u{feff}".as_bytes()) {
                self.text.drain(..3);
            }
            if !self.text.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }

    fn read(&mut self) -> Result<Option<Item>, TransferError> {
        if !self.advance()? {
            return Err(self.refuse("the dump is cut off after this line"));
        }
        let (start, rest) = self.text.trim_ascii().split_at_checked(START_BYTES).unwrap_or_default();
        if start != self.chain.start_of(rest).as_bytes() {
            return Err(self.refuse(match self.text.ends_with(b"\n") {
                true => "its checksum is wrong, so it has been changed, or a line before it is missing",
                false => "the dump is cut off in this line, or the line has been changed",
            }));
        }
        // Serde's own message may quote a user's data.
        let line =
            serde_json::from_slice::<Line>(&[b"{", rest].concat()).map_err(|_| "this is no line of a dump".into());
        let item = line.and_then(|line| line.into_item(&mut self.open)).map_err(|problem| self.refuse(&problem))?;
        if item.is_none() && self.advance()? {
            return Err(self.refuse("there is more after the dump's end"));
        }
        Ok(item)
    }

    fn refuse(&self, problem: &str) -> TransferError {
        TransferError(format!("line {} of the dump: {problem}", self.number))
    }
}

impl<R: BufRead> Iterator for DumpReader<R> {
    type Item = Result<Item, TransferError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = if self.is_over { None } else { self.read().transpose() };
        self.is_over = !matches!(next, Some(Ok(_)));
        next
    }
}
