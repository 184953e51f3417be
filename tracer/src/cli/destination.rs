//! The file of `-o`. Only an empty file or one of our reports is replaced, and only by a whole report.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// So much of either end of a file shows whether it is a report.
const END_BYTES: u64 = 8192;

/// What is at a path that may be written.
enum Found {
    Nothing,
    /// A pipe, or a device such as a terminal.
    Stream,
    /// The file that our own output was sent to, which the shell has opened as the user wants it.
    Output(File),
    Empty(File),
    Report(Metadata),
}

/// Call it before long work. [`write`] checks again.
pub(super) fn check(path: &Path) -> Result<()> {
    look(path).map(drop)
}

pub(super) fn write(path: &Path, document: &str) -> Result<()> {
    let fill = |mut file: &File| file.write_all(document.as_bytes());
    let written = match look(path)? {
        Found::Nothing => {
            File::create_new(path).and_then(|file| fill(&file).inspect_err(|_| _ = fs::remove_file(path)))
        }
        Found::Stream => File::options().write(true).open(path).and_then(|file| fill(&file)),
        Found::Output(file) => fill(&file),
        Found::Empty(file) => fill(&file).inspect_err(|_| _ = file.set_len(0)),
        Found::Report(earlier) => path.canonicalize().and_then(|real| {
            let new = tempfile::Builder::new().prefix(".fadvise-trace").tempfile_in(folder_of(&real))?;
            fill(new.as_file())?;
            // Only root can give a file away, and not every file system has modes.
            _ = fchown(new.as_file(), Some(earlier.uid()), Some(earlier.gid()));
            _ = new.as_file().set_permissions(earlier.permissions());
            new.as_file().sync_all()?;
            new.persist(real).map(drop).map_err(|it| it.error)
        }),
    };
    written.with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}. Choose a file in a folder that exists, is yours and has room", path.display())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."))
}

fn look(path: &Path) -> Result<Found> {
    let refusal =
        |what| format!("{} is {what}, and is not overwritten. Give -o another name", path.display());
    let found = match path.metadata() {
        Ok(found) => found,
        Err(error) if error.kind() == ErrorKind::NotFound && folder_of(path).is_dir() => {
            ensure!(!path.is_symlink(), refusal("a link to nothing"));
            return Ok(Found::Nothing);
        }
        Err(error) => return Err(error).context(cannot_write(path)),
    };
    match found.file_type() {
        kind if kind.is_dir() => bail!(refusal("a folder")),
        kind if kind.is_block_device() => bail!(refusal("a disk")),
        kind if !kind.is_file() => return Ok(Found::Stream),
        _ => {}
    }
    let outputs = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let is_it =
        |file: &File| file.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (found.dev(), found.ino()));
    if let Some(output) = outputs.into_iter().flatten().map(File::from).find(is_it) {
        return Ok(Found::Output(output));
    }
    let read = || -> io::Result<_> {
        let (file, mut head) = (File::open(path)?, Vec::new());
        (&file).take(END_BYTES).read_to_end(&mut head)?;
        let mut tail = vec![0; found.len().min(head.len() as u64) as usize];
        let at = found.len() - tail.len() as u64;
        file.read_exact_at(&mut tail, at)?;
        Ok([head, tail].map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    };
    let [head, tail] = read().with_context(|| refusal("a file that cannot be read"))?;
    ensure!(
        head.is_empty() || is_report(&head, &tail),
        refusal("neither empty nor a report of fadvise-trace")
    );
    let file = File::options().write(true).open(path).with_context(|| cannot_write(path))?;
    Ok(if head.is_empty() { Found::Empty(file) } else { Found::Report(found) })
}

/// Whether a file that begins and ends so is from `report`, `compare` or `assess`, of any release.
fn is_report(head: &str, tail: &str) -> bool {
    let is_json = ["summary", "comparison", "assessment", "cluster", "incident"]
        .iter()
        .any(|kind| head.starts_with(&format!(r#"{{"type":"{kind}","schema":"#)));
    let is_html = head.starts_with("<!DOCTYPE html><html") && head.contains(" · fadvise-trace</title>");
    let is_signed = |line: &str| {
        ["*Made by fadvise-trace ", "*Predicted from WAL by fadvise-trace "]
            .iter()
            .any(|it| line.starts_with(it))
    };
    let is_markdown = head.starts_with("## ")
        && head.split("\n\n").nth(1).is_some_and(|it| it.starts_with("**Verdict:** "))
        && tail.lines().last().is_some_and(is_signed);
    is_json && tail.ends_with("}\n") || is_html && tail.ends_with("</html>\n") || is_markdown || is_text(head)
}

/// Text has no signature. It opens with a headline in capitals, and a verdict in brackets.
fn is_text(head: &str) -> bool {
    let top = head.split("\n\n").next().unwrap_or_default();
    let is_shouted = |word: &&str| !word.contains(char::is_lowercase);
    let is_headline = |text: &str| {
        text.starts_with(|it: char| it.is_alphanumeric() || it == '/')
            && 2 * text.split_whitespace().filter(is_shouted).count() >= text.split_whitespace().count()
    };
    let titles = |line: &str, wanted: &str| line.split_whitespace().eq(wanted.split(' '));
    let is_cluster = head
        .split("\n\n")
        .nth(1)
        .and_then(|it| it.lines().next())
        .is_some_and(|it| titles(it, "NODE ROLE SYNC BEHIND TO PROMOTE CAUSE"));
    let is_list = titles(top.lines().next().unwrap_or_default(), "# FROM (UTC) FOR CAUSE WORST LAG JOB")
        || head == "No incident was recorded.\n";
    is_cluster
        || is_list
        || top.match_indices("  (").chain(top.match_indices("\n(")).any(|(at, opening)| {
            let (headline, verdict) = (&top[..at], top[at + opening.len()..].replace('\n', " "));
            is_headline(headline)
                && (["prefetch ", "a primary", "several incidents"].iter().any(|it| verdict.starts_with(it))
                    && verdict.contains("; ")
                    || verdict.contains("; predicted from ")
                    || headline == "COMPARISON" && verdict.contains(" before, "))
        })
}
