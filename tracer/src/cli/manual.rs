//! Makes the man page, the shell completions and `docs/flags.md` from the command line, and checks the committed ones.

use std::path::Path;
use std::{env, fs};

use anyhow::{Result, ensure};
use clap::{Arg, Command, CommandFactory};
use clap_complete::{Generator, Shell};
use clap_mangen::Man;

use super::options::Options;

const ACCEPT: &str = "FADVISE_TRACE_ACCEPT";

/// `clap_mangen` opens each section with this.
const PREAMBLE: &str = ".ie \\n(.g .ds Aq \\(aq\n.el .ds Aq '\n";

type Section = fn(&Man, &mut dyn std::io::Write) -> std::io::Result<()>;

fn command() -> Command {
    let mut command = Options::command().disable_help_subcommand(true);
    command.build();
    command
}

/// The text of a section, without its heading.
fn body(command: &Command, section: Section) -> Result<String> {
    let mut bytes = Vec::new();
    section(&Man::new(command.clone()), &mut bytes)?;
    let text = String::from_utf8(bytes)?.replace(PREAMBLE, "");
    Ok(text.split_once('\n').map(|(_, body)| body.to_owned()).unwrap_or_default())
}

/// One page for all subcommands.
fn man_page() -> Result<String> {
    let top = command();
    let mut page = format!("{PREAMBLE}.TH FADVISE-TRACE 1 \"\" fadvise-trace\n.nh\n.ad l\n.SH NAME\n");
    page += &body(&top, Man::render_name_section)?;
    page += ".SH SYNOPSIS\n.nf\n";
    for command in [&top].into_iter().chain(top.get_subcommands()) {
        let usage = command.clone().render_usage().to_string();
        let first = usage.trim_start_matches("Usage: ").lines().next().unwrap_or_default();
        page += &format!("{}\n", first.replace('-', "\\-"));
    }
    page += ".fi\n";
    page += ".SH DESCRIPTION\n";
    page += &body(&top, Man::render_extra_section)?;
    page += ".SH OPTIONS\n";
    page += &body(&top, Man::render_options_section)?;
    page += ".SH COMMANDS\n";
    for subcommand in top.get_subcommands() {
        page += &format!(".SS {}\n", subcommand.get_name());
        page += &body(subcommand, Man::render_description_section)?;
        if subcommand.get_after_help().or(subcommand.get_after_long_help()).is_some() {
            page += ".PP\n";
            page += &body(subcommand, Man::render_extra_section)?;
        }
        page += &body(subcommand, Man::render_options_section)?;
    }
    Ok(page.lines().flat_map(|line| [line.trim_end(), "\n"]).collect())
}

/// A flag's row in a Markdown table.
fn row(flag: &Arg) -> String {
    let mut help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    if flag.get_action().takes_values() {
        let values =
            Vec::from_iter(flag.get_possible_values().iter().map(|it| format!("`{}`", it.get_name())));
        help.extend((!values.is_empty()).then(|| format!(" [values: {}]", values.join(", "))));
        help.extend(flag.get_default_values().first().map(|it| format!(" [default: `{}`]", it.display())));
    }
    let short =
        flag.get_long().and(flag.get_short()).map(|letter| format!("-{letter}, ")).unwrap_or_default();
    format!("| `{short}{}` | {help} |\n", flag.to_string().replace('|', "\\|"))
}

fn flags_page() -> String {
    let top = command();
    let mut page = "# Flags\n\nThis page is generated from `--help`. [The command line](usage.md) has the rules that the \
        commands share.\n"
        .to_owned();
    for command in [&top].into_iter().chain(top.get_subcommands()) {
        page += &format!("\n## `{}`\n\n", command.get_bin_name().unwrap_or(command.get_name()));
        let about = command.get_about().into_iter().map(|it| format!("{it}.\n\n"));
        page.extend(about.chain(command.get_after_help().map(|it| format!("{it}\n\n"))));
        page += "| Flag | Meaning |\n|---|---|\n";
        page.extend(command.get_arguments().filter(|it| it.get_id() != "help").map(row));
    }
    page
}

#[test]
fn the_manual_and_the_completions_are_those_of_the_command_line() -> Result<()> {
    let mut files = vec![
        ("docs/flags.md".to_owned(), flags_page().into_bytes()),
        ("tracer/deploy/fadvise-trace.1".to_owned(), man_page()?.into_bytes()),
    ];
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command(), "fadvise-trace", &mut script);
        files.push((format!("tracer/deploy/completions/{}", shell.file_name("fadvise-trace")), script));
    }
    for (name, made) in files {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(&name);
        if env::var_os(ACCEPT).is_some() {
            fs::write(&path, &made)?;
        }
        ensure!(
            fs::read(&path).is_ok_and(|committed| committed == made),
            "the command line differs from {name}. To accept the change, run \
             `{ACCEPT}=1 cargo test --lib manual` and commit what it writes"
        );
    }
    Ok(())
}
