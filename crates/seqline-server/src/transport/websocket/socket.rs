//! Moves bytes between a WebSocket and its peer: read what came, let the peer act, write it all at once.

use std::{
    future::poll_fn,
    io,
    mem::MaybeUninit,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use seqline_protocol::{Error, ErrorCode};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tungstenite::Message;

use super::codec::{Outgoing, Parser};
use crate::{Close, Output, connection::refuse};

const READ_BYTES: usize = 16 << 10;
/// Reads in one turn, so that a flood can't keep other sockets waiting.
const READS_PER_TURN: usize = 4;
/// How long the last frames get to reach the client.
const LINGER: Duration = Duration::from_secs(2);

/// What a socket serves. Its duties are those of [`crate::Connection`].
pub(super) trait Peer {
    fn wants_input(&self, output: &Outgoing) -> bool;
    fn alive(&mut self);
    fn receive(&mut self, message: Message, output: &mut Outgoing);
    fn poll(&mut self, cx: &mut Context<'_>, output: &mut Outgoing) -> Poll<Close>;
    fn hang_up(&mut self) {}
}

pub(super) struct Socket<Io> {
    io: Io,
    parser: Parser,
    output: Outgoing,
    /// The last write found the socket full.
    blocked: bool,
}

enum End {
    /// The output holds the last frames.
    Closing,
    Broken,
}

impl<Io: AsyncRead + AsyncWrite + Unpin> Socket<Io> {
    pub(super) fn new(io: Io, frame_size: usize, output_size: usize) -> Self {
        Self { io, parser: Parser::new(frame_size), output: Outgoing::new(output_size), blocked: false }
    }

    pub(super) async fn serve(&mut self, mut peer: impl Peer) {
        let end = poll_fn(|cx| self.turn(cx, &mut peer)).await;
        drop(peer);
        if let End::Closing = end {
            self.linger().await;
        }
    }

    pub(super) async fn refuse(&mut self, error: Error) {
        self.fail(error);
        self.linger().await;
    }

    fn turn(&mut self, cx: &mut Context<'_>, peer: &mut impl Peer) -> Poll<End> {
        let listening = match self.read(cx, peer) {
            Ok(listening) => listening,
            Err(end) => {
                peer.hang_up();
                return Poll::Ready(end);
            }
        };
        if let Poll::Ready(close) = peer.poll(cx, &mut self.output) {
            self.close(close);
            return Poll::Ready(End::Closing);
        }
        let was_full = self.output.room() == 0;
        if let Poll::Ready(Err(_)) = self.write(cx, peer) {
            return Poll::Ready(End::Broken);
        }
        if (was_full && self.output.room() > 0) || (!listening && peer.wants_input(&self.output)) {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Returns whether more input will wake the task.
    fn read(&mut self, cx: &mut Context<'_>, peer: &mut impl Peer) -> Result<bool, End> {
        let mut space = [MaybeUninit::uninit(); READ_BYTES];
        for _ in 0..READS_PER_TURN {
            if !peer.wants_input(&self.output) {
                break;
            }
            let mut buffer = ReadBuf::uninit(&mut space);
            match Pin::new(&mut self.io).poll_read(cx, &mut buffer) {
                Poll::Pending => return Ok(true),
                Poll::Ready(Ok(())) if !buffer.filled().is_empty() => peer.alive(),
                Poll::Ready(_) => return Err(End::Broken),
            }
            let mut input = buffer.filled();
            while let Some(message) =
                self.parser.next(&mut input, &mut self.output).map_err(|error| self.reject(error))?
            {
                peer.receive(message, &mut self.output);
            }
        }
        Ok(false)
    }

    fn write(&mut self, cx: &mut Context<'_>, peer: &mut impl Peer) -> Poll<io::Result<()>> {
        while !self.output.unwritten().is_empty() {
            let was_blocked = std::mem::replace(&mut self.blocked, true);
            match ready!(Pin::new(&mut self.io).poll_write(cx, self.output.unwritten()))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.output.written(count),
            }
            self.blocked = false;
            // Any write succeeds while the kernel has room. Only room coming back shows that the client is reading.
            if was_blocked {
                peer.alive();
            }
        }
        Pin::new(&mut self.io).poll_flush(cx)
    }

    /// Ends the connection over what the parser found.
    fn reject(&mut self, error: tungstenite::Error) -> End {
        match error {
            // The client closed, and the parser has answered.
            tungstenite::Error::ConnectionClosed => {}
            tungstenite::Error::Capacity(_) => {
                let message = format!("a frame may have {} bytes at most (limits.frame_size)", self.parser.max_size());
                self.fail(Error::new(ErrorCode::TooLarge, message));
            }
            tungstenite::Error::Utf8(_) => self.output.close(1007, "text that is not UTF-8"),
            _ => self.output.close(1002, "not the WebSocket protocol"),
        }
        End::Closing
    }

    fn fail(&mut self, error: Error) {
        let close = Close::after(&error);
        refuse(&mut self.output, error.into());
        self.close(close);
    }

    fn close(&mut self, Close { code, reason }: Close) {
        self.output.close(code, &reason.to_string());
    }

    /// Writes the last frames and reads to the end: closing with unread input resets the socket, which can lose them.
    async fn linger(&mut self) {
        let goodbye = async {
            self.io.write_all(self.output.unwritten()).await?;
            self.io.shutdown().await?;
            tokio::io::copy(&mut self.io, &mut tokio::io::sink()).await
        };
        // Boxed, so that an open socket's task doesn't carry room for it.
        let _ = Box::pin(tokio::time::timeout(LINGER, goodbye)).await;
    }
}
