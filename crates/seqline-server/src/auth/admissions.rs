//! Asks the backend which channels a user may read. A user's questions are gathered into one call.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use indexmap::IndexSet;
use parking_lot::Mutex;
use seqline_protocol::{Channel, Error, UserId};
use seqline_store::Clock;
use serde::Deserialize;
use serde_json::json;

use super::{
    Generation,
    answers::{Answer, Answers},
};
use crate::{
    Backend,
    node::{Node, shutting_down},
    outbound::{Call, Service, random_id, subject},
};

/// A call leaves once no channel has joined it for this long, or after this many such waits.
const GATHER: (Duration, usize) = (Duration::from_millis(25), 10);
const CHANNELS_PER_CALL: usize = 1000;
/// How long a yes lasts unless the backend says otherwise.
const YES_SECONDS: f64 = 300.0;
/// A no is brief, since a user who has just been added to a room subscribes to it at once.
const NO_SECONDS: f64 = 1.0;

type Allowed = Result<Arc<HashSet<String>>, Error>;

#[derive(Deserialize)]
struct Reply {
    allow: HashSet<String>,
    expires_in: Option<f64>,
}

struct Question {
    id: String,
    channels: IndexSet<Channel>,
    is_gathering: bool,
    asked: Generation,
    allowed: Shared<BoxFuture<'static, Allowed>>,
}

pub(super) struct Admissions {
    pub(super) service: Service,
    pub(super) answers: Answers<(UserId, Channel), bool>,
    open: Mutex<HashMap<UserId, Vec<Question>>>,
}

impl Admissions {
    pub(super) fn new(backend: &Backend) -> Self {
        Self {
            service: Service::of_backend("backend (subscribe)", backend),
            answers: Answers::new(backend.fallback),
            open: Mutex::default(),
        }
    }

    pub(super) async fn admits(self: &Arc<Self>, node: &Node, user: &UserId, channel: &Channel) -> Result<bool, Error> {
        let key = (user.clone(), channel.clone());
        let stands = |answer: &Answer<bool>| !node.revocations.since(user, Some(channel), answer.asked);
        if let Some(answer) = self.answers.fresh(&key, node.clock.now_ms()).filter(stands) {
            return Ok(answer.value);
        }
        self.join(node, user, channel).await.map(|allowed| allowed.contains(channel.as_str())).or_else(|error| {
            // An old no is not honoured: a backend that is down never means "forbidden".
            let last =
                self.answers.last_good(&key, node.clock.now_ms()).filter(|answer| answer.value && stands(answer));
            last.map(|_| true).ok_or(error)
        })
    }

    fn join(self: &Arc<Self>, node: &Node, user: &UserId, channel: &Channel) -> Shared<BoxFuture<'static, Allowed>> {
        let mut open = self.open.lock();
        let questions = open.entry(user.clone()).or_default();
        let usable = |question: &Question| !node.revocations.since(user, Some(channel), question.asked);
        let has_it = |question: &Question| question.channels.contains(channel) && usable(question);
        let has_room = |question: &Question| {
            question.is_gathering && question.channels.len() < CHANNELS_PER_CALL && usable(question)
        };
        let index = questions.iter().position(has_it).or_else(|| questions.iter().position(has_room));
        let index = index.unwrap_or_else(|| {
            let (id, asked) = (random_id(), node.revocations.generation());
            let task = tokio::spawn(self.clone().ask(user.clone(), id.clone(), asked, node.clock.clone()));
            let allowed = task.map(|allowed| allowed.map_err(|_| shutting_down())?).boxed().shared();
            questions.push(Question { id, channels: IndexSet::new(), is_gathering: true, asked, allowed });
            questions.len() - 1
        });
        questions[index].channels.insert(channel.clone());
        questions[index].allowed.clone()
    }

    async fn ask(self: Arc<Self>, user: UserId, id: String, asked: Generation, clock: Clock) -> Allowed {
        let channels = self.gather(&user, &id).await;
        let body = json!({ "type": "subscribe", "user": user, "channels": channels }).to_string();
        let call = Call { id: id.clone(), body: Some(body.into()), subject: subject(&user), ..Call::default() };
        let reply = self.service.ask(call, None, Ok::<Reply, _>).await;
        if let Ok(Reply { allow, expires_in }) = &reply {
            for channel in channels {
                let is_allowed = allow.contains(channel.as_str());
                let seconds = if is_allowed { expires_in.unwrap_or(YES_SECONDS) } else { NO_SECONDS };
                self.answers.keep((user.clone(), channel), Answer::new(is_allowed, asked, seconds, clock.now_ms()));
            }
        }
        let mut open = self.open.lock();
        let others: Vec<_> = open.remove(&user).into_iter().flatten().filter(|question| question.id != id).collect();
        open.extend((!others.is_empty()).then_some((user, others)));
        reply.map(|reply| Arc::new(reply.allow))
    }

    async fn gather(&self, user: &UserId, id: &str) -> Vec<Channel> {
        let (mut count, mut waits) = (1, 0);
        loop {
            tokio::time::sleep(GATHER.0).await;
            waits += 1;
            let mut open = self.open.lock();
            let question = open.get_mut(user).into_iter().flatten().find(|question| question.id == id);
            let question = question.expect("a question is open until its own task removes it");
            if std::mem::replace(&mut count, question.channels.len()) == count || waits == GATHER.1 {
                question.is_gathering = false;
                return question.channels.iter().cloned().collect();
            }
        }
    }
}
