//! Starts Seqline as a scenario needs it. Durability is always the default: synced before the ack and the delivery.

use std::path::Path;

use anyhow::Result;
use seqline_load::{Credentials, Seqline};

use super::Server;
use crate::process::{self, Process, SERVER_CORE, pinned};

const API_KEY: &str = "the-benchmarks-api-key-0123456789";
pub(crate) const TOKEN_SECRET: &str = "the-benchmarks-token-secret-0123456789";
/// Users are still metered, but at rates that a benchmark can't reach.
const RATES: [&str; 4] = ["SENDS_PER_SECOND", "SEND_BURST", "FRAMES_PER_SECOND", "FRAME_BURST"];

#[derive(Clone, Copy)]
pub(crate) struct Setup {
    pub(crate) cores: &'static str,
    pub(crate) random_ids: bool,
    /// Keeps messages for 10 s and ids for 20 s, so that trimming runs all the time.
    pub(crate) trims: bool,
    /// Leaves the rate limits as they come, and has publishers use the API key.
    pub(crate) default_limits: bool,
}

impl Default for Setup {
    fn default() -> Self {
        Self { cores: SERVER_CORE, random_ids: false, trims: false, default_limits: false }
    }
}

impl Setup {
    pub(crate) fn dialect(self) -> Seqline {
        let users = Credentials::TokenSecret(TOKEN_SECRET.into());
        let publishers = if self.default_limits { Credentials::ApiKey(API_KEY.into()) } else { users.clone() };
        Seqline { prefix: "room:".into(), subscribers: users, publishers, random_ids: self.random_ids }
    }

    /// Starts it on the data in `folder`.
    pub(crate) fn start(self, folder: &Path) -> Result<Process> {
        let (address, program) = (process::free_address()?, std::env::current_exe()?.with_file_name("seqline"));
        let mut command = pinned(self.cores, program, folder);
        command.args(["serve", "--listen", &address.to_string()]);
        command.envs([("SEQLINE_API_KEY", API_KEY), ("SEQLINE_TOKEN_SECRET", TOKEN_SECRET)]);
        if !self.default_limits {
            command.envs(RATES.map(|rate| (format!("SEQLINE_LIMITS_{rate}"), "1000000000")));
        }
        if self.trims {
            command.envs([("SEQLINE_KEEP", "10s"), ("SEQLINE_DEDUPE_WINDOW", "20s")]);
        }
        Process::start(&mut command, address)
    }

    pub(crate) fn server(self) -> Result<Server> {
        let folder = process::folder()?;
        Ok(Server { process: self.start(folder.path())?, dialect: Box::new(self.dialect()), _folder: folder })
    }
}
