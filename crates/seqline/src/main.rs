//! The `seqline` command.

mod commands;
mod keys;
mod settings;

use std::{io::IsTerminal, process::ExitCode};

use clap::Parser;
use tracing_subscriber::EnvFilter;

use self::commands::{demo, serve, token};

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
}

#[tokio::main]
async fn main() -> ExitCode {
    let command = Command::parse();
    let filter = EnvFilter::try_from_env("SEQLINE_LOG").unwrap_or_else(|_| EnvFilter::new("info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).log_internal_errors(false);
    logs.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();

    let result = match command {
        Command::Serve(args) => serve::run(args, None).await,
        Command::Demo(args) => serve::run(args, Some(demo::routes)).await,
        Command::Token(args) => token::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
