//! The client over real sockets, TLS and files. Its decisions are tested in the crate's simulation.

mod backend;
mod disk;
mod tls;

use std::sync::Arc;

use seqline_client::{Channel, Data};
use seqline_server::{Config, Server};
use seqline_testkit::{API_KEY, MemoryStore, TOKEN_SECRET};
use tokio::net::TcpListener;

async fn listen() -> (TcpListener, String) {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

async fn serve() -> (String, MemoryStore) {
    let ((socket, url), store) = (listen().await, MemoryStore::new(Default::default(), Default::default(), 1));
    let server = Server::new(Config::new(API_KEY, TOKEN_SECRET), Arc::new(store.clone()));
    tokio::spawn(server.run(socket, Default::default(), std::future::pending()));
    (url, store)
}

fn room() -> Channel {
    "room:a b?#%é".parse().unwrap()
}

fn data(number: u64) -> Data {
    Data::encode(&number).unwrap()
}
