//! What all connections and requests of one server share.

use std::{sync::Arc, time::Duration};

use seqline_protocol::{Error, ErrorCode};
use seqline_store::{Clock, Store, StoreError};
use tokio_util::task::TaskTracker;

use crate::{Config, auth::Authenticator, hub::Hub, meter::Meters, registry::Registry};

pub(crate) struct Node {
    pub(crate) config: Config,
    pub(crate) clock: Clock,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) hub: Arc<Hub>,
    pub(crate) auth: Authenticator,
    pub(crate) registry: Arc<Registry>,
    pub(crate) meters: Meters,
    /// Every task that serves a socket, so that stopping can wait for them.
    pub(crate) sockets: TaskTracker,
}

impl Node {
    pub(crate) fn new(config: Config, store: Arc<dyn Store>) -> Self {
        let clock = store.clock().clone();
        Self {
            hub: Hub::new(store.clone(), config.limits),
            auth: Authenticator::new(&config, clock.clone()),
            registry: Arc::default(),
            meters: Meters::new(&config.limits),
            sockets: TaskTracker::new(),
            config,
            clock,
            store,
        }
    }
}

/// What a client is told of a store's fault.
pub(crate) fn unavailable(cause: StoreError) -> Error {
    Error::new(ErrorCode::StoreUnavailable, format!("the store is unavailable ({cause})"))
        .retry_after(Duration::from_millis(500))
}

pub(crate) fn shutting_down() -> Error {
    Error::new(ErrorCode::ShuttingDown, "the server is stopping; come back in a moment")
}
