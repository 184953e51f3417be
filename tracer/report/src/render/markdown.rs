//! The summary as GitHub-flavoured Markdown, for a postmortem.

use evidence::quote::printable;

use super::outline::{DASH, Outline};
use super::section::{Block, Section};
use super::tables::{NONE, Table};
use crate::Report;

/// The top heading is of the second level, so that the whole fits under a document's own title.
pub fn document(report: &Report) -> String {
    signed(&Outline::of(report, 10))
}

pub(super) fn signed(outline: &Outline) -> String {
    page(outline) + &format!("*Made by fadvise-trace {}. {DASH}*\n", env!("CARGO_PKG_VERSION"))
}

/// It ends with an empty line.
pub(super) fn page(outline: &Outline) -> String {
    let mut parts = vec![
        format!("## {}", escape(&outline.title)),
        format!("**Verdict:** {}.", escape(&outline.subtitle)),
    ];
    parts.extend(blocks(&outline.reasons));
    parts.push(escape(&outline.facts.join(" · ")));
    parts.extend(chapter("What to do", &outline.remedy));
    if let Some(timeline) = &outline.timeline {
        parts.extend(["### Timeline".to_owned(), table(timeline)]);
    }
    parts.extend(chapter("Evidence", &outline.evidence));
    parts.join("\n\n") + "\n\n"
}

fn chapter(title: &str, sections: &[Section]) -> Vec<String> {
    let mut parts = Vec::from_iter((!sections.is_empty()).then(|| format!("### {title}")));
    for section in sections {
        parts.push(format!("#### {}", section.label.heading()));
        parts.extend(blocks(&section.blocks));
    }
    parts
}

fn blocks(blocks: &[Block]) -> impl Iterator<Item = String> {
    let together = |one: &Block, next: &Block| matches!((one, next), (Block::Command(_), Block::Command(_)));
    blocks.chunk_by(together).map(|run| match run {
        [Block::Text(text)] => escape(text),
        [Block::Table(it)] => table(it),
        commands => code(commands),
    })
}

fn code(commands: &[Block]) -> String {
    let mut lines = String::new();
    for block in commands {
        if let Block::Command(command) = block {
            lines.extend([&*printable(command), "\n"]);
        }
    }
    let longest_run = lines.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}\n{lines}{fence}")
}

fn table(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let cell = |cell: &String| if cell == NONE { cell.clone() } else { escape(cell) };
    let row = |cells: &Vec<String>| line(cells.iter().map(cell).collect());
    let rule =
        (0..table.header.len()).map(|at| if at < table.first_number { "---" } else { "--:" }.to_owned());
    let lines = [row(&table.header), line(rule.collect())].into_iter().chain(table.rows.iter().map(row));
    lines.collect::<Vec<_>>().join("\n")
}

/// Escapes only what could be markup where it stands, so that the source reads well too.
fn escape(text: &str) -> String {
    let text = printable(text);
    let text = text.trim();
    let mut safe = String::new();
    for (at, character) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + character.len_utf8()..]);
        let is_markup = match character {
            '\\' | '`' | '*' | '[' | ']' | '<' | '&' | '|' | '~' | '#' | '$' => true,
            '_' => !(before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric)),
            '-' | '+' | '>' => before.is_empty(),
            // Bare addresses become links.
            ':' => after.starts_with('/'),
            '.' if before.get(at.saturating_sub(3)..).is_some_and(|it| it.eq_ignore_ascii_case("www")) => {
                true
            }
            '.' | ')' => {
                before.bytes().all(|it| it.is_ascii_digit()) && (after.is_empty() || after.starts_with(' '))
            }
            _ => false,
        };
        // Mentions and mail addresses are found after escapes are undone, but not in code.
        let tick = |edge: bool| (character == '@' && edge).then_some('`');
        safe.extend(is_markup.then_some('\\').or(tick(!before.ends_with('@'))));
        safe.push(character);
        safe.extend(tick(!after.starts_with('@')));
    }
    safe
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use pulldown_cmark::{Event, Options, Parser, Tag};

    use super::*;
    use crate::render::staged::{HOSTILE, Incident};

    /// The elements that a parser finds, each with the text that follows its start.
    fn parse(markdown: &str) -> Vec<(String, String)> {
        let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_MATH;
        let mut elements: Vec<(String, String)> = Vec::new();
        for event in Parser::new_ext(markdown, options | Options::ENABLE_FOOTNOTES) {
            match event {
                Event::Start(Tag::Heading { level, .. }) => elements.push((level.to_string(), String::new())),
                Event::Start(tag) => {
                    let name = format!("{tag:?}").chars().take_while(char::is_ascii_alphabetic).collect();
                    elements.push((name, String::new()));
                }
                Event::Text(text) | Event::Code(text) => elements.last_mut().unwrap().1 += &text,
                Event::End(_) => {}
                other => panic!("{other:?} in {markdown}"),
            }
        }
        elements
    }

    #[test]
    fn a_postmortem_goes_from_the_impact_and_the_fix_to_the_evidence() {
        let elements =
            parse(&document(&Incident { has_gap: false, ..Incident::default() }.analyse(None, &mut ())));
        let named = |name| elements.iter().filter(move |it| it.0 == name).map(|it| &*it.1);
        assert_eq!(elements[0].0, "h2");
        assert!(elements[2].1.starts_with("Verdict: prefetch harmful"), "{elements:?}");
        assert!(elements[3].1.contains("(measured)"), "{elements:?}");
        assert_eq!(Vec::from_iter(named("h3")), ["What to do", "Timeline", "Evidence"]);
        assert!(named("TableCell").any(|cell| cell == "recovery_prefetch changed: on -> off"));
    }

    #[test]
    fn hostile_names_add_no_markup() {
        let parsed = |name| {
            parse(&document(&Incident { name, fixed: false, ..Incident::default() }.analyse(None, &mut ())))
        };
        let (plain, hostile) = (parsed("plain"), parsed(HOSTILE));
        assert!(plain.iter().map(|it| &it.0).eq(hostile.iter().map(|it| &it.0)));
        assert!(hostile.contains(&("TableCell".to_owned(), format!("public.{}", printable(HOSTILE)))));
        assert!(hostile.iter().any(|(name, text)| name == "CodeBlock" && text.contains("```")));
    }

    #[test]
    fn addresses_are_broken_up_and_plain_text_is_left_alone() {
        assert_eq!(escape("https://a WWW.b c@d #1"), r"https\://a WWW\.b c`@`d \#1");
        let plain = "1.5 s: recovery_prefetch on -> off (base/5/16396).";
        assert_eq!(escape(plain), plain);
    }

    proptest! {
        #![proptest_config(xtask::seeded(2048))]

        #[test]
        fn any_text_reads_back_the_same(text in "(a|1|é|www|```|&lt;|[ -/:-@\\[-`{-~\n\t\x1b]){1,12}") {
            let shown = printable(&text).trim().to_owned();
            prop_assume!(!shown.is_empty());
            prop_assert_eq!(parse(&escape(&text)), [("Paragraph".to_owned(), shown.clone())]);
            let row = vec![text.clone(), text.clone()];
            let cells = parse(&table(&Table { header: row.clone(), rows: vec![row], first_number: 1 }));
            let cells = cells.into_iter().filter(|it| it.0 == "TableCell").map(|it| it.1);
            prop_assert_eq!(Vec::from_iter(cells), vec![shown; 4]);
            let block = ("CodeBlock".to_owned(), format!("{}\n", printable(&text)));
            prop_assert_eq!(parse(&code(&[Block::Command(text)])), [block]);
        }
    }
}
