//! Fits a summary on one screen.

use super::section::{Label, Section};

pub(super) const WIDTH: usize = 80;
const HEIGHT: usize = 30;
pub(super) const FOOTER: &str = "For the rest, add --verbose to a trace or to `fadvise-trace report`.\n";

/// The sections that matter most, in their own order. So many lines are `taken` already. `measure` gives a section's
/// lines and columns.
pub(super) fn choose(
    mut sections: Vec<Section>,
    taken: usize,
    measure: impl Fn(&Section) -> (usize, usize),
) -> Vec<Section> {
    let (mut left, mut chosen) = (HEIGHT.saturating_sub(taken), Vec::new());
    let mut ranked = Vec::from_iter(sections.iter().filter(|section| section.label <= Label::Timeline));
    ranked.sort_by_key(|section| section.label);
    for section in ranked {
        let (lines, columns) = measure(section);
        // Up to the fix, all is shown whether it fits or not.
        if section.label <= Label::Fix || lines <= left && columns <= WIDTH {
            left = left.saturating_sub(lines);
            chosen.push(section.label);
        }
    }
    sections.retain(|section| chosen.contains(&section.label));
    sections
}

/// Indents a command, and breaks it so that it still runs when it is pasted. SQL ends with a semicolon.
pub(super) fn fold(command: &str) -> String {
    let line_end = if command.ends_with(';') { "\n" } else { " \\\n" };
    let (mut folded, mut column) = (" ".to_owned(), 1);
    for word in words(command) {
        let width = textwrap::core::display_width(word);
        if column > 1 && column + 1 + width > WIDTH - " \\".len() {
            folded += line_end;
            folded += "   ";
            column = 3;
        }
        folded.extend([" ", word]);
        column += 1 + width;
    }
    folded
}

/// The pieces between the spaces that lie outside single quotes. In double quotes there is only SQL, which bears a break.
fn words(command: &str) -> impl Iterator<Item = &str> {
    let (mut quoted, mut escapes, mut escaped, mut previous) = (false, true, false, ' ');
    command.split(move |letter: char| {
        let is_plain = !std::mem::take(&mut escaped);
        match letter {
            '\\' if is_plain && escapes => escaped = true,
            // A backslash is itself in single quotes, unless they follow a dollar sign.
            '\'' if is_plain => (quoted, escapes) = (!quoted, quoted || previous == '$'),
            _ => {}
        }
        previous = letter;
        letter == ' ' && is_plain && !quoted
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;
    use crate::render::staged::Incident;
    use crate::render::text::{self, Style};
    use evidence::quote::shell;

    #[test]
    fn an_incident_fits_one_screen_with_its_impact_and_its_fix_first() {
        for fixed in [true, false] {
            let report = Incident { fixed, relations: 40, has_gap: false, ..Incident::default() }
                .analyse(None, &mut ());
            let [brief, whole] = [false, true]
                .map(|verbose| text::summary(&report, Style { colour: false, timeline: true, verbose }));
            assert!(
                brief.lines().count() <= HEIGHT && brief.lines().all(|line| line.chars().count() <= WIDTH),
                "{brief}"
            );
            let top = Vec::from_iter(brief.lines().take(20)).join(" ");
            assert!(top.contains("(measured)") && top.contains("Fix "), "{brief}");
            assert!(whole.lines().count() > HEIGHT && whole.contains("SYSTEM CALL"));
        }
    }

    proptest! {
        #![proptest_config(xtask::seeded(24))]

        #[test]
        fn a_shell_reads_the_same_words_from_a_folded_command(words in prop::collection::vec("[a-z '\\\\$\"\x1b]{0,20}", 1..20)) {
            let command = format!("printf '<%s>' {}", Vec::from_iter(words.iter().map(|word| shell(word))).join(" "));
            let folded = fold(&command);
            let output = Command::new("bash").args(["-c", &folded]).output().unwrap().stdout;
            prop_assert_eq!(String::from_utf8(output).unwrap(), words.iter().map(|word| format!("<{word}>")).collect::<String>());
        }
    }
}
