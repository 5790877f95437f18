//! The push services. Each origin has its own turns and circuit breaker, so one that fails holds up no other.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use axum::http::{StatusCode, header};
use parking_lot::Mutex;
use reqwest::{Client, ClientBuilder, Response};
use seqline_protocol::UserId;
use seqline_retry::{Breaker, Permit, Verdict};
use tokio::{
    sync::{Notify, Semaphore, SemaphorePermit},
    time::{Instant, timeout},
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
const COURTESY: Duration = Duration::from_millis(250);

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
    /// The users for whom it has failed since it last worked.
    failing: Mutex<HashSet<UserId>>,
    recovered: Notify,
}

/// Leave to make one request.
pub(super) struct Pass<'a> {
    service: &'a Service,
    user: &'a UserId,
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
            let (failing, recovered) = Default::default();
            let service = Arc::new(Service { turns: Semaphore::new(AT_ONCE), breaker, failing, recovered });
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
        pass.leave(is_healthy);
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
    /// Those who have failed already let others have the breaker's trial first.
    pub(super) async fn enter<'a>(&'a self, user: &'a UserId) -> Pass<'a> {
        loop {
            let turn = self.turns.acquire().await.expect("it is never closed");
            let recovered = self.recovered.notified();
            let wait = match self.breaker.admit(Instant::now().into_std()) {
                Ok(permit) => return Pass { service: self, user, permit, _turn: turn },
                Err(open) if self.failing.lock().contains(user) => open.retry_after + COURTESY,
                Err(open) => open.retry_after,
            };
            drop(turn);
            let _ = timeout(wait, recovered).await;
        }
    }
}

impl Pass<'_> {
    /// A user counts once in a run of failures, so that one user's subscriptions can't shut everybody out.
    fn leave(self, is_healthy: bool) {
        let Service { breaker, failing, recovered, .. } = self.service;
        let (is_trial, mut failing) = (!outbound::is_closed(breaker), failing.lock());
        if is_healthy {
            failing.clear();
        }
        if is_healthy || failing.insert(self.user.clone()) || is_trial {
            breaker.record(self.permit, is_healthy, Instant::now().into_std());
        }
        if is_trial && is_healthy {
            recovered.notify_waiters();
        }
    }
}
