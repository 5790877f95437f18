//! Writes a dump.

use std::io::{self, Write};

use super::{
    Item,
    line::{Chain, Header, Line, VERSION},
};

/// A dump that is being written. Without [`DumpWriter::finish`], no import takes it.
pub struct DumpWriter<W> {
    output: W,
    chain: Chain,
    json: Vec<u8>,
}

impl<W: Write> DumpWriter<W> {
    /// Writes the first line.
    pub fn new(mut output: W) -> io::Result<Self> {
        serde_json::to_writer(&mut output, &Header { seqline_dump: VERSION })?;
        writeln!(output)?;
        Ok(Self { output, chain: Chain::default(), json: Vec::new() })
    }

    /// Writes an item.
    pub fn put(&mut self, item: Item) -> io::Result<()> {
        self.write(&item.into())
    }

    /// Writes the last line, and flushes.
    pub fn finish(mut self) -> io::Result<()> {
        self.write(&Line::End {})?;
        self.output.flush()
    }

    fn write(&mut self, line: &Line) -> io::Result<()> {
        self.json.clear();
        serde_json::to_writer(&mut self.json, line)?;
        let rest = &self.json[1..];
        [self.chain.start_of(rest).as_bytes(), rest, b"\n"].iter().try_for_each(|part| self.output.write_all(part))
    }
}
