//! The push services. Each origin has its own turns and circuit breaker, so one that fails holds up no other.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use axum::http::{StatusCode, header};
use parking_lot::Mutex;
use reqwest::{Client, ClientBuilder, Response};
use seqline_retry::{Breaker, Permit, Verdict};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep},
};

use super::{
    address::{Address, PublicOnly},
    devices::Letter,
};
use crate::{
    PushOptions,
    outbound::{self, Complaints, Fault},
};

/// Requests at a time to one service.
const AT_ONCE: usize = 16;
const BREAKER_FAILURES: u32 = 5;

pub(super) struct Services {
    timeout: Duration,
    cooldown: Duration,
    /// Clients choose the origins, so each is kept only while a push waits for it.
    by_origin: Mutex<HashMap<String, Weak<Service>>>,
    /// For public addresses, and for trusted origins.
    clients: [OnceLock<reqwest::Result<Client>>; 2],
    complaints: Complaints,
}

pub(super) struct Service {
    turns: Semaphore,
    breaker: Breaker,
}

/// Leave to make one request.
pub(super) struct Pass<'a> {
    breaker: &'a Breaker,
    permit: Permit,
    _turn: SemaphorePermit<'a>,
}

impl Services {
    pub(super) fn new(options: &PushOptions) -> Self {
        let (by_origin, clients, complaints) = Default::default();
        Self { timeout: options.timeout, cooldown: options.breaker_cooldown, by_origin, clients, complaints }
    }

    pub(super) fn at(&self, address: &Address) -> Arc<Service> {
        let mut services = self.by_origin.lock();
        services.get(&address.origin).and_then(Weak::upgrade).unwrap_or_else(|| {
            let breaker = Breaker::new(BREAKER_FAILURES, self.cooldown);
            let service = Arc::new(Service { turns: Semaphore::new(AT_ONCE), breaker });
            services.retain(|_, service| service.strong_count() > 0);
            services.insert(address.origin.clone(), Arc::downgrade(&service));
            service
        })
    }

    pub(super) fn is_sparing(&self) -> bool {
        self.by_origin.lock().values().filter_map(Weak::upgrade).any(|service| !outbound::is_closed(&service.breaker))
    }

    /// Makes one attempt. A status means that the push is taken, or that the subscription has ended.
    pub(super) async fn post(
        &self,
        pass: Pass<'_>,
        address: &Address,
        letter: Letter,
        authorization: String,
        life: Duration,
    ) -> Result<StatusCode, Verdict> {
        let answer =
            self.send(address, letter, authorization, life).await.and_then(|response| match response.status() {
                status if status.is_success() || matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE) => {
                    Ok(status)
                }
                _ => Err(Fault::of_status(&response)),
            });
        let is_healthy = answer.as_ref().err().is_none_or(|fault| fault.verdict == Verdict::Lasting);
        pass.breaker.record(pass.permit, is_healthy, Instant::now().into_std());
        answer.map_err(|fault| {
            self.complaints.failed(format_args!("the push service at {}", address.origin), &fault.cause);
            fault.verdict
        })
    }

    async fn send(
        &self,
        address: &Address,
        letter: Letter,
        authorization: String,
        life: Duration,
    ) -> Result<Response, Fault> {
        let adapt: fn(ClientBuilder) -> ClientBuilder = match address.is_trusted {
            true => |builder| builder,
            false => |builder| builder.https_only(true).dns_resolver(PublicOnly),
        };
        let client =
            self.clients[usize::from(address.is_trusted)].get_or_init(|| outbound::client(self.timeout, adapt));
        let request = client.as_ref().map_err(Fault::of)?.post(address.url.clone()).body(letter.body);
        let request =
            request.header(header::AUTHORIZATION, authorization).header(header::CONTENT_ENCODING, "aes128gcm");
        let request = request.header(header::CONTENT_TYPE, "application/octet-stream").header("Topic", letter.topic);
        // Anything less urgent may wait until a phone wakes by itself.
        let request = request.header("TTL", life.as_secs()).header("Urgency", "high");
        request.send().await.map_err(|error| Fault::of(&error.without_url()))
    }
}

impl Service {
    pub(super) async fn enter(&self) -> Pass<'_> {
        let turn = self.turns.acquire().await.expect("it is never closed");
        loop {
            match self.breaker.admit(Instant::now().into_std()) {
                Ok(permit) => return Pass { breaker: &self.breaker, permit, _turn: turn },
                // A trial that succeeds closes the breaker sooner than it says.
                Err(open) => sleep(open.retry_after.min(Duration::from_millis(250))).await,
            }
        }
    }
}
