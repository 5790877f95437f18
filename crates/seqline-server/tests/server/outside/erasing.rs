use reqwest::Method;
use serde_json::json;

use super::admin;
use crate::world::{ROOM, World};

#[tokio::test]
async fn an_erased_message_is_gone_from_the_ring_and_readers_are_told() {
    for loses_notifications in [false, true] {
        let world = World::new();
        let (server, mut live) = (world.listen().await, world.alice().await);
        live.subscribe(ROOM, json!({})).await;
        let cursors = world.fill(ROOM, 1..=3).await;
        live.expect(1..=3).await;

        world.lose_notifications(loses_notifications);
        let path = format!("/v1/channels/room:a/messages/{}", cursors[1].as_str().unwrap());
        for _twice in 0..2 {
            assert_eq!(admin(&server, Method::DELETE, &path, json!(null)).await.0, 204);
        }
        let mut late = world.alice().await;
        late.subscribe(ROOM, json!({"after": cursors[0]})).await;
        let erased = late.next().await;
        assert_eq!(
            [&erased["kind"], &erased["cursor"], &erased["data"]],
            [&json!("erased"), &cursors[1], &json!(null)]
        );
        late.expect([3]).await;
        for word in [live.next().await, late.next().await] {
            assert_eq!([&word["kind"], &word["target"], &word["seq"]], [&json!("erase"), &cursors[1], &json!(4)]);
        }
    }
}

#[tokio::test]
async fn erasing_what_is_not_there_is_refused() {
    let server = World::new().listen().await;
    for (cursor, expected) in [("1-000000000000", 404), ("0", 404), ("1", 400)] {
        let path = format!("/v1/channels/room:a/messages/{cursor}");
        assert_eq!(admin(&server, Method::DELETE, &path, json!(null)).await.0, expected);
    }
}
