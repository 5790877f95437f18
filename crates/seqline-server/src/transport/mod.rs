//! The ways in which frames travel. A transport knows nothing of channels.

pub(crate) mod http;
mod text;
pub(crate) mod websocket;
