//! The Seqline server: a [`Server`] puts a store behind WebSocket, HTTP and WebTransport.
//!
//! This crate is the inside of the `seqline` binary, whose settings and routes are the stable interface.

mod api;
mod auth;
mod config;
mod connection;
mod history;
mod hub;
mod listener;
mod meter;
mod node;
mod publish;
mod registry;
mod server;
mod tls;
mod transport;

pub use config::{Access, Certificate, Config, Limits, Rule, WebTransport};
pub use connection::{Close, Connection, Output};
pub use listener::Listeners;
pub use server::Server;
#[cfg(feature = "echo")]
pub use transport::websocket::echo::echo_route;
