//! `seqline serve`: opens the store, listens, says how to reach it, and runs until a signal.

use std::{
    io::{self, Write},
    net::SocketAddr,
};

use anyhow::{Context, Result, bail};
use axum::Router;
use futures_util::{FutureExt, future::OptionFuture};
use seqline_server::{Config, Listeners, Server};
use tokio::net::{TcpListener, TcpSocket};

use crate::{
    keys::{self, Key},
    open_files,
    settings::{Settings, Source, values},
    signals, storage,
};

/// The chat's first room, so that the example message shows up there.
const LOBBY: &str = "room:lobby";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The address to listen on [default: 127.0.0.1:7878]
    #[arg(long, value_name = "HOST:PORT", value_parser = values::address)]
    listen: Option<SocketAddr>,
    /// Keep messages in Redis or Valkey, shared with other nodes [default: SQLite in the data folder]
    #[arg(long, value_name = "redis://…")]
    store: Option<String>,
    #[command(flatten)]
    source: Source,
}

/// Runs the server. `demo` gives the routes of the chat.
pub(crate) async fn run(args: Args, demo: Option<fn(&Config) -> Router>) -> Result<()> {
    let mut settings = Settings::load(&args.source)?;
    // Parsed here, because clap would repeat a bad value, password and all.
    if let Some(url) = &args.store {
        settings.store = Some(url.parse().context("--store")?);
    }
    if demo.is_some() {
        settings.turn_presence_on("room:*".parse().expect("this is a pattern"));
    }
    let stop = signals::stop().context("cannot listen for signals")?;
    open_files::raise_limit();
    let socket = bind(args.listen.unwrap_or(settings.listen))?;
    let (bound, listeners) = (socket.local_addr()?, Listeners::open(socket, &settings.server)?);
    let store = storage::open_store(&settings).await?;
    let ingest = storage::open_ingest(&settings, store.clone()).await?;

    // Only now, with the folder locked, may keys be made in it.
    let curl_key = keys::in_shell(&settings, LOBBY)?;
    settings.server.api_key = Key::Api.find_or_make(&settings)?;
    settings.server.token_secret = Key::TokenSecret.find_or_make(&settings)?;
    if settings.server.api_key.len().min(settings.server.token_secret.len()) < 32 {
        tracing::warn!("the API key or the token secret is short enough to guess; use 32 random characters or more");
    }
    // Nobody may be reading standard output, and that is no reason not to serve.
    let _ = greet(bound, &settings, &curl_key, demo.is_some());

    let extra = demo.map(|routes| routes(&settings.server)).unwrap_or_default();
    let stop =
        stop.inspect(|()| tracing::info!("stopping: finishing accepted writes, and telling clients to come back"));
    let stop = stop.shared();
    let ingesting = OptionFuture::from(ingest.map(|ingest| ingest.run(stop.clone())));
    tokio::join!(Server::new(settings.server_config(), store).run(listeners, extra, stop), ingesting);
    Ok(())
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        // After a restart every client comes back at once. The system cuts this to its own maximum.
        socket.listen(65_535)
    };
    match listen() {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            bail!("{address} is already in use: stop the program that has the port, or choose another with --listen")
        }
        result => result.with_context(|| format!("cannot listen on {address}")),
    }
}

fn greet(bound: SocketAddr, settings: &Settings, key: &str, is_demo: bool) -> io::Result<()> {
    let url = settings.local_url(bound);
    let mut text = format!("Seqline is listening on {}\n", settings.url(bound));
    text += &match &settings.store {
        Some(url) => format!("Its data is in Redis at {url}\n"),
        None => format!("Its data is in {}\n", std::path::absolute(&settings.data)?.display()),
    };
    if is_demo {
        text += &format!("\nOpen {url} in two windows to chat. Anyone who can reach it can sign in, under any name.\n");
    }
    text += &format!(
        "\nPublish a message:\n  curl {url}/v1/channels/{LOBBY}/messages \
         -H \"Authorization: Bearer {key}\" -d '{{\"data\": {{\"text\": \"Hello\"}}}}'\n"
    );
    io::stdout().write_all(text.as_bytes())
}
