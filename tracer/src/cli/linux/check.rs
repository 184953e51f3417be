//! `fadvise-trace check`: says in one line whether a server is within limits.

use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use evidence::quote::printable;
use judge::Listener;
use judge::check::{self, Limits};
use report::Interval;
use report::render::json;

use super::options::{Server, Sql, TraceFormat};
use super::session::{Session, probes_at_hand};
use super::trace::NOT_WELL;
use crate::cli::moment;
use crate::cli::report::deliver;
use crate::live::{Audience, Mode};
use crate::output::say;
use crate::server::Subject;

const INTERVAL: Duration = Duration::from_millis(250);
/// Bounds the time beyond the duration, even if a disk holds up the trace.
const GRACE: Duration = Duration::from_millis(800);
/// An older answer does not show how things stand.
const FRESH: Duration = Duration::from_millis(1500);

const AFTER_HELP: &str = "\
What cannot be known does not hold. With no limit, the server has to be shown to be well. On a primary, the limits are \
for each of its standbys. Warnings go to standard error, and do not change the status.";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Check {
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    limits: crate::limits::Limits,
    /// Go on for up to this long, until the limits hold
    #[arg(long, value_name = "TIME", value_parser = moment::length)]
    wait: Option<Duration>,
    /// Look at the server for this long before the first answer
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = moment::length)]
    duration: Duration,
    /// One line for people, or one JSON object for programs
    #[arg(long, value_enum, default_value = "text")]
    format: TraceFormat,
    #[command(flatten)]
    sql: Sql,
}

/// Sends an answer for each interval.
struct Answers(Limits, Sender<Result<check::Check>>);

impl Listener for Answers {
    fn interval(&mut self, it: &Interval) {
        _ = self.1.send(Ok(check::Check::of(&it.figures, &it.diagnosis, self.0)));
    }
}

impl Audience for Answers {}

pub(crate) fn run(options: &Check) -> Result<ExitCode> {
    let (began, (send, answers)) = (Instant::now(), mpsc::channel());
    let (choice, login, audience) =
        (options.server.choice(), options.sql.login()?, Answers((&options.limits).into(), send.clone()));
    let trace = move || {
        let session = Session {
            subject: Subject::find_lasting(&choice)?,
            probes: probes_at_hand(Mode::Auto)?,
            interval: INTERVAL,
            duration: None,
            login,
        };
        session.run(|| Ok(None), audience, std::future::pending(), |_| Ok(()))
    };
    let work =
        move || _ = send.send(trace().and_then(|()| anyhow::bail!("stopped before there was an answer")));
    std::thread::Builder::new().name("check".to_owned()).spawn(work).context("cannot start a thread")?;

    let (waits_until, mut first, mut last) = (began + options.wait.unwrap_or_default(), None, None);
    let deadline = waits_until.max(began + options.duration + GRACE);
    loop {
        match answers.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break,
            Ok(answer) => {
                let (now, answer) = (Instant::now(), answer?);
                // The first interval had lasted a while when it came.
                let has_looked =
                    now - *first.get_or_insert(now) + INTERVAL + INTERVAL / 2 >= options.duration;
                let is_final = has_looked && (answer.ok || now >= waits_until && !answer.is_early);
                last = Some((now, answer));
                if is_final {
                    break;
                }
            }
        }
    }
    let answer = last.filter(|(at, _)| at.elapsed() <= FRESH).map(|(_, answer)| answer);
    let answer = answer.unwrap_or_else(|| {
        check::Check::unanswered("the server could not be read in time, as when its disk hangs")
    });
    match options.format {
        TraceFormat::Json => deliver(&json::check(&answer), None)?,
        TraceFormat::Text => {
            deliver(&format!("{}\n", printable(&answer.text)), None)?;
            answer.warnings.iter().for_each(|it| say(&format!("warning: {it}")));
        }
    }
    Ok(ExitCode::from(if answer.ok { 0 } else { NOT_WELL }))
}
