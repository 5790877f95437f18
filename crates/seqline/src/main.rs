//! The `seqline` command.

mod commands;
mod files;
mod keys;
mod open_files;
mod remote;
mod settings;
mod signals;
mod storage;

use std::io::{IsTerminal, Write};

use clap::Parser;
use tracing_subscriber::EnvFilter;

use self::commands::{bench, demo, publish, serve, subscribe, token};

/// A message is many small allocations, made on one thread and freed on another, which the system allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Real-time messaging: every message once and in order, through any disconnect.
#[derive(Parser)]
#[command(name = "seqline", version)]
enum Command {
    /// Run the server.
    Serve(serve::Args),
    /// Run the server with a chat at /, where anyone signs in by nickname.
    Demo(serve::Args),
    /// Print a token for a user.
    Token(token::Args),
    /// Publish a message, or one for each line of standard input. Exits with 0 only when all are stored.
    Pub(publish::Args),
    /// Print a channel's messages, each as a line of JSON.
    Sub(subscribe::Args),
    /// Put a running server under load, and print what it carries.
    Bench(bench::Args),
}

#[tokio::main]
async fn main() {
    let command = Command::parse();
    let filter = EnvFilter::try_from_env("SEQLINE_LOG").unwrap_or_else(|_| EnvFilter::new("info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).log_internal_errors(false);
    logs.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();

    let result = match command {
        Command::Serve(args) => serve::run(args, None).await,
        Command::Demo(args) => serve::run(args, Some(demo::routes)).await,
        Command::Bench(args) => bench::run(args).await,
        Command::Token(args) => token::run(args),
        Command::Pub(args) => publish::run(args).await,
        Command::Sub(args) => subscribe::run(args).await,
    };
    if let Err(error) = &result {
        let _ = writeln!(std::io::stderr(), "error: {error:#}");
    }
    // Returning would wait for the runtime's threads, one of which may be stuck on a full pipe.
    std::process::exit(result.is_err().into());
}
