//! Reads one JSON value from each line, however the file was saved.

use std::io::{self, BufRead};

use seqline_client::Data;
use serde::de::IgnoredAny;
use tokio::sync::mpsc;

/// Lines read ahead of the outbox.
const READ_AHEAD: usize = 256;

/// A line that isn't blank.
pub(super) struct Line {
    pub(super) number: u64,
    /// Its value, or what is wrong with it.
    pub(super) data: Result<Data, String>,
}

/// The lines of standard input, as they come. An error is the last item.
pub(super) fn from_stdin() -> mpsc::Receiver<io::Result<Line>> {
    let (sender, lines) = mpsc::channel(READ_AHEAD);
    std::thread::spawn(move || {
        if let Err(error) = read(io::stdin().lock(), |line| sender.blocking_send(Ok(line)).is_ok()) {
            let _ = sender.blocking_send(Err(error));
        }
    });
    lines
}

/// One value from the command line.
pub(super) fn from_argument(data: Data) -> mpsc::Receiver<io::Result<Line>> {
    let (sender, lines) = mpsc::channel(1);
    let _ = sender.try_send(Ok(Line { number: 1, data: Ok(data) }));
    lines
}

fn read(input: impl BufRead, mut take: impl FnMut(Line) -> bool) -> io::Result<()> {
    let mut number = 0;
    for chunk in input.split(b'\n') {
        let chunk = chunk?;
        if number == 0 && (chunk.starts_with(b"\xff\xfe") || chunk.starts_with(b"\xfe\xff") || chunk.get(1) == Some(&0))
        {
            return Err(io::Error::other("it is UTF-16; save it as UTF-8"));
        }
        // No JSON string can hold a bare carriage return, so one alone ends a line too.
        for bytes in chunk.trim_ascii_end().split(|byte| *byte == b'\r') {
            number += 1;
            let data = match str::from_utf8(bytes).map(|text| text.trim_start_matches('\u{feff}')) {
                Ok(text) if text.trim().is_empty() => continue,
                Ok(text) => parse(text),
                Err(error) => Err(format!("not UTF-8 at byte {}; save the file as UTF-8", error.valid_up_to() + 1)),
            };
            if !take(Line { number, data }) {
                return Ok(());
            }
        }
    }
    Ok(())
}

pub(super) fn parse(text: &str) -> Result<Data, String> {
    text.parse().map_err(|_| {
        let column = serde_json::from_str::<IgnoredAny>(text).err().map_or(1, |error| error.column());
        format!("not one JSON value, from column {column} on (plain text needs double quotes)")
    })
}
