use seqline_testkit::{sign, token};
use serde_json::{Value, json};

use super::device;
use crate::world::{ROOM, SECOND, World};

fn signal(data: impl Into<Value>) -> Value {
    json!({"type": "signal", "channel": ROOM, "data": data.into()})
}

#[tokio::test(start_paused = true)]
async fn a_signal_reaches_other_clients_now_and_is_neither_stored_nor_replayed() {
    let world = World::new();
    let (mut phone, mut laptop) = (device(&world, "alice", "phone").await, device(&world, "alice", "laptop").await);
    let mut impostor = device(&world, "bob", "phone").await;
    for client in [&mut phone, &mut laptop, &mut impostor] {
        client.subscribe(ROOM, json!({})).await;
    }
    // A request of its own, as the uplink of an HTTP transport is.
    let uplink = device(&world, "alice", "phone").await;
    uplink.send(signal(1));
    for client in [&mut laptop, &mut impostor] {
        assert_eq!(client.next().await, json!({"type": "signal", "channel": ROOM, "from": "alice", "data": 1}));
    }
    let mut late = world.sign_in(&token("carol")).await;
    assert_eq!(late.subscribe(ROOM, json!({"after": "0"})).await["head"], "0");
    tokio::join!(phone.expect_nothing(), late.expect_nothing());
}

#[tokio::test(start_paused = true)]
async fn a_signal_needs_the_grant_and_has_limits_of_its_own() {
    let world = World::with(|config, _| (config.limits.signal_size, config.limits.signals_per_second) = (10, 1));
    let mut reader = world.sign_in(&sign(&json!({"sub": "r", "exp": 4e9, "seqline": {"subscribe": [ROOM]}}))).await;
    assert_eq!(reader.ask(signal(1)).await["code"], "forbidden");
    let mut alice = world.alice().await;
    let error = alice.ask(signal("far too long a text")).await;
    assert!(error["message"].as_str().unwrap().contains("limits.signal_size"), "{error}");
    (0..3).for_each(|number| alice.send(signal(number)));
    let error = alice.next().await;
    assert!(error["message"].as_str().unwrap().contains("limits.signals_per_second"), "{error}");
    alice.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_loses_signals_and_no_message() {
    let world = World::with(|config, _| config.limits.output_size = 500);
    let (alice, mut bob) = (world.alice().await, world.sign_in(&token("bob")).await);
    bob.subscribe(ROOM, json!({})).await;
    world.fill(ROOM, 1..=20).await;
    (0..50).for_each(|number| alice.send(signal(number)));
    tokio::time::sleep(2 * SECOND).await;
    bob.expect(1..=20).await;
    alice.send(signal("now"));
    assert_eq!(bob.next().await["data"], "now");
}
