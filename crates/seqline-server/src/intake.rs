//! A request's body, within a limit on its size and one on its pace.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use seqline_protocol::{Error, ErrorCode};
use tokio::time::{Instant, timeout_at};

use crate::Config;

/// The slowest body that is waited for, so that a trickle can't hold a request open for days.
const LEAST_BYTES_PER_SECOND: f64 = 500.0;

pub(crate) struct Intake {
    body: Body,
    max_bytes: u64,
    /// The name of that limit.
    setting: &'static str,
    patience: Duration,
    started: Option<Instant>,
    taken: u64,
}

impl Intake {
    pub(crate) fn new(body: Body, config: &Config, max_bytes: u64, setting: &'static str) -> Self {
        Self { body, max_bytes, setting, patience: config.limits.header_timeout, started: None, taken: 0 }
    }

    /// The bytes that have come and those that are announced, unless that is too many.
    pub(crate) fn least_size(&self) -> Result<u64, Error> {
        let size = self.taken.saturating_add(self.body.size_hint().lower());
        if size > self.max_bytes {
            let message = format!("a request may have {} bytes at most ({})", self.max_bytes, self.setting);
            return Err(Error::new(ErrorCode::TooLarge, message));
        }
        Ok(size)
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        self.least_size()?;
        let (now, earned) = (Instant::now(), Duration::from_secs_f64(self.taken as f64 / LEAST_BYTES_PER_SECOND));
        let deadline = now.min(*self.started.get_or_insert(now) + earned) + self.patience;
        let slow = |_| Error::new(ErrorCode::Timeout, "the request's body came too slowly (limits.header_timeout)");
        let Some(frame) = timeout_at(deadline, self.body.frame()).await.map_err(slow)? else { return Ok(None) };
        let frame = frame.map_err(|_| Error::new(ErrorCode::BadRequest, "the request's body was cut off"))?;
        let chunk = frame.into_data().unwrap_or_default();
        self.taken += chunk.len() as u64;
        self.least_size().map(|_| Some(chunk))
    }

    /// Reads the rest and drops it. A browser that is cut off while it sends never sees the answer.
    pub(crate) async fn discard(mut self) {
        while let Ok(Some(_)) = self.next().await {}
    }
}
