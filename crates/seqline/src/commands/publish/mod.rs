//! `seqline pub`: stores one message, or one for each line of standard input, once and in order.

mod lines;

use std::{
    collections::VecDeque,
    io::{self, Write},
    pin::pin,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::OptionFuture;
use seqline_client::{Channel, Client, Data, MessageId, Outcome, Sending};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use self::lines::Line;
use crate::{
    remote::{Console, Monitor, Remote},
    settings::values,
    signals,
};

/// Lines that may wait for their answer: the outbox's own limit.
const WINDOW: usize = 1000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The channel to publish to.
    channel: Channel,
    /// The message's data [default: one JSON value from each line of standard input]
    #[arg(value_name = "JSON", value_parser = lines::parse, allow_negative_numbers = true)]
    json: Option<Data>,
    /// The message's id, which makes running again safe. Lines of standard input get ID-1, ID-2, by line number.
    #[arg(long)]
    id: Option<MessageId>,
    /// Give up when a message has waited this long with none being answered.
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = values::wait)]
    timeout: Duration,
    #[command(flatten)]
    remote: Remote,
}

struct Publisher {
    client: Client,
    channel: Channel,
    id: Option<MessageId>,
    from_stdin: bool,
    console: Console,
    /// Lines without an outcome, oldest first.
    waiting: VecDeque<(u64, Sending)>,
    stored: u64,
    missed: u64,
}

pub(crate) async fn run(Args { channel, json, id, timeout, remote }: Args) -> Result<()> {
    let (mut stop, client) = (pin!(signals::stop()?), remote.builder()?.connect()?);
    let (mut monitor, from_stdin) = (Monitor::new(&client), json.is_none());
    let mut lines = json.map_or_else(lines::from_stdin, lines::from_argument);
    let mut it = Publisher {
        client,
        channel,
        id,
        from_stdin,
        console: Console::new(),
        waiting: VecDeque::new(),
        stored: 0,
        missed: 0,
    };
    let (mut reading, mut unreadable, mut last_answer) = (true, None, Instant::now());
    let mut redraw = interval(Duration::from_millis(200));
    redraw.set_missed_tick_behavior(MissedTickBehavior::Skip);

    while reading || !it.waiting.is_empty() {
        let waiting = it.waiting.len();
        tokio::select! {
            biased;
            () = &mut stop => return Err(it.cut_short(anyhow!("interrupted"))),
            () = monitor.report(&it.console) => {}
            Some(outcome) = OptionFuture::from(it.waiting.front_mut().map(|(_, sending)| sending)) => {
                if let Some(reason) = monitor.closed().filter(|_| !matches!(outcome, Outcome::Sent(_))) {
                    return Err(it.cut_short(reason));
                }
                it.settle(outcome)?;
                last_answer = Instant::now();
            }
            () = sleep_until(last_answer + timeout), if waiting > 0 => return Err(it.cut_short(monitor.gave_up(timeout))),
            _ = redraw.tick(), if from_stdin && waiting > 0 => it.console.show(format_args!("{} stored, {waiting} waiting", it.stored)),
            line = lines.recv(), if reading && waiting < WINDOW => match line {
                Some(Ok(line)) => {
                    last_answer = if waiting == 0 { Instant::now() } else { last_answer };
                    it.send(line).await.map_err(|error| it.cut_short(error))?;
                }
                Some(Err(error)) => unreadable = Some(error),
                None => reading = false,
            },
        }
    }
    unreadable.map_or(Ok(()), Err).context("cannot read standard input")?;
    ensure!(it.missed == 0, "{} stored, and {} not: see above", it.stored, it.missed);
    Ok(())
}

impl Publisher {
    async fn send(&mut self, Line { number, data }: Line) -> Result<()> {
        let data = match data {
            Ok(data) => data,
            Err(problem) => return self.miss(number, &problem),
        };
        let sending = match &self.id {
            None => self.client.send(&self.channel, data).await,
            Some(id) if self.from_stdin => {
                self.client.send_with_id(&self.channel, format!("{id}-{number}").parse()?, data).await
            }
            Some(id) => self.client.send_with_id(&self.channel, id.clone(), data).await,
        };
        self.waiting.push_back((number, sending?));
        Ok(())
    }

    /// Takes the outcome of the oldest line.
    fn settle(&mut self, outcome: Outcome) -> Result<()> {
        let (number, _) = self.waiting.pop_front().expect("an outcome belongs to a waiting line");
        match outcome {
            Outcome::Sent(receipt) => {
                self.stored += 1;
                self.console.make_way();
                // Nobody reading the receipts is no reason to store less.
                let _ = io::stdout().write_all(format!("{}\n", serde_json::to_string(&receipt)?).as_bytes());
                Ok(())
            }
            Outcome::Failed(error) => self.miss(number, &error.to_string()),
            Outcome::Unknown(error) => self.miss(number, &format!("may or may not be stored: {error}")),
            Outcome::Expired | Outcome::Cancelled => self.miss(number, "was never sent"),
        }
    }

    /// One bad line doesn't stop the others.
    fn miss(&mut self, number: u64, problem: &str) -> Result<()> {
        ensure!(self.from_stdin, "{problem}");
        self.missed += 1;
        self.console.say(format_args!("line {number}: {problem}"));
        Ok(())
    }

    /// Adds to an error where the work stands.
    fn cut_short(&self, cause: anyhow::Error) -> anyhow::Error {
        match self.waiting.front() {
            Some((number, _)) if self.from_stdin => {
                anyhow!("{cause}. {} stored; nothing is confirmed from line {number} on", self.stored)
            }
            Some(_) => anyhow!("{cause}. The message is not confirmed"),
            None if self.from_stdin => anyhow!("{cause}. {} stored", self.stored),
            None => cause,
        }
    }
}
