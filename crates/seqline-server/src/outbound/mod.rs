//! HTTP calls that the server makes to addresses from its settings, which may be private or plain HTTP.

mod endpoint;
mod service;
mod signing;

use std::{
    error::Error,
    fmt::Display,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use axum::http::{HeaderMap, Method, StatusCode, header};
use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::{Client, ClientBuilder, Response, redirect};
use seqline_retry::{Breaker, BreakerState, Verdict};
use tokio::time::Instant;

pub use endpoint::Endpoint;
pub(crate) use service::{Service, parse};
pub use signing::SigningSecret;
pub(crate) use signing::{digest_of, random_id, stable_id};

/// The most of an answer that is read.
const ANSWER_BYTES: usize = 2 << 20;
/// A service may fail every call for the same reason, which the log needs only this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// An address, and the way to sign what is sent there.
pub(crate) struct Target {
    /// What the log calls it.
    role: &'static str,
    endpoint: Endpoint,
    secrets: Vec<SigningSecret>,
    timeout: Duration,
    /// Made at the first call, since reading the system's certificates takes time and memory.
    client: OnceLock<reqwest::Result<Client>>,
    complaints: Complaints,
}

/// Keeps a service's faults from filling the log.
#[derive(Default)]
pub(crate) struct Complaints(Mutex<Option<(String, Instant)>>);

/// What is sent. A repeat has the same id, and a new time and signature.
#[derive(Clone, Default)]
pub(crate) struct Call {
    pub(crate) id: String,
    /// Without one, the call is a plain GET.
    pub(crate) body: Option<Bytes>,
    pub(crate) headers: HeaderMap,
    /// What it is about, as [`subject`] gives it.
    pub(crate) subject: u64,
}

pub(crate) fn subject(facts: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(facts)
}

/// Why a call came to nothing.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) cause: String,
    pub(crate) verdict: Verdict,
    pub(crate) kind: Kind,
}

/// What a fault shows of the service as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It can't be reached, so what was sent is not to blame.
    Unreachable,
    /// It says that it takes nothing for now.
    Busy,
    Silent,
    /// It failed, perhaps only at what was sent.
    Failed,
}

impl Target {
    pub(crate) fn new(role: &'static str, endpoint: Endpoint, secrets: Vec<SigningSecret>, timeout: Duration) -> Self {
        Self { role, endpoint, secrets, timeout, client: OnceLock::new(), complaints: Complaints::default() }
    }

    /// Makes one attempt, and gives the answer whatever its status.
    pub(crate) async fn send(&self, call: Call) -> Result<Response, Fault> {
        let client = self.client.get_or_init(|| client(self.timeout, |builder| builder)).as_ref().map_err(Fault::of)?;
        let method = if call.body.is_some() { Method::POST } else { Method::GET };
        let mut request = client.request(method, self.endpoint.url()).headers(call.headers);
        if let Some(body) = call.body {
            request = request.headers(signing::headers(&self.secrets, &call.id, &body, SystemTime::now()));
            request = request.header(header::CONTENT_TYPE, "application/json").body(body);
        }
        request.header(header::ACCEPT, "application/json").send().await.map_err(|error| Fault::of(&error.without_url()))
    }

    pub(crate) fn complain(&self, cause: &str) {
        self.complaints.failed(format_args!("the {} at {}", self.role, self.endpoint), cause);
    }

    pub(crate) fn worked(&self) {
        self.complaints.worked(format_args!("the {} at {}", self.role, self.endpoint));
    }
}

impl Complaints {
    pub(crate) fn failed(&self, who: impl Display, cause: &str) {
        let mut last = self.0.lock();
        if last
            .as_ref()
            .is_none_or(|(said, at)| at.elapsed() >= if said == cause { LOG_INTERVAL } else { LOG_INTERVAL / 100 })
        {
            tracing::warn!("{who} failed: {cause}");
            *last = Some((cause.to_owned(), Instant::now()));
        }
    }

    pub(crate) fn worked(&self, who: impl Display) {
        let mut last = self.0.lock();
        // A service that fails only some calls must not fill the log with good news either.
        if last.take_if(|(_, at)| at.elapsed() >= LOG_INTERVAL / 10).is_some() {
            tracing::info!("{who} works again");
        }
    }
}

/// Whether the breaker lets all calls through.
pub(crate) fn is_closed(breaker: &Breaker) -> bool {
    breaker.state(Instant::now().into_std()) == BreakerState::Closed
}

pub(crate) fn client(timeout: Duration, adapt: fn(ClientBuilder) -> ClientBuilder) -> reqwest::Result<Client> {
    let builder = || {
        let name = concat!("seqline/", env!("CARGO_PKG_VERSION"));
        adapt(Client::builder().user_agent(name).redirect(redirect::Policy::none()).no_proxy().timeout(timeout))
    };
    // A system with no certificates can still make plain calls.
    builder().build().or_else(|_| builder().tls_certs_only([]).build())
}

/// The body of an answer that says that all is well.
pub(crate) async fn body(mut response: Response) -> Result<Vec<u8>, Fault> {
    if !response.status().is_success() {
        return Err(Fault::of_status(&response));
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| Fault::of(&error.without_url()))? {
        if bytes.len() + chunk.len() > ANSWER_BYTES {
            return Err(Fault::lasting(format!("its answer is larger than {} MiB", ANSWER_BYTES >> 20)));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

impl Fault {
    pub(crate) fn lasting(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), verdict: Verdict::Lasting, kind: Kind::Failed }
    }

    pub(crate) fn of_status(response: &Response) -> Self {
        let status = response.status();
        let retry_after = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
        let is_busy = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let advice = if status.is_redirection() { ", and redirects are not followed" } else { "" };
        Self {
            cause: format!("it answered {status}{advice}"),
            verdict: Verdict::for_status(status.as_u16(), retry_after, SystemTime::now()),
            kind: if is_busy { Kind::Busy } else { Kind::Failed },
        }
    }

    pub(crate) fn of(error: &reqwest::Error) -> Self {
        let root = std::iter::successors(Some(error as &dyn Error), |&error| error.source()).last();
        let cause = match root {
            Some(root) if !error.is_timeout() => root.to_string(),
            _ => "it did not answer in time".into(),
        };
        let kind = match error {
            _ if error.is_connect() => Kind::Unreachable,
            _ if error.is_timeout() => Kind::Silent,
            _ => Kind::Failed,
        };
        Self { cause, verdict: Verdict::Passing(Duration::ZERO), kind }
    }
}

impl seqline_retry::Fault for Fault {
    fn verdict(&self) -> Verdict {
        self.verdict
    }
}
