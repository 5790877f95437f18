//! This node's open connections: how many each user has, and the way to tell them all to stop.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use seqline_protocol::{Error, ErrorCode, UserId};
use slab::Slab;

use crate::hub::Bell;

#[derive(Default)]
pub(crate) struct Registry {
    stopping: AtomicBool,
    bells: Mutex<Slab<Arc<Bell>>>,
    users: Mutex<HashMap<UserId, usize>>,
}

/// A connection's entry, removed when this is dropped.
pub(crate) struct Registration {
    registry: Arc<Registry>,
    key: usize,
    user: Option<UserId>,
}

impl Registry {
    pub(crate) fn register(self: &Arc<Self>, bell: Arc<Bell>) -> Registration {
        Registration { registry: self.clone(), key: self.bells.lock().insert(bell), user: None }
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

    /// Counts the connection as one of the user's, unless that would be more than `max`.
    pub(crate) fn count_as(&mut self, user: &UserId, max: usize) -> Result<(), Error> {
        let mut users = self.registry.users.lock();
        let count = users.entry(user.clone()).or_default();
        if *count >= max {
            let message = format!("this user has {max} connections already (limits.connections_per_user)");
            return Err(Error::new(ErrorCode::TooManyConnections, message));
        }
        *count += 1;
        self.user = Some(user.clone());
        Ok(())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry.bells.lock().remove(self.key);
        if let Some(user) = self.user.take()
            && let Entry::Occupied(mut count) = self.registry.users.lock().entry(user)
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
