//! `fadvise-trace top`: takes over the terminal, and draws until it is told to stop.

mod deck;
mod keys;

use std::io::{IsTerminal, Write, stdin, stdout};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use ratatui::DefaultTerminal;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::{execute, terminal};
use report::Cluster;
use report::render::html::History;
use report::render::screen::{self, Palette, Screen};
use rustix::event::{PollFd, PollFlags, poll};

use self::deck::Deck;
use self::keys::{Controls, Outcome};
use crate::nodes::Via;
use crate::output;

const EVERY: Duration = Duration::from_secs(1);
/// Bounds how late a signal is noticed.
const POLL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub(super) struct Top {
    /// Nodes, as for `cluster`. Or recordings, or folders of recordings. With none, every server here
    #[arg(value_name = "NODE | PATH")]
    nodes: Vec<String>,
    #[command(flatten)]
    via: Via,
}

fn palette() -> Palette {
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
        .into_iter()
        .find_map(|it| std::env::var(it).ok().filter(|it| !it.is_empty()));
    Palette {
        colour: output::colourful(),
        unicode: locale.is_some_and(|it| it.to_lowercase().replace('-', "").contains("utf8")),
    }
}

/// Gives the terminal back when it is dropped. ratatui does so after a panic too.
struct Owned(DefaultTerminal);

impl Drop for Owned {
    fn drop(&mut self) {
        // A terminal that has hung up cannot be restored, and nobody would read of that.
        _ = ratatui::try_restore();
    }
}

/// Waits for up to this long for a key, a signal or a hang-up.
fn has_hung_up(patience: Duration) -> bool {
    let input = stdin();
    let mut polled = [PollFd::new(&input, PollFlags::IN)];
    _ = poll(&mut polled, patience.try_into().ok().as_ref());
    polled[0].revents().intersects(PollFlags::HUP | PollFlags::ERR)
}

fn draw(deck: &Deck, cluster: &Cluster, controls: &mut Controls, palette: Palette, buffer: &mut Buffer) {
    let (histories, empty, message) = (deck.histories(), History::default(), controls.message());
    let histories = &Vec::from_iter(histories.iter().map(|it| it.as_deref().unwrap_or(&empty)));
    let screen =
        Screen { cluster, histories, at: deck.at, pace: deck.pace(), message: message.as_deref(), palette };
    screen.draw(&mut controls.choice, buffer.area, buffer);
}

pub(super) fn run(options: &Top) -> Result<ExitCode> {
    ensure!(
        stdout().is_terminal() && stdin().is_terminal(),
        "top needs a terminal. For a pipe or a file, use `fadvise-trace cluster` or `fadvise-trace report`"
    );
    let (mut deck, interrupted) =
        (Deck::open(&options.nodes, &options.via)?, super::cluster::interruption()?);
    let mut terminal = Owned(ratatui::try_init().context("cannot take over the terminal")?);
    let (mut controls, palette) = (Controls::default(), palette());
    let (mut cluster, mut due, mut is_stale) = (deck.cluster()?, Instant::now() + EVERY / 4, true);
    while !interrupted.load(Relaxed) {
        if Instant::now() >= due {
            due = Instant::now() + EVERY;
            if deck.tick() {
                (cluster, is_stale) = (deck.cluster()?, true);
            }
        }
        if std::mem::take(&mut is_stale) && !controls.is_copying {
            terminal.0.draw(|frame| draw(&deck, &cluster, &mut controls, palette, frame.buffer_mut()))?;
        }
        // crossterm would read a terminal that has hung up for ever, so the waiting is done here.
        if has_hung_up(Duration::ZERO) {
            break;
        }
        if !event::poll(Duration::ZERO)? {
            has_hung_up(due.saturating_duration_since(Instant::now()).min(POLL));
            continue;
        }
        is_stale = true;
        let Event::Key(key) = event::read()? else { continue };
        match controls.press(key, &mut deck) {
            Outcome::Quit => break,
            Outcome::Moved => cluster = deck.cluster()?,
            Outcome::Copy => {
                let lines = screen::commands(&cluster, controls.choice.row);
                let text = if lines.is_empty() {
                    "This node's advice has no command.\r\n".to_owned()
                } else {
                    lines.join("\r\n")
                };
                execute!(stdout(), terminal::LeaveAlternateScreen)?;
                write!(stdout(), "\r\n{text}\r\n# Press any key to go back.\r\n")?;
            }
            Outcome::Back => {
                execute!(stdout(), terminal::EnterAlternateScreen)?;
                terminal.0.clear()?;
            }
            Outcome::Shown => {}
        }
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests;
