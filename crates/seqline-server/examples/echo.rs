//! A server with a WebSocket echo, for scripts/autobahn. It prints the echo's URL and runs until it is killed.

use std::{future, io, net::Ipv4Addr, sync::Arc};

use seqline_server::{Config, Server, echo_route};
use seqline_store::{Clock, Policy};
use seqline_testkit::{API_KEY, MemoryStore, TOKEN_SECRET};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> io::Result<()> {
    let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    println!("ws://{}/echo", socket.local_addr()?);
    let store = MemoryStore::new(Policy::default(), Clock::default(), 0);
    Server::new(Config::new(API_KEY, TOKEN_SECRET), Arc::new(store)).run(socket, echo_route(), future::pending()).await;
    Ok(())
}
