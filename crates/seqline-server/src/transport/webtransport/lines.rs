//! Frames as lines on a stream of bytes, in both directions.

use std::task::{Context, Poll};

use seqline_protocol::Error;

use crate::{
    Close, Connection, Limits, Output,
    connection::refuse,
    transport::{
        socket::{Closing, Peer, Wire, too_large},
        text::Text,
    },
};

pub(super) struct Lines {
    /// The start of a line whose end hasn't come.
    partial: Vec<u8>,
    max_size: usize,
    output: Text,
}

impl Lines {
    pub(super) fn new(limits: &Limits) -> Self {
        Self { partial: Vec::new(), max_size: limits.frame_size, output: Text::lines(limits.output_size) }
    }
}

impl Wire for Lines {
    type Message = Vec<u8>;

    fn next(&mut self, input: &mut &[u8]) -> Result<Option<Vec<u8>>, Closing> {
        let end = memchr::memchr(b'\n', input);
        self.partial.extend_from_slice(&input[..end.unwrap_or(input.len())]);
        *input = end.map_or(&[], |end| &input[end + 1..]);
        if self.partial.strip_suffix(b"\r").unwrap_or(&self.partial).len() > self.max_size {
            return Err(self.fail(too_large(self.max_size)));
        }
        Ok(end.map(|_| std::mem::take(&mut self.partial)))
    }

    fn is_full(&self) -> bool {
        self.output.room() == 0
    }

    fn unwritten(&self) -> &[u8] {
        self.output.unwritten()
    }

    fn written(&mut self, count: usize) {
        self.output.take(count);
    }

    fn fail(&mut self, error: Error) -> Closing {
        refuse(&mut self.output, error.into());
        Closing
    }

    fn close(&mut self, _: Close) {}
}

impl Peer<Lines> for Connection {
    fn wants_input(&self, wire: &Lines) -> bool {
        self.wants_input(&wire.output)
    }

    fn alive(&mut self) {
        self.alive();
    }

    fn receive(&mut self, line: Vec<u8>, wire: &mut Lines) {
        match str::from_utf8(&line).map(|text| text.trim_start_matches('\u{feff}').trim_ascii()) {
            Ok("") => self.receive_other(line.len(), None),
            Ok(json) => self.receive(json, &mut wire.output),
            Err(_) => self.receive_other(line.len(), Some("a frame must be UTF-8")),
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>, wire: &mut Lines) -> Poll<Close> {
        self.poll(cx, &mut wire.output)
    }

    fn hang_up(&mut self) {
        self.hang_up(&mut Text::lines(usize::MAX));
    }
}
