//! Fetches files with the user's own `restore_command`, and leaves none behind.
//!
//! The command may hold a key or a password, and so may what it prints. Of that, only known phrases are kept.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use evidence::archive::gap::Cause;
use evidence::archiver;
use evidence::quote::shell;
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

use super::family::Family;
use super::spools;
use super::unpack::open_regular;

/// So much of the end of what a command prints is searched for a reason.
const SAID_BYTES: u64 = 64 << 10;
/// What PostgreSQL gives for `%r` when nothing may be removed from the archive.
const NO_RESTART_POINT: &str = "000000000000000000000000";
/// A higher status is the shell's: it could not run the command, or a signal ended that.
const HIGHEST_OWN_STATUS: i32 = 125;

pub(super) struct Restore {
    command: String,
    folder: TempDir,
    family: Arc<Family>,
}

impl Restore {
    pub(super) fn new(command: &str) -> Result<Self> {
        let filled = fill(command, "\0f", "\0p");
        ensure!(
            filled.contains("\0f") && filled.contains("\0p"),
            "--restore-command needs %f for the file's name and %p for where to put it, as in 'cp /archive/%f %p'"
        );
        let folder = tempfile::Builder::new()
            .prefix("fadvise-trace-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir()
            .context("cannot make a temporary folder. Set TMPDIR to a folder that you may write in")?;
        // As in PostgreSQL, the path goes in as it is, inside the user's quotes or without any.
        ensure!(
            folder.path().to_str().is_some_and(|path| shell(path) == path),
            "a shell would not take the path of the temporary folder for one word. Set TMPDIR to a plainer one"
        );
        let family = Arc::<Family>::default();
        end_on_signal(family.clone(), folder.path().to_owned()).context("cannot catch signals")?;
        Ok(Self { command: command.to_owned(), folder, family })
    }

    /// The file has no name any more when this returns. An outer error means that no other file will come either.
    pub(super) fn fetch(&self, name: &str) -> Result<Result<File, Cause>> {
        const NO_ROOM: &str =
            "cannot write in the temporary folder. Set TMPDIR to one with room for a segment";
        let folder = tempfile::Builder::new().prefix("fetch").tempdir_in(&self.folder).context(NO_ROOM)?;
        // In the private folder itself, Barman would take the file for one in its spool.
        let (path, private) = (folder.path().join("wal").join(name), folder.path().to_string_lossy());
        fs::create_dir(folder.path().join("wal")).context(NO_ROOM)?;
        // pgBackRest prints its errors on either stream, depending on its version.
        let said = tempfile::tempfile_in(&folder).context(NO_ROOM)?;
        let (output, errors) = (said.try_clone()?, said.try_clone()?);
        let prepare =
            |shell: &mut Command| _ = shell.envs(spools::environment(&private)).stdout(output).stderr(errors);
        let check =
            |arguments: &[&str], variables: &[&str]| spools::objection(arguments, variables, &private);
        let status = (self.family.run(&fill(&self.command, name, &path.to_string_lossy()), prepare, &check))
            .context("cannot run /bin/sh for --restore-command")?
            .map_err(|objection| anyhow!("--restore-command is refused: {objection}"))?;
        let file = open_regular(&path);
        Ok(match status.code() {
            Some(0) => file.map_err(|error| match Cause::from(error) {
                Cause::Missing => {
                    Cause::Unreadable("the restore command succeeds, but writes nothing to %p".into())
                }
                other => other,
            }),
            Some(code @ ..=HIGHEST_OWN_STATUS) => Err(Cause::NotFetched(code as u8, reasons(said)?)),
            Some(126 | 127) => bail!(
                "the shell cannot find or run a program in --restore-command ({status}). Check its path, and PATH"
            ),
            _ => bail!(
                "--restore-command broke off for {name} ({status}). Run it by hand to see its messages, which are \
                 not shown here because they may hold a secret"
            ),
        })
    }
}

fn reasons(mut said: File) -> io::Result<Vec<&'static str>> {
    let mut bytes = Vec::new();
    said.seek(SeekFrom::Start(said.metadata()?.len().saturating_sub(SAID_BYTES)))?;
    said.take(SAID_BYTES).read_to_end(&mut bytes)?;
    Ok(archiver::reasons(&String::from_utf8_lossy(&bytes)))
}

pub(super) fn fill(command: &str, name: &str, path: &str) -> String {
    let parts = command.split("%%").map(|part| {
        let mut pieces = part.split('%');
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |filled, piece| match piece.split_at_checked(1) {
            Some(("f", rest)) => filled + name + rest,
            Some(("p", rest)) => filled + path + rest,
            Some(("r", rest)) => filled + NO_RESTART_POINT + rest,
            _ => filled + "%" + piece,
        })
    });
    Vec::from_iter(parts).join("%")
}

/// A signal would end the program without its destructors, and leave a segment with the rows in it.
fn end_on_signal(family: Arc<Family>, folder: PathBuf) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let inside = runtime.enter();
    let [interrupt, terminate, hangup, quit] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT]
        .map(|number| signal(SignalKind::from_raw(number)));
    let (mut interrupt, mut terminate, mut hangup, mut quit) = (interrupt?, terminate?, hangup?, quit?);
    let wait = async move {
        tokio::select! {
            _ = interrupt.recv() => libc::SIGINT,
            _ = terminate.recv() => libc::SIGTERM,
            _ = hangup.recv() => libc::SIGHUP,
            _ = quit.recv() => libc::SIGQUIT,
        }
    };
    drop(inside);
    std::thread::Builder::new().name("signals".to_owned()).spawn(move || {
        let number = runtime.block_on(wait);
        let _ended = family.end();
        // A process that is killed still finishes the call that it is in.
        for _ in 0..5 {
            let _ = fs::remove_dir_all(&folder);
            std::thread::sleep(Duration::from_millis(10));
        }
        std::process::exit(128 + number)
    })?;
    Ok(())
}
