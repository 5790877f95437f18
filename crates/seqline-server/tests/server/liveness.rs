use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::world::{ROOM, SECOND, World};

#[tokio::test(start_paused = true)]
async fn a_connection_without_a_hello_is_ended() {
    let (world, started) = (World::new(), Instant::now());
    assert_eq!((world.connect().end().await, started.elapsed()), (("timeout".into(), 4508), 10 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_silent_client_is_pinged_twice_and_given_up() {
    let (world, started) = (World::new(), Instant::now());
    let mut client = world.alice().await;
    for beat in [15, 30] {
        assert_eq!((client.next().await, started.elapsed()), (json!({"type": "ping"}), beat * SECOND));
    }
    assert_eq!((client.end().await, started.elapsed()), (("timeout".into(), 4508), SECOND * 75 / 2));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_answers_stays() {
    let mut client = World::new().alice().await;
    for _ in 0..20 {
        assert_eq!(client.next().await["type"], "ping");
        client.send(json!({"type": "pong"}));
    }
}

#[tokio::test(start_paused = true)]
async fn one_idle_direction_is_enough_for_a_ping() {
    let world = World::new();
    let (mut talker, mut listener) = (world.alice().await, world.alice().await);
    listener.subscribe(ROOM, json!({})).await;
    for number in 1..=3 {
        sleep(4 * SECOND).await;
        talker.send(json!({"type": "pong"}));
        world.fill(ROOM, number..=number).await;
    }
    listener.expect(1..=3).await;
    for client in [&mut talker, &mut listener] {
        assert_eq!(timeout(4 * SECOND, client.next()).await.unwrap()["type"], "ping");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_frames_is_refused_and_slowed_to_the_rate() {
    let world = World::with(|config, _| (config.limits.frames_per_second, config.limits.frame_burst) = (10, 5));
    let (mut client, started) = (world.alice().await, Instant::now());
    (0..100).for_each(|_| client.send(json!({"type": "ping"})));
    let mut refused = 0;
    for _ in 0..100 {
        let answer = client.next().await;
        refused += usize::from(answer["code"] == "rate_limited" && answer["retry"] == true);
    }
    assert!(refused > 30 && started.elapsed() > 4 * SECOND, "{refused} refused in {:?}", started.elapsed());
}
