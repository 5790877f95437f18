//! What every transport promises.

use std::time::Duration;

use seqline_testkit::{API_KEY, eventually, sign, token};
use serde_json::{Value, json};

use super::{Client, Stage, Transport, hello, subscribe};
use crate::world::{ROOM, World, fates, publish};

macro_rules! contract {
    ($($story:ident,)*) => {
        contract!(websocket WebSocket: $($story)*);
        contract!(stream Stream: $($story)*);
        contract!(http2_stream Http2Stream: $($story)*);
        contract!(poll Poll: $($story)*);
        #[cfg(feature = "webtransport")]
        contract!(webtransport WebTransport: $($story)*);
    };
    ($module:ident $transport:ident: $($story:ident)*) => {
        mod $module {$(
            #[tokio::test]
            async fn $story() {
                super::$story(super::Transport::$transport).await;
            }
        )*}
    };
}

contract! {
    resumes_from_a_cursor_and_goes_live,
    a_quiet_channel_gives_a_cursor_to_come_back_with,
    a_bad_cursor_gives_an_error_or_a_reset_and_the_channel_stays_usable,
    publishes_keep_their_order_and_are_stored_once,
    a_refused_request_fails_alone,
    a_bad_start_ends_the_connection_before_any_frame_runs,
    a_foreign_origin_is_refused,
    an_expiring_token_ends_delivery,
    a_reader_that_stalls_delays_nobody_and_then_catches_up,
    a_reader_that_never_reads_again_is_dropped,
    a_client_that_leaves_frees_its_place,
    the_largest_message_travels_both_ways,
    a_frame_past_the_limit_is_explained,
    stopping_tells_clients_to_come_back,
}

/// Publishes far more than the buffers between the server and a reader hold. Returns how many messages that is.
pub(super) async fn flood(world: &World) -> u64 {
    let mut backend = world.sign_in(API_KEY).await;
    for number in 0..60 {
        backend.publish(ROOM, json!([{"id": number.to_string(), "data": "x".repeat(30_000)}])).await;
    }
    60
}

async fn has_a_place(world: &World) -> bool {
    world.connect().ask(hello(&token("alice"))).await["type"] == "welcome"
}

async fn resumes_from_a_cursor_and_goes_live(transport: Transport) {
    let stage = Stage::new(transport).await;
    let cursors = stage.world.fill(ROOM, 1..=450).await;
    let mut client = stage.alice(&[subscribe(ROOM, cursors[1].clone())]).await;
    let subscribed = json!({"type": "subscribed", "channel": ROOM, "cursor": cursors[1], "head": cursors[449]});
    assert_eq!(client.frame().await, subscribed);
    client.expect(3..=450).await;
    tokio::join!(client.expect(451..=453), stage.world.fill(ROOM, 451..=453));
}

async fn a_quiet_channel_gives_a_cursor_to_come_back_with(transport: Transport) {
    let stage = Stage::new(transport).await;
    let cursor = stage.alice(&[subscribe(ROOM, Value::Null)]).await.frame().await["cursor"].take();
    stage.world.fill(ROOM, 1..=3).await;
    let mut client = stage.alice(&[subscribe(ROOM, cursor)]).await;
    client.frame().await;
    client.expect(1..=3).await;
}

async fn a_bad_cursor_gives_an_error_or_a_reset_and_the_channel_stays_usable(transport: Transport) {
    let stage = Stage::with(transport, |_, policy| policy.retention.keep_last = Some(2)).await;
    let cursors = stage.world.fill(ROOM, 1..=5).await;
    seqline_store::Store::sweep(&stage.world.store).await.unwrap();

    let mut client = stage.alice(&[subscribe(ROOM, "3-nonsense"), subscribe(ROOM, cursors[0].clone())]).await;
    let error = client.frame().await;
    assert_eq!([&error["code"], &error["channel"]], ["bad_cursor", ROOM]);
    assert_eq!(client.frame().await["reset"], "expired");
    client.expect(4..=5).await;

    let mut client = stage.alice(&[subscribe(ROOM, "4-000000000000")]).await;
    assert_eq!(client.frame().await["reset"], "rewound");
    stage.world.fill(ROOM, 6..=6).await;
    client.expect([6]).await;
}

async fn publishes_keep_their_order_and_are_stored_once(transport: Transport) {
    let stage = Stage::new(transport).await;
    let batch = |ids: &[u64]| publish(ROOM, ids.iter().map(|id| json!({"id": id.to_string(), "data": id})).collect());
    let mut client = stage.alice(&[batch(&[1, 2]), batch(&[3])]).await;
    client.frame().await;
    assert_eq!(client.frame().await["results"][0]["seq"], 3);
    let ack = stage.alice(&[batch(&[2, 3, 4])]).await.frame().await;
    assert_eq!(fates(ack["results"].as_array().unwrap()), ["duplicate", "duplicate", "stored"]);
    let page = stage.alice(&[json!({"type": "history", "channel": ROOM})]).await.frame().await;
    assert!(page["messages"].as_array().unwrap().iter().map(|it| it["data"].as_u64().unwrap()).eq(1..=4), "{page}");
}

async fn a_refused_request_fails_alone(transport: Transport) {
    let stage = Stage::new(transport).await;
    let frames = [json!({"type": "shout", "ref": 1}), json!({"type": "subscribe", "channel": "secret", "ref": 2})];
    let mut client = stage.alice(&[&frames[..], &[subscribe(ROOM, "0")]].concat()).await;
    let mut answers = [client.frame().await, client.frame().await, client.frame().await];
    answers.sort_by_key(|answer| answer["ref"].as_u64());
    assert_eq!(
        [&answers[0]["type"], &answers[1]["code"], &answers[2]["code"]],
        ["subscribed", "unknown_type", "forbidden"]
    );
    stage.world.fill(ROOM, 1..=1).await;
    client.expect([1]).await;
}

async fn a_bad_start_ends_the_connection_before_any_frame_runs(transport: Transport) {
    let stage = Stage::new(transport).await;
    for (first, code) in [
        (hello("wrong"), "unauthorized"),
        (json!({"type": "hello", "token": token("bob"), "user": "alice"}), "user_mismatch"),
        (json!("no frame"), "bad_request"),
        (subscribe(ROOM, "0"), "bad_request"),
    ] {
        let client = stage.open(&[first, publish(ROOM, json!([{"id": "a", "data": 1}]))]).await;
        assert_eq!(client.ending().await, (code.into(), false));
    }
    assert_eq!(stage.world.store.stored(), 0);
}

async fn a_foreign_origin_is_refused(transport: Transport) {
    let stage =
        Stage::with(transport, |config, _| config.allowed_origins = Some(vec!["https://app.example".into()])).await;
    let frames = [hello(&token("alice"))];
    for origin in ["https://app.example.org", "http://127.0.0.1:1", "null"] {
        assert_eq!(Client::open(&stage, Some(origin), &frames).await.ending().await, ("forbidden".into(), false));
    }
    for origin in ["https://app.example", &stage.server.url] {
        assert_eq!(Client::open(&stage, Some(origin), &frames).await.frame().await["type"], "welcome");
    }
}

async fn an_expiring_token_ends_delivery(transport: Transport) {
    let stage = Stage::new(transport).await;
    let token = sign(&json!({"sub": "alice", "exp": (stage.world.now_ms() + 700) as f64 / 1000.0}));
    let client = stage.open(&[hello(&token), subscribe("user:alice", "0")]).await;
    assert_eq!(client.ending().await, ("token_expired".into(), false));
}

async fn a_reader_that_stalls_delays_nobody_and_then_catches_up(transport: Transport) {
    let stage = Stage::with(transport, |config, _| config.limits.ring_size = 64 << 10).await;
    let frames = [subscribe(ROOM, Value::Null)];
    let (mut stalled, mut other) = (stage.alice(&frames).await, stage.alice(&frames).await);
    tokio::join!(stalled.frame(), other.frame());
    let count = flood(&stage.world).await;
    other.expect(1..=count).await;
    stalled.expect(1..=count).await;
}

async fn a_reader_that_never_reads_again_is_dropped(transport: Transport) {
    let stage = Stage::with(transport, |config, _| {
        (config.heartbeat, config.limits.connections_per_user) = (Duration::from_millis(300), 1);
    })
    .await;
    flood(&stage.world).await;
    let _stalled = stage.alice(&[subscribe(ROOM, "0")]).await;
    eventually("its place is free", async || has_a_place(&stage.world).await).await;
}

async fn a_client_that_leaves_frees_its_place(transport: Transport) {
    let stage = Stage::with(transport, |config, _| {
        // No timeout may do the freeing.
        (config.heartbeat, config.poll_hold) = (Duration::from_secs(600), Duration::from_secs(600));
        config.limits.connections_per_user = 1;
    })
    .await;
    let frames = [hello(&token("alice")), subscribe(ROOM, "0")];
    let listen = async { stage.open(&frames).await.ending().await };
    tokio::select! {
        ending = listen => panic!("it ended with {ending:?}"),
        () = async {
            eventually("it has subscribed", async || stage.world.store.locates() > 0).await;
            assert_eq!(stage.open(&frames).await.ending().await, ("too_many_connections".into(), true));
        } => {}
    }
    eventually("its place is free", async || has_a_place(&stage.world).await).await;
}

async fn the_largest_message_travels_both_ways(transport: Transport) {
    let stage = Stage::with(transport, |config, _| config.limits.message_size = 600_002).await;
    let data = "é\n😀".repeat(75_000);
    let ack = stage.alice(&[publish(ROOM, json!([{"id": "a", "data": data}]))]).await.frame().await;
    assert_eq!(ack["results"][0]["seq"], 1, "{ack}");
    let mut client = stage.alice(&[subscribe(ROOM, "0")]).await;
    client.frame().await;
    assert!(client.frame().await["data"] == data);
}

async fn a_frame_past_the_limit_is_explained(transport: Transport) {
    let stage = Stage::with(transport, |config, _| config.limits.frame_size = 2000).await;
    let client = stage.open(&[hello(&token("alice")), json!({"type": "ping", "padding": "x".repeat(2000)})]).await;
    assert_eq!(client.ending().await, ("too_large".into(), false));
}

async fn stopping_tells_clients_to_come_back(transport: Transport) {
    let mut stage = Stage::new(transport).await;
    let stop = std::mem::replace(&mut stage.server.stop, tokio::sync::oneshot::channel().0);
    let listen = async { stage.alice(&[subscribe(ROOM, "0")]).await.ending().await };
    let (ending, ()) = tokio::join!(listen, async {
        eventually("it has subscribed", async || stage.world.store.locates() > 0).await;
        drop(stop);
    });
    assert_eq!(ending, ("shutting_down".into(), true));
    stage.server.task.await.unwrap();
}
