use reqwest::Method;
use seqline_testkit::{Faults, sign, token};
use serde_json::{Value, json};

use super::{admin, millis, request};
use crate::world::{ROOM, World, fates};

fn issued(seconds: Value) -> String {
    sign(
        &json!({"sub": "alice", "iat": seconds, "exp": 4e9, "seqline": {"subscribe": ["room:*"], "publish": ["room:*"]}}),
    )
}

async fn hello(world: &World, token: &str) -> Value {
    let frame = world.connect().ask(json!({"type": "hello", "token": token})).await;
    frame.get("code").unwrap_or(&frame["type"]).clone()
}

#[tokio::test]
async fn revoking_a_user_ends_their_connections_and_older_tokens_also_after_a_restart() {
    let world = World::new();
    let (server, alice, mut bob) = (world.listen().await, world.alice().await, world.sign_in(&token("bob")).await);
    assert_eq!(
        admin(&server, Method::POST, "/v1/revocations", json!({"user": "bob", "channels": [ROOM]})).await.0,
        400
    );
    let (status, revoked) = admin(&server, Method::POST, "/v1/revocations", json!({"user": "alice"})).await;
    assert_eq!((status, alice.end().await), (200, ("token_expired".into(), 4401)));
    assert_eq!(bob.ask(json!({"type": "ping"})).await["type"], "pong");

    let time_ms = revoked["time"].as_u64().unwrap();
    for world in [world.restarted(), world] {
        for older in [json!(null), json!(time_ms / 1000)] {
            assert_eq!(hello(&world, &issued(older)).await, "token_expired");
        }
        assert_eq!(hello(&world, &issued(json!(time_ms))).await, "unauthorized");
        assert_eq!(hello(&world, &issued(json!(time_ms / 1000 + 1))).await, "welcome");
    }
}

#[tokio::test]
async fn nobody_signs_in_while_the_revocations_cannot_be_read() {
    let world = World::new();
    world.store.set_faults(Faults { refuse: 1.0, ..Faults::default() });
    assert_eq!(hello(&world, &token("alice")).await, "store_unavailable");
}

#[tokio::test]
async fn revoking_a_channel_ends_only_that_and_a_newer_token_opens_it_again() {
    let world = World::new();
    let (server, mut alice) = (world.listen().await, world.alice().await);
    for channel in [ROOM, "room:b"] {
        alice.subscribe(channel, json!({})).await;
    }
    let (_, revoked) = admin(&server, Method::POST, "/v1/revocations", json!({"user": "alice", "channel": ROOM})).await;
    assert_eq!(alice.next().await, json!({"type": "unsubscribed", "channel": ROOM, "reason": "forbidden"}));
    world.fill(ROOM, 1..=1).await;
    world.fill("room:b", 2..=2).await;
    alice.expect([2]).await;

    let mut again = world.alice().await;
    assert_eq!(again.subscribe(ROOM, json!({})).await["code"], "forbidden");
    assert_eq!(again.ask(json!({"type": "history", "channel": ROOM})).await["code"], "forbidden");
    assert_eq!(fates(&again.publish(ROOM, json!([{"id": "x", "data": 1}])).await), ["forbidden"]);
    again.ask(json!({"type": "auth", "token": issued(json!(revoked["time"].as_u64().unwrap() / 1000 + 1))})).await;
    assert_eq!(again.subscribe(ROOM, json!({})).await["type"], "subscribed");
}

#[tokio::test]
async fn a_subscription_that_was_under_way_does_not_escape() {
    let world = World::new();
    let (server, mut alice) = (world.listen().await, world.alice().await);
    world.slow_store(millis(20_000));
    alice.send(json!({"type": "subscribe", "channel": ROOM}));
    seqline_testkit::eventually("the store is asked", async || world.store.locates() == 1).await;
    world.slow_store(millis(0));
    admin(&server, Method::POST, "/v1/revocations", json!({"user": "alice", "channel": ROOM})).await;
    tokio::time::pause();
    let answer = alice.next().await;
    assert_eq!(if answer["type"] == "ping" { alice.next().await } else { answer }["code"], "forbidden");
}

#[tokio::test]
async fn a_users_connections_are_listed_and_closed() {
    let world = World::new();
    let (server, alice, _bob) =
        (world.listen().await, world.sign_in(&token("a/b")).await, world.sign_in(&token("bob")).await);
    let roll = async |method| admin(&server, method, "/v1/users/a%2Fb/connections", json!(null)).await.1;
    let listed = roll(Method::GET).await;
    let [connection] = &listed["connections"].as_array().unwrap()[..] else { panic!("{listed}") };
    assert_eq!((&connection["transport"], &listed["complete"]), (&json!("websocket"), &json!(true)));
    assert_eq!(roll(Method::DELETE).await, listed);
    assert_eq!(alice.end().await, ("disconnected".into(), 4503));
    assert_eq!(roll(Method::GET).await["connections"], json!([]));
}

#[tokio::test]
async fn every_route_that_the_specification_gives_to_the_api_key_refuses_others() {
    let server = World::new().listen().await;
    let (_, spec) = admin(&server, Method::GET, "/openapi.json", json!(null)).await;
    let mut count = 0;
    for (path, methods) in spec["paths"].as_object().unwrap() {
        let path = Vec::from_iter(path.split('/').map(|part| if part.starts_with('{') { "0" } else { part })).join("/");
        for (method, operation) in methods.as_object().unwrap() {
            if operation["description"].as_str().is_some_and(|text| text.contains("Takes the API key")) {
                let call = || request(&server, method.to_uppercase().parse().unwrap(), &path);
                let statuses = [
                    call().send().await.unwrap().status(),
                    call().bearer_auth(token("0")).send().await.unwrap().status(),
                ];
                assert_eq!(statuses, [401, 403], "{method} {path}");
                count += 1;
            }
        }
    }
    assert!(count >= 8, "{count}");
}
