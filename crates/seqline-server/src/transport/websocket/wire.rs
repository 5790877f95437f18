//! WebSocket as the wire of a socket: its codec, and the close codes that end it.

use seqline_protocol::Error;
use tungstenite::Message;

use super::codec::{Outgoing, Parser};
use crate::{
    Close, Output,
    connection::refuse,
    transport::socket::{Closing, Wire, too_large},
};

pub(super) struct WebSocket {
    parser: Parser,
    pub(super) output: Outgoing,
}

impl WebSocket {
    pub(super) fn new(frame_size: usize, output_size: usize) -> Self {
        Self { parser: Parser::new(frame_size), output: Outgoing::new(output_size) }
    }

    /// Ends the connection over what the parser found.
    fn reject(&mut self, error: tungstenite::Error) -> Closing {
        match error {
            // The client closed, and the parser has answered.
            tungstenite::Error::ConnectionClosed => {}
            tungstenite::Error::Capacity(_) => return self.fail(too_large(self.parser.max_size())),
            tungstenite::Error::Utf8(_) => self.output.close(1007, "text that is not UTF-8"),
            _ => self.output.close(1002, "not the WebSocket protocol"),
        }
        Closing
    }
}

impl Wire for WebSocket {
    type Message = Message;

    fn next(&mut self, input: &mut &[u8]) -> Result<Option<Message>, Closing> {
        self.parser.next(input, &mut self.output).map_err(|error| self.reject(error))
    }

    fn is_full(&self) -> bool {
        self.output.room() == 0
    }

    fn unwritten(&self) -> &[u8] {
        self.output.unwritten()
    }

    fn written(&mut self, count: usize) {
        self.output.written(count);
    }

    fn fail(&mut self, error: Error) -> Closing {
        let close = Close::after(&error);
        refuse(&mut self.output, error.into());
        self.close(close);
        Closing
    }

    fn close(&mut self, Close { code, reason }: Close) {
        self.output.close(code, &reason.to_string());
    }
}
