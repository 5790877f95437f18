use proptest::{prelude::*, test_runner::RngSeed};
use seqline_protocol::{ClientFrame, Cursor, Data, UserId};
use serde_json::Value;

fn json() -> impl Strategy<Value = Value> {
    let text = "[ \"\\\\\n\t\\[{a🎉]{0,6}";
    let leaf = prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::from), text.prop_map(Value::from)];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_cursor_reads_back(seq in 0..1_u64 << 53, mark: u64) {
        let cursor = Cursor::new(seq, mark);
        prop_assert_eq!(cursor.to_string().parse(), Ok(cursor));
    }

    #[test]
    fn spacing_never_changes_data(value in json()) {
        let data: Data = format!("{value:#}").parse().unwrap();
        prop_assert_eq!(data.as_str(), value.to_string());
    }

    #[test]
    fn no_two_users_share_a_channel(a in "[%2F/*a]{1,3}", b in "[%2F/*a]{1,3}") {
        let channel = |user: &str| user.parse::<UserId>().unwrap().channel().unwrap();
        prop_assert_eq!(channel(&a) == channel(&b), a == b);
    }

    #[test]
    fn any_value_in_any_field_gives_a_frame_or_a_worded_error(
        kind in "hello|auth|subscribe|publish|history",
        field in "ref|token|user|client|channel|after|before|last|limit|messages",
        value in json(),
    ) {
        let mut frame = serde_json::json!({"type": kind, "token": "t", "channel": "a", "messages": []});
        frame[&field] = value;
        if let Err(refusal) = ClientFrame::decode(&frame.to_string(), 10) {
            let message = refusal.error.message;
            prop_assert!(message.contains(&field) || message.contains("cursor"), "{}", message);
        }
    }
}
