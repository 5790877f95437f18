//! The least client for each transport: it says all its frames at the start, and then shows what comes.

use std::collections::VecDeque;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use reqwest::{RequestBuilder, Response};
use seqline_testkit::{PATIENCE, Socket};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Stage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "that is its name")]
pub(super) enum Transport {
    WebSocket,
    Stream,
    Http2Stream,
    Poll,
    #[cfg(feature = "webtransport")]
    WebTransport,
}

pub(super) struct Client(BoxStream<'static, Value>);

impl Client {
    pub(super) async fn open(stage: &Stage, origin: Option<&str>, frames: &[Value]) -> Self {
        let post = |path| {
            let request = stage.http.post(stage.url(path));
            origin.into_iter().fold(request, |request, origin| request.header("Origin", origin))
        };
        Self(match stage.transport {
            Transport::WebSocket => {
                let mut socket = Socket::open(&stage.server.url, origin).await;
                for frame in frames {
                    socket.send(frame).await;
                }
                stream::unfold(socket, async |mut socket| Some((socket.next().await.ok()?, socket))).boxed()
            }
            Transport::Stream | Transport::Http2Stream => {
                let response = post("/v1/stream").body(body(frames)).send().await.unwrap();
                if response.status() != 200 {
                    return Self(stream::iter([as_frame(response).await]).boxed());
                }
                let frame = |event: String| serde_json::from_str(event.strip_prefix("data: ").unwrap()).unwrap();
                events(response).map(frame).boxed()
            }
            Transport::Poll => {
                let mut poller = Poller { request: post("/v1/poll"), frames: frames.to_vec(), got: VecDeque::new() };
                poller.got = poller.poll().await;
                stream::unfold(poller, async |mut poller| Some((poller.next().await?, poller))).boxed()
            }
            #[cfg(feature = "webtransport")]
            Transport::WebTransport => super::webtransport::say(stage, origin, body(frames).as_bytes()).await,
        })
    }

    /// The next frame that is not a ping, or `None` at the end.
    pub(super) async fn next(&mut self) -> Option<Value> {
        loop {
            let frame = timeout(PATIENCE, self.0.next()).await.expect("a frame comes in time")?;
            if frame["type"] != "ping" {
                return Some(frame);
            }
        }
    }

    pub(super) async fn frame(&mut self) -> Value {
        self.next().await.expect("a frame, not the end")
    }

    /// Expects messages with exactly these numbers as their `seq`, and nothing in between.
    pub(super) async fn expect(&mut self, numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            let frame = self.frame().await;
            assert_eq!((&frame["type"], &frame["seq"]), (&json!("message"), &json!(number)));
        }
    }

    /// Reads to the end, and gives the code and the `retry` of the error that explains it.
    pub(super) async fn ending(mut self) -> (String, bool) {
        let mut last = Value::Null;
        while let Some(frame) = self.next().await {
            last = frame;
        }
        assert!(is_ending(&last), "{last}");
        (last["code"].as_str().unwrap().into(), last["retry"] == true)
    }
}

/// Polls again and again, and hides the seams.
struct Poller {
    request: RequestBuilder,
    /// What the next poll says: `hello`, and the subscriptions with their cursors.
    frames: Vec<Value>,
    got: VecDeque<Value>,
}

impl Poller {
    async fn poll(&mut self) -> VecDeque<Value> {
        let response = self.request.try_clone().unwrap().body(body(&self.frames)).send().await.unwrap();
        let got = match response.status().as_u16() {
            200 => lines(response).await,
            _ => vec![as_frame(response).await],
        };
        let is_live =
            |frame: &Value| got.iter().any(|it| it["type"] == "subscribed" && it["channel"] == frame["channel"]);
        self.frames.retain(|frame| frame["type"] == "hello" || (frame["type"] == "subscribe" && is_live(frame)));
        for moved in got.iter().filter(|frame| frame["type"] != "page" && frame["cursor"].is_string()) {
            for subscribe in self.frames.iter_mut().filter(|frame| frame["channel"] == moved["channel"]) {
                subscribe["after"] = moved["cursor"].clone();
            }
        }
        if got.last().is_some_and(is_ending) {
            self.frames.clear();
        }
        got.into()
    }

    async fn next(&mut self) -> Option<Value> {
        while self.got.is_empty() && self.frames.len() > 1 {
            self.got = self.poll().await;
            self.got.retain(|it| it["type"] != "welcome" && (it["type"] != "subscribed" || it["reset"].is_string()));
        }
        self.got.pop_front()
    }
}

fn is_ending(frame: &Value) -> bool {
    frame["type"] == "error" && frame["ref"].is_null() && frame["channel"].is_null()
}

/// A refusal that came as a status.
async fn as_frame(response: Response) -> Value {
    let mut error = response.json::<Value>().await.unwrap()["error"].take();
    error["type"] = "error".into();
    error
}

pub(super) fn body(frames: &[Value]) -> String {
    frames.iter().map(|frame| format!("{frame}\n")).collect()
}

pub(super) async fn lines(response: Response) -> Vec<Value> {
    response.text().await.unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The text of each server-sent event, read only when it is asked for.
pub(super) fn events(response: Response) -> BoxStream<'static, String> {
    let next = async |(mut response, mut rest): (Response, Vec<u8>)| {
        loop {
            if let Some(end) = memchr::memmem::find(&rest, b"\n\n") {
                let event = String::from_utf8(rest[..end].to_vec()).unwrap();
                return Some((event, (response, rest.split_off(end + 2))));
            }
            rest.extend_from_slice(&response.chunk().await.ok()??);
        }
    };
    stream::unfold((response, Vec::new()), next).boxed()
}
