//! The ways in which frames travel. A transport knows nothing of channels.

pub(crate) mod http;
mod socket;
mod text;
pub(crate) mod websocket;
#[cfg_attr(not(feature = "webtransport"), path = "webtransport/absent.rs")]
pub(crate) mod webtransport;
