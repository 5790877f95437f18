//! A file for each command.

pub(crate) mod demo;
pub(crate) mod serve;
pub(crate) mod token;
