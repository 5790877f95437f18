//! The way from a sender's batch to its results, the same for frames and for HTTP.

use seqline_protocol::{Channel, Error, ErrorCode, Incoming, Malformed, MessageId, PublishResult, Receipt, UserId};
use seqline_store::{Batch, Draft, Outcome};
use tokio::time::Instant;

use crate::{
    auth::{Action, Identity},
    node::{Node, unavailable},
};

/// A message, and the user that the backend says it is from.
pub(crate) struct Submission {
    pub(crate) message: Incoming,
    pub(crate) from: Option<UserId>,
}

/// A message's place in the results.
enum Slot {
    Settled(PublishResult),
    /// The store answers first: only if it has no record of the id does the refusal apply.
    Asked {
        id: MessageId,
        refusal: Option<Error>,
    },
}

/// Hands a batch to the store before it returns, so that batches are stored in the order of the calls.
pub(crate) fn publish(
    node: &Node,
    identity: &Identity,
    channel: Channel,
    submissions: Vec<Submission>,
) -> impl Future<Output = Result<Vec<PublishResult>, Error>> + use<> {
    let (limits, sender) = (&node.config.limits, identity.user());
    let permission = identity.check(Action::Publish, &channel, &node.config.rules);
    let held = sender.and_then(|user| node.meters.admit_sends(user, submissions.len(), Instant::now()).err());

    let (mut slots, mut drafts) = (Vec::with_capacity(submissions.len()), Vec::with_capacity(submissions.len()));
    for (index, Submission { message, from }) in submissions.into_iter().enumerate() {
        slots.push(match (message, &held, &permission) {
            (message, Some((admitted, error)), _) if index >= *admitted => failed(message, error),
            (Err(Malformed { id, error }), ..) => Slot::Settled(PublishResult::Failed { id, error }),
            // A guest has no ids to look up.
            (message, _, Err(error)) if identity.is_guest() => failed(message, error),
            (Ok(message), ..) => {
                let fits = || message.data.check(limits.message_size, limits.message_depth);
                let (id, refusal) = (message.id.clone(), permission.clone().and_then(|()| fits()).err());
                drafts.push(Draft { message, from: sender.cloned().or(from), lookup_only: refusal.is_some() });
                Slot::Asked { id, refusal }
            }
        });
    }
    let appended = (!drafts.is_empty()).then(|| node.store.append(Batch { channel, sender: sender.cloned(), drafts }));

    async move {
        let mut outcomes = match appended {
            Some(appended) => appended.await.map_err(unavailable)?,
            None => Vec::new(),
        }
        .into_iter();
        let settle = |slot| match slot {
            Slot::Settled(result) => result,
            Slot::Asked { id, refusal } => result(id, outcomes.next().expect("a store answers every draft"), refusal),
        };
        Ok(slots.into_iter().map(settle).collect())
    }
}

/// The id of a message, as a failed result gives it.
pub(crate) fn id_of(message: &Incoming) -> Option<String> {
    message.as_ref().map_or_else(|malformed| malformed.id.clone(), |message| Some(message.id.to_string()))
}

fn failed(message: Incoming, error: &Error) -> Slot {
    Slot::Settled(PublishResult::Failed { id: id_of(&message), error: error.clone() })
}

fn result(id: MessageId, outcome: Outcome, refusal: Option<Error>) -> PublishResult {
    let error = match outcome {
        Outcome::Stored(record) | Outcome::Duplicate(record) => {
            let duplicate = matches!(outcome, Outcome::Duplicate(_));
            return PublishResult::Stored(Receipt::new(id, record.cursor, record.time, duplicate));
        }
        Outcome::IdReused => {
            Error::new(ErrorCode::IdReused, "this id is stored with other data; give each message its own")
        }
        Outcome::TooOld => {
            Error::new(ErrorCode::TooOld, "first sent before the dedupe window, so whether it was stored is unknown")
        }
        Outcome::Absent => refusal.expect("only a refused draft is merely looked up"),
    };
    PublishResult::Failed { id: Some(id.to_string()), error }
}
