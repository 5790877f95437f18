use std::time::Duration;

use seqline_testkit::{API_KEY, Faults, sign};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::world::{ROOM, SECOND, World, fates, publish};

#[tokio::test(start_paused = true)]
async fn a_bad_message_fails_alone() {
    let world = World::with(|config, _| (config.limits.message_size, config.limits.message_depth) = (20, 2));
    let messages = json!([
        {"id": "a", "data": 1}, {"id": "b", "data": "x".repeat(19)}, {"id": "c", "data": [[[1]]]},
        {"id": "", "data": 1}, {"id": "d"}, {"id": "a", "data": 2}, {"id": "e", "data": null},
    ]);
    let results = world.alice().await.publish(ROOM, messages).await;
    assert_eq!(fates(&results), ["stored", "too_large", "too_deep", "bad_id", "bad_request", "id_reused", "stored"]);
    assert_eq!((&results[1]["id"], &results[6]["seq"]), (&json!("b"), &json!(2)));
}

#[tokio::test(start_paused = true)]
async fn the_rate_holds_back_a_message_and_all_after_it_on_every_connection() {
    let world = World::with(|config, _| (config.limits.sends_per_second, config.limits.send_burst) = (10, 2));
    let batch = json!([{"id": "a", "data": 1}, {"id": "b", "data": 1}, {"id": "c", "data": 1}, {"id": ""}]);
    let results = world.alice().await.publish(ROOM, batch).await;
    assert_eq!(fates(&results), ["stored", "stored", "rate_limited", "rate_limited"]);
    assert!(
        results[2]["error"]["retry"] == true && results[2]["error"]["message"].to_string().contains("sends_per_second")
    );

    let mut other_tab = world.alice().await;
    assert_eq!(fates(&other_tab.publish(ROOM, json!([{"id": "c", "data": 1}])).await), ["rate_limited"]);
    sleep(Duration::from_millis(results[2]["error"]["retry_after_ms"].as_u64().unwrap())).await;
    assert_eq!(other_tab.publish(ROOM, json!([{"id": "c", "data": 1}])).await[0]["seq"], 3);
}

#[tokio::test(start_paused = true)]
async fn a_stored_message_is_a_duplicate_even_after_its_grant_is_gone() {
    let world = World::new();
    world.alice().await.publish(ROOM, json!([{"id": "a", "data": 1}])).await;
    let mut demoted = world.sign_in(&sign(&json!({"sub": "alice", "exp": 4e9}))).await;
    let results = demoted.publish(ROOM, json!([{"id": "a", "data": 1}, {"id": "b", "data": 2}])).await;
    assert_eq!(fates(&results), ["duplicate", "forbidden"]);
}

#[tokio::test(start_paused = true)]
async fn a_resend_from_before_the_dedupe_window_is_too_old() {
    let world = World::with(|_, policy| policy.dedupe_window = 60 * SECOND);
    let message = json!([{"id": "a", "data": 1, "first_sent": world.now_ms()}]);
    assert_eq!(fates(&world.alice().await.publish(ROOM, message.clone()).await), ["stored"]);
    sleep(61 * SECOND).await;
    assert_eq!(fates(&world.alice().await.publish(ROOM, message).await), ["too_old"]);
}

#[tokio::test(start_paused = true)]
async fn a_store_fault_answers_the_whole_batch_and_the_resend_finds_what_landed() {
    let (world, batch) = (World::new(), json!([{"id": "a", "data": 1}, {"id": "b", "data": 2}]));
    let mut client = world.alice().await;
    world.store.set_faults(Faults { lose_answer: 1.0, ..Faults::default() });
    let error = client.ask(publish(ROOM, batch.clone())).await;
    assert_eq!(
        (&error["code"], &error["retry"], &error["channel"]),
        (&json!("store_unavailable"), &json!(true), &json!(ROOM))
    );
    world.store.set_faults(Faults::default());
    assert_eq!(fates(&client.publish(ROOM, batch).await), ["duplicate", "duplicate"]);
}

#[tokio::test(start_paused = true)]
async fn late_bytes_from_a_dead_connection_cause_no_duplicate_and_no_swap() {
    let world = World::new();
    let (mut dead, mut new) = (world.alice().await, world.alice().await);
    new.publish(ROOM, json!([{"id": "a", "data": 1}])).await;
    dead.publish(ROOM, json!([{"id": "a", "data": 1}, {"id": "b", "data": 2}])).await;
    new.publish(ROOM, json!([{"id": "b", "data": 2}, {"id": "c", "data": 3}])).await;
    new.subscribe(ROOM, json!({"after": "0"})).await;
    new.expect(1..=3).await;
    new.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn requests_keep_their_order_in_a_channel_and_nothing_delays_a_pong() {
    let world = World::new();
    let mut client = world.alice().await;
    world.slow_store(SECOND);
    let started = Instant::now();
    for id in ["a", "b", "c"] {
        client.send(publish(ROOM, json!([{"id": id, "data": 1}])));
    }
    client.send(json!({"type": "history", "channel": ROOM}));
    client.send(json!({"type": "unsubscribe", "channel": "room:other"}));
    assert_eq!(client.ask(json!({"type": "ping", "ref": 1.5})).await, json!({"type": "pong", "ref": 1.5}));
    assert_eq!((client.next().await["type"].as_str(), started.elapsed()), (Some("unsubscribed"), Duration::ZERO));
    for seq in 1..=3 {
        assert_eq!(client.next().await["results"][0]["seq"], seq);
    }
    assert_eq!(client.next().await["messages"].as_array().unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_client_far_ahead_of_its_answers_is_held_back_and_loses_nothing() {
    let world = World::with(|config, _| config.limits.frame_size = 2000);
    let mut client = world.sign_in(API_KEY).await;
    world.slow_store(SECOND / 10);
    let started = Instant::now();
    (1..=100).for_each(|id| client.send(publish(ROOM, json!([{"id": id.to_string(), "data": 1}]))));
    for seq in 1..=100 {
        assert_eq!(client.next().await["results"][0]["seq"], seq);
    }
    assert!(started.elapsed() > SECOND / 2, "all were taken in at once");
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_frame_harms_nothing_else() {
    let world = World::with(|config, _| config.limits.batch_messages = 2);
    let mut client = world.alice().await;
    client.subscribe(ROOM, json!({})).await;
    for (frame, code) in [
        ("{nonsense".to_owned(), "bad_request"),
        ("[]".to_owned(), "bad_request"),
        (json!({"type": "teleport"}).to_string(), "unknown_type"),
        (json!({"type": "hello"}).to_string(), "bad_request"),
        (json!({"type": "history", "channel": ROOM, "after": "0", "before": "0"}).to_string(), "bad_request"),
        (publish("$system", json!([])).to_string(), "bad_channel"),
        (publish(ROOM, json!([1, 2, 3])).to_string(), "too_many_messages"),
    ] {
        assert_eq!(client.ask(&frame).await["code"], code, "{frame}");
    }
    world.fill(ROOM, 1..=1).await;
    client.expect([1]).await;
}

#[tokio::test(start_paused = true)]
async fn tiny_malformed_messages_cannot_pile_up_huge_answers() {
    let client = World::new().alice().await;
    (0..300).for_each(|_| client.send(publish(ROOM, json!(vec![0; 1000]))));
    sleep(SECOND).await;
    assert!((1..1 << 20).contains(&client.0.reader.backlog()), "{}", client.0.reader.backlog());
}
