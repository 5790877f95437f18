//! This node's open connections: how many each user has, and the way to tell them all to stop.

use std::{
    collections::{HashMap, hash_map::Entry},
    hash::{BuildHasher, Hash, RandomState},
    num::NonZeroU64,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use seqline_protocol::{Error, ErrorCode, UserId};
use slab::Slab;

use crate::hub::Bell;

/// The HTTP requests of one client that count as one connection. It opens a new stream before it leaves the old one,
/// and a proxy may hold on to one that it has left.
const REQUESTS_PER_PLACE: usize = 4;

#[derive(Default)]
pub(crate) struct Registry {
    stopping: AtomicBool,
    bells: Mutex<Slab<Arc<Bell>>>,
    users: Mutex<Users>,
    hasher: RandomState,
}

#[derive(Default)]
struct Users {
    places: HashMap<UserId, usize>,
    requests: HashMap<(UserId, NonZeroU64), usize>,
}

/// A connection's entry, removed when this is dropped.
pub(crate) struct Registration {
    registry: Arc<Registry>,
    key: usize,
    user: Option<UserId>,
    /// The hash of the client's id, if its requests share places.
    client: Option<NonZeroU64>,
}

impl Registry {
    pub(crate) fn register(self: &Arc<Self>, bell: Arc<Bell>) -> Registration {
        Registration { registry: self.clone(), key: self.bells.lock().insert(bell), user: None, client: None }
    }

    pub(crate) fn stop(&self) {
        self.stopping.store(true, Ordering::Release);
        self.bells.lock().iter().for_each(|(_, bell)| bell.wake());
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Acquire)
    }
}

impl Registration {
    /// A small number that no other open connection has.
    pub(crate) fn number(&self) -> usize {
        self.key
    }

    /// Lets the connection share its place with others that the same client has open.
    pub(crate) fn share_with(&mut self, client: &str) {
        self.client = NonZeroU64::new(self.registry.hasher.hash_one(client));
    }

    /// Counts the connection as one of the user's, once, unless that would be more than `max`.
    pub(crate) fn count_as(&mut self, user: &UserId, max: usize) -> Result<(), Error> {
        if self.user.is_some() {
            return Ok(());
        }
        let mut users = self.registry.users.lock();
        let client = self.client.map(|client| (user.clone(), client));
        let others = client.as_ref().and_then(|client| users.requests.get(client)).copied().unwrap_or(0);
        if others.is_multiple_of(REQUESTS_PER_PLACE) {
            let count = users.places.entry(user.clone()).or_default();
            if *count >= max {
                let message = format!("this user has {max} connections already (limits.connections_per_user)");
                return Err(Error::new(ErrorCode::TooManyConnections, message));
            }
            *count += 1;
        }
        users.requests.extend(client.map(|client| (client, others + 1)));
        self.user = Some(user.clone());
        Ok(())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry.bells.lock().remove(self.key);
        let Some(user) = self.user.take() else { return };
        let mut users = self.registry.users.lock();
        let others = self.client.map_or(0, |client| count_down(&mut users.requests, (user.clone(), client)));
        if others.is_multiple_of(REQUESTS_PER_PLACE) {
            count_down(&mut users.places, user);
        }
    }
}

/// Returns what is left.
fn count_down<K: Eq + Hash>(counts: &mut HashMap<K, usize>, key: K) -> usize {
    let Entry::Occupied(mut count) = counts.entry(key) else { return 0 };
    *count.get_mut() -= 1;
    if *count.get() == 0 { count.remove() } else { *count.get() }
}
