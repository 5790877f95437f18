use seqline_testkit::{Process, Socket, eventually};
use serde_json::json;

use crate::place::{Place, assert_refused};

#[tokio::test]
async fn flags_beat_variables_which_beat_a_file_as_people_save_it() {
    let place = Place::new();
    let file =
        "\u{feff}data = 'file'\r\n\r\nheartbeat = '1s'\r\ndedupe_window = '2s'\r\n[limits]\r\nmessage_size = '1 KiB'";
    place.write("seqline.toml", file);
    let mut command = place.command(&["serve", "--data", "flag"]);
    command.envs([("SEQLINE_DATA", "variable"), ("SEQLINE_HEARTBEAT", "3s"), ("SEQLINE_LISTEN", "127.0.0.1:0")]);
    let server = Process::start(&mut command).await;
    let welcome = Socket::open(&server.url, None)
        .await
        .ask(json!({"type": "hello", "token": place.read("flag/api_key").trim()}))
        .await;
    assert_eq!(
        [&welcome["heartbeat_ms"], &welcome["dedupe_ms"], &welcome["limits"]["message_bytes"]],
        [3000, 2000, 1024]
    );
}

#[tokio::test]
async fn rules_in_the_file_open_and_trim_channels() {
    let place = Place::new();
    place.write(
        "seqline.toml",
        "sweep_interval = '10ms'\n[[channels]]\nmatch = 'news:*'\nkeep_last = 1\nsubscribe = 'anyone'\n",
    );
    let server = place.serve().await;
    for data in [1, 2] {
        place.call(&server, "/v1/channels/news:a/messages", Some(json!({"data": data}))).await;
    }
    eventually("one is trimmed", async || place.call(&server, "/v1/channels/news:a", None).await.1["floor"] != "0")
        .await;
    let mut guest = Socket::open(&server.url, None).await;
    guest.ask(json!({"type": "hello"})).await;
    assert_eq!(guest.ask(json!({"type": "history", "channel": "news:a"})).await["messages"][0]["data"], 2);
}

#[tokio::test]
async fn a_mistake_in_the_file_is_named_with_its_line() {
    const HOOK: &str =
        "[[webhooks]]\nurl = 'http://me:pw@a/?key=1'\nsecret = 'whsec_MDEyMzQ1Njc4OWFiY2RlZg=='\nmatch = '*'\n";
    let place = Place::new();
    for (file, words) in [
        ("\n\nlisen = 'x'", ["line 3", "`lisen`", "`listen`"]),
        ("[limits]\r\nmesage_size = 1", ["line 2", "`limits.mesage_size`", "`limits.message_size`"]),
        ("message_size = 1", ["line 1", "`message_size`", "`limits.message_size`"]),
        ("[limit]\nsubscriptions = 1", ["line 1", "`limit`", "`limits`"]),
        ("[limits]\nheartbeat = '1s'", ["line 2", "`heartbeat`", "top of the file"]),
        ("[[channels]]\nmatch = 'a'\nkepp = '1d'", ["line 3", "`kepp`", "`keep`"]),
        ("[[channels]]\nkeep = '1d'", ["line 1", "needs", "`match`"]),
        ("[channels]\nmatch = 'a'", ["line 1", "[[channels]]", "double"]),
        ("[[channels]]\nmatch = 'a*b'", ["line 2", "`match`", "prefix"]),
        ("[[channels]]\nmatch = 'a'\npublish = 'anyone'", ["line 3", "`publish`", "takes a user"]),
        ("[[webhooks]]\nurl = 'example.com/hook'", ["line 2", "`url`", "http://"]),
        ("[[webhooks]]\nurl = 'http://a'\nmatch = '*'", ["line 1", "`secret`", "openssl"]),
        ("[[webhooks]]\nsecret = 'hunter2'", ["line 2", "`secret`", "base64"]),
        ("[webhooks]\nurl = 'http://a'", ["line 1", "[[webhooks]]", "double"]),
        (&[HOOK, HOOK].concat(), ["two webhooks", "\"http://a/\"", "`name`"]),
        ("[[issuers]]\niss = 'a'\njwks_url = 'http://a'", ["line 1", "`aud`", "other services"]),
        ("[[issuers]]\npublic_key = 'key.pem'", ["line 2", "`public_key`", "the key itself"]),
        ("[[channels]]\nmatch = 'a'\npublish = 'ask'", ["rule", "\"ask\"", "backend.url"]),
        ("[backend]\nurl = 'http://a'", ["backend.url", "backend.secret", "openssl"]),
        ("[backend]\nheaders = ['Cookie']", ["line 2", "`cookie`", "backend.cookies"]),
        (
            "[backend]\nurl = 'http://a'\nsecret = 'whsec_MDEyMzQ1Njc4OWFiY2RlZg=='\ncookies = ['sid']",
            ["cookies", "allowed_origins", "https://example.com"],
        ),
        ("path_prefix = '/a/{b}'", ["line 1", "`path_prefix`", "\"/realtime\""]),
        ("tls = 'cert.pem'", ["line 1", "section", "[tls]"]),
        ("[tls]\ncertificate = 'a'", ["line 2", "`tls.certificate`", "`tls.cert`"]),
        ("[webtransport]\nurl = 'example.com'", ["line 2", "`webtransport.url`", "/v1/wt"]),
        ("keep = 30", ["line 1", "`keep`", "\"30d\""]),
        ("allowed_origins = ['example.com']", ["line 1", "`allowed_origins`", "https://example.com"]),
        ("[limits]\nsubscriptions = 0", ["line 2", "`limits.subscriptions`", "from 1"]),
        ("keep = '1d'\nkeep = '2d'", ["seqline.toml", "line 2", "duplicate"]),
        ("k\0e\0e\0p\0", ["seqline.toml", "not UTF-8", "save it"]),
    ] {
        place.write("seqline.toml", file);
        assert_refused(&mut place.command(&["serve", "--listen", "127.0.0.1:0"]), &words).await;
    }
}

#[tokio::test]
async fn a_bad_variable_or_a_missing_file_is_named() {
    let place = Place::new();
    assert_refused(place.command(&["serve"]).env("SEQLINE_HEARTBEAT", "soon"), &["SEQLINE_HEARTBEAT", "\"soon\""])
        .await;
    assert_refused(place.command(&["serve"]).env("SEQLINE_LIMITS_MESSAGE_SIZE", "2MiB"), &["limits.frame_size"]).await;
    assert_refused(&mut place.command(&["serve", "--config", "absent.toml"]), &["cannot read absent.toml"]).await;
}
