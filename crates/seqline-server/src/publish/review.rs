//! Has the backend accept, rewrite or reject a user's messages before they are stored.

use seqline_protocol::{Data, Error, ErrorCode, MessageId, Notify};
use seqline_store::{Batch, Draft, Intent, Outcome};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{
    auth::unless_revoked,
    node::{Node, unavailable},
    outbound::{Call, stable_id, subject},
    push,
};

#[derive(Serialize)]
struct Question<'a> {
    r#type: &'a str,
    user: Option<&'a str>,
    channel: &'a str,
    messages: Vec<Proposal<'a>>,
}

#[derive(Serialize)]
struct Proposal<'a> {
    id: &'a MessageId,
    data: &'a Data,
}

#[derive(Deserialize)]
struct Reply {
    results: Vec<Decision>,
}

#[derive(Deserialize)]
struct Decision {
    allow: bool,
    #[serde(default, deserialize_with = "even_if_null")]
    data: Option<Data>,
    reason: Option<String>,
    notify: Option<Notify>,
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Data>, D::Error> {
    Data::deserialize(deserializer).map(Some)
}

/// Sets the intent of each draft that is new, and gives those that are turned down their refusal, by position.
pub(super) async fn review(node: &Node, batch: &mut Batch, refusals: &mut [Option<Error>]) -> Result<(), Error> {
    let lookups = batch.drafts.iter().map(|draft| Draft { intent: Intent::LookUp, ..draft.clone() }).collect();
    let lookups = Batch { channel: batch.channel.clone(), sender: batch.sender.clone(), drafts: lookups };
    let found = node.store.append(lookups).await.map_err(unavailable)?;
    let mut new = Vec::new();
    for ((draft, refusal), found) in batch.drafts.iter_mut().zip(refusals).zip(found) {
        // Nothing is stored unasked, even if its record goes between the two looks.
        if std::mem::replace(&mut draft.intent, Intent::LookUp) == Intent::Store && found == Outcome::Absent {
            new.push((draft, refusal));
        }
    }
    if new.is_empty() {
        return Ok(());
    }

    let messages = new.iter().map(|(draft, _)| Proposal { id: &draft.message.id, data: &draft.message.data }).collect();
    let user = batch.sender.as_ref().map(|user| user.as_str());
    let question = Question { r#type: "publish", user, channel: batch.channel.as_str(), messages };
    let body = serde_json::to_vec(&question).expect("a question has only string keys");
    let call = Call {
        id: stable_id(&question),
        body: Some(body.into()),
        subject: subject((user, &batch.channel)),
        ..Call::default()
    };
    let (count, limits) = (new.len(), &node.config.limits);
    let read = |Reply { results }| match results.len() {
        given if given == count => {
            let checked = results.iter().flat_map(|result| &result.notify).try_for_each(Notify::check);
            checked.map(|()| results).map_err(|error| error.message)
        }
        given => Err(format!("its answer has {given} results for {count} messages")),
    };

    let asking = node.reviews.ask(call, None, read);
    let decisions = unless_revoked(node, batch.sender.as_ref(), &batch.channel, asking).await?;
    for ((draft, refusal), mut decision) in new.into_iter().zip(decisions) {
        draft.note = decision.notify.take().and_then(push::note);
        let intent = match decision {
            Decision { allow: true, data: None, .. } => Ok(Intent::Store),
            Decision { allow: true, data: Some(data), .. } => {
                data.check(limits.message_size, limits.message_depth).map(|()| Intent::Rewrite(data))
            }
            Decision { allow: false, reason, .. } => {
                let reason = reason.as_deref().unwrap_or("the backend has rejected this message");
                Err(Error::new(ErrorCode::Rejected, format!("{reason:.200}")))
            }
        };
        match intent {
            Ok(intent) => draft.intent = intent,
            Err(error) => *refusal = Some(error),
        }
    }
    Ok(())
}
