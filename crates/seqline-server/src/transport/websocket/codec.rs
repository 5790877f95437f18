//! WebSocket framing, with no I/O. `tungstenite` parses, from bytes that we read, into a buffer that we write.
//!
//! That keeps an idle socket's buffers at a few hundred bytes, and lets many frames leave in one write.

use std::{
    cell::Cell,
    io::{self, Read, Write},
};

use tungstenite::{
    Error, Message,
    protocol::{Role, WebSocketConfig, WebSocketContext},
};

use crate::Output;

pub(super) const TEXT: u8 = 0x1;
pub(super) const BINARY: u8 = 0x2;
pub(super) const PING: u8 = 0x9;
const CLOSE: u8 = 0x8;
/// What the parser holds while idle.
const IDLE_BUFFER: usize = 512;

thread_local! {
    /// The buffer of the last write that went through whole. The next socket finds it large enough, and in the cache.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Frames that wait to be written.
pub(super) struct Outgoing {
    bytes: Vec<u8>,
    limit: usize,
}

impl Outgoing {
    pub(super) fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), limit }
    }

    pub(super) fn unwritten(&self) -> &[u8] {
        &self.bytes
    }

    /// Forgets the first `count` bytes. With none left it gives the buffer up, since most sockets are idle.
    pub(super) fn written(&mut self, count: usize) {
        if count == self.bytes.len() {
            self.bytes.clear();
            SPARE.set(std::mem::take(&mut self.bytes));
        } else {
            self.bytes.drain(..count);
        }
    }

    pub(super) fn close(&mut self, code: u16, reason: &str) {
        self.message(CLOSE, &[&code.to_be_bytes(), reason.as_bytes()].concat());
    }

    /// Adds an unfragmented message.
    pub(super) fn message(&mut self, opcode: u8, payload: &[u8]) {
        if self.bytes.capacity() == 0 {
            self.bytes = SPARE.take();
        }
        let first = 0x80 | opcode;
        match u16::try_from(payload.len()) {
            Ok(short @ ..126) => self.bytes.extend([first, short as u8]),
            Ok(medium) => self.bytes.extend([first, 126, (medium >> 8) as u8, medium as u8]),
            Err(_) => self.bytes.extend([first, 127].into_iter().chain((payload.len() as u64).to_be_bytes())),
        }
        self.bytes.extend_from_slice(payload);
    }
}

impl Output for Outgoing {
    fn frame(&mut self, json: &str) {
        self.message(TEXT, json.as_bytes());
    }

    fn room(&self) -> usize {
        self.limit.saturating_sub(self.bytes.len())
    }
}

/// Turns bytes into messages, and answers pings and closes as the protocol demands.
pub(super) struct Parser {
    context: WebSocketContext,
    /// Bytes taken, less the fewest that the messages so far could have used. At 0 the parser holds nothing.
    surplus: usize,
    grown: bool,
}

impl Parser {
    pub(super) fn new(max_size: usize) -> Self {
        let config = WebSocketConfig::default().read_buffer_size(IDLE_BUFFER).write_buffer_size(0);
        let config = config.max_frame_size(Some(max_size)).max_message_size(Some(max_size));
        Self { context: WebSocketContext::new(Role::Server, Some(config)), surplus: 0, grown: false }
    }

    pub(super) fn max_size(&self) -> usize {
        self.context.get_config().max_message_size.unwrap_or(usize::MAX)
    }

    /// The next message, or `None` when all of `input` is taken and more is needed.
    pub(super) fn next(&mut self, input: &mut &[u8], output: &mut Outgoing) -> Result<Option<Message>, Error> {
        let available = input.len();
        let result = self.context.read(&mut Ends { input, output });
        self.surplus += available - input.len();
        match result {
            Ok(message) => {
                let header = [(0, 6), (126, 2), (1 << 16, 6)].into_iter().filter(|(from, _)| message.len() >= *from);
                self.surplus =
                    self.surplus.saturating_sub(message.len() + header.map(|(_, bytes)| bytes).sum::<usize>());
                self.grown |= message.len() > 8 * IDLE_BUFFER;
                Ok(Some(message))
            }
            Err(Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                // The library's buffer never shrinks, so one large message would cost its size for good.
                if self.grown && self.surplus == 0 {
                    *self = Self::new(self.max_size());
                }
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

/// The stream that the library believes it is using.
struct Ends<'a, 'b> {
    input: &'a mut &'b [u8],
    output: &'a mut Outgoing,
}

impl Read for Ends<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.input.is_empty() { Err(io::ErrorKind::WouldBlock.into()) } else { self.input.read(buffer) }
    }
}

impl Write for Ends<'_, '_> {
    fn write(&mut self, frames: &[u8]) -> io::Result<usize> {
        self.output.bytes.write(frames)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
