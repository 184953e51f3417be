//! What each key of `top` does.

use evidence::SECOND;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use report::render::screen::{Choice, Tab};

use super::deck::Deck;

/// The lines that a page scrolls by.
const PAGE: usize = 8;

#[derive(Default)]
pub(super) struct Controls {
    pub choice: Choice,
    /// Whether the commands are shown in the place of the screen.
    pub is_copying: bool,
    /// The time that is being typed.
    prompt: Option<String>,
    /// Why the last key did nothing.
    refusal: Option<String>,
}

pub(super) enum Outcome {
    Quit,
    /// The time has changed.
    Moved,
    Shown,
    /// Show the commands, and then the screen again.
    Copy,
    Back,
}

impl Controls {
    pub(super) fn message(&self) -> Option<String> {
        let prompt = self
            .prompt
            .as_ref()
            .map(|typed| format!("Go to (04:30, 2026-10-20 04:30, -10m or +5m): {typed}_"));
        prompt.or(self.refusal.clone())
    }

    fn moved(&mut self, result: Result<(), String>) -> Outcome {
        self.refusal = result.err();
        Outcome::Moved
    }

    pub(super) fn press(&mut self, key: KeyEvent, deck: &mut Deck) -> Outcome {
        use KeyCode::{
            BackTab, Backspace, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Up,
        };
        self.refusal = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) && key.code == Char('c') {
            return Outcome::Quit;
        }
        if std::mem::take(&mut self.is_copying) {
            return Outcome::Back;
        }
        if let Some(mut typed) = self.prompt.take() {
            match key.code {
                Enter => return self.moved(deck.go_to_typed(&typed)),
                Esc => return Outcome::Shown,
                Backspace => _ = typed.pop(),
                Char(letter) if typed.len() < 40 => typed.push(letter),
                _ => {}
            }
            self.prompt = Some(typed);
            return Outcome::Shown;
        }
        let (tab, choice, second) = (self.choice.tab as usize, &mut self.choice, SECOND as i64);
        let mut turn = |tab: usize| {
            (choice.tab, choice.scroll, choice.help) = (Tab::ALL[tab % Tab::ALL.len()], 0, false);
        };
        match key.code {
            Char(digit @ '1'..='5') => turn(digit as usize - '1' as usize),
            KeyCode::Tab => turn(tab + 1),
            BackTab => turn(tab + Tab::ALL.len() - 1),
            Char('q') => return Outcome::Quit,
            Char('?') => choice.help = !choice.help,
            Esc => choice.help = false,
            Up | Char('k') => (choice.row, choice.scroll) = (choice.row.saturating_sub(1), 0),
            Down | Char('j') => (choice.row, choice.scroll) = (choice.row + 1, 0),
            PageUp => choice.scroll = choice.scroll.saturating_sub(PAGE),
            PageDown => choice.scroll += PAGE,
            Char('c') => {
                self.is_copying = true;
                return Outcome::Copy;
            }
            Char('g') => self.prompt = Some(String::new()),
            Char(' ') => deck.toggle(),
            Left => return self.moved(deck.step(-second)),
            Right => return self.moved(deck.step(second)),
            Char('<') => return self.moved(deck.step(-60 * second)),
            Char('>') => return self.moved(deck.step(60 * second)),
            Home => return self.moved(deck.step(i64::MIN)),
            End => return self.moved(deck.go_to_end()),
            Char('p') => return self.moved(deck.go_to_incident(false)),
            Char('n') => return self.moved(deck.go_to_incident(true)),
            _ => {}
        }
        Outcome::Shown
    }
}
