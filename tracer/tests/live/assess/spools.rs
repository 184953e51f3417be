//! The real pgBackRest and Barman, set up to fetch ahead as for a standby, whose spools must stay as they are.

use std::process::Command;

use xtask::process::Run;

use super::*;

impl Primary {
    /// Runs a script as the servers' user, in their folder.
    pub(super) fn shell(&self, script: &str) -> Result<String> {
        let (owner, mut shell) = (self.pair.root().metadata()?, Command::new("sh"));
        shell.args(["-ec", script]).uid(owner.uid()).gid(owner.gid()).current_dir(self.pair.root()).text()
    }

    /// Assesses the range through a wrapper with this line, which must give the plain archive's figures or be
    /// refused. Nothing under `host` may change.
    fn wrapped(&self, line: &str, refusal: Option<&str>) -> Result<()> {
        let host = || self.shell("find host -printf '%p %s %T@\\n' | sort");
        self.shell("mkdir -p host; echo >wrapper; chmod +x wrapper")?;
        fs::write(self.path("wrapper"), format!("#!/bin/sh\n{line} \"$@\"\n"))?;
        let (before, command) = (host()?, "--restore-command=./wrapper %f %p");
        match refusal {
            None => assert_eq!(figures(&self.assess(&[&command])?), figures(&self.assess(&[&"archive"])?)),
            Some(remedy) => {
                let run = self.run(&[&command, &self.range[0]])?;
                assert!(run.status == Some(1) && run.stderr.contains(remedy), "{line}: {run:?}");
            }
        }
        assert_eq!(host()?, before, "{line}");
        Ok(())
    }
}

/// Debian 12's pgBackRest knows no later PostgreSQL than 15.
#[test]
fn pgbackrest_keeps_its_spool_and_takes_no_lock() -> Result<()> {
    let it = Primary::new(15)?;
    let (root, server) = (it.pair.root().display(), &it.pair.primary);
    let settings = format!(
        "[global]\nrepo1-path={root}/repo\nlock-path={root}/host/locks\nlog-path={root}/host\ncompress-type=none\n\
         spool-path={root}/host/spool\n[global:archive-get]\narchive-async=y\n[db]\npg1-path={}\npg1-port={}\n\
         pg1-socket-path={root}\npg1-user=postgres\n",
        server.data().display(),
        server.port()
    );
    fs::write(it.path("pgbackrest.conf"), settings)?;
    let pgbackrest = format!("/usr/bin/pgbackrest --config={root}/pgbackrest.conf --stanza=db");
    it.shell(&format!(
        "mkdir -p host/spool/archive/db/in; echo >host/spool/archive/db/in/000000010000000700000000
        {pgbackrest} stanza-create
        for it in {root}/archive/0*; do {pgbackrest} archive-push $it; done"
    ))?;
    let get = format!("{pgbackrest} archive-get");
    it.wrapped(&get, None)?;
    for line in [
        format!("{get} --archive-async"),
        format!("env -i {get}"),
        format!("export PGBACKREST_ARCHIVE_ASYNC=y; {get}"),
    ] {
        it.wrapped(&line, Some("--no-archive-async"))?;
    }
    it.wrapped(&format!("env -i {get} --no-archive-async"), None)?;
    it.wrapped(&get.replace("=db", "=typo"), Some("pgBackRest error"))
}

#[test]
fn barman_keeps_its_spool() -> Result<()> {
    let it = Primary::new(xtask::versions::one(19))?;
    // In place of the login to Barman's host. Its last argument ends with the file's name in quotes.
    it.shell("mkdir -p bin host/spool; cp archive/0* host/spool; touch bin/ssh barman-wal-restore; chmod +x bin/ssh")?;
    let ssh = r"#!/bin/sh
        for last; do :; done; name=${last%?}; name=${name##*\'}
        case $last in *--peek*) ls archive | grep -A1 $name;; *) cat archive/$name;; esac";
    fs::write(it.path("bin/ssh"), ssh)?;
    // Only the package barman-cli has this entry to Barman's own code.
    fs::write(it.path("barman-wal-restore"), "from barman.clients.walrestore import main\nmain()\n")?;
    let restore = "PATH=$PWD/bin:$PATH /usr/bin/python3 barman-wal-restore";
    for flags in ["--parallel 2", "-p2 --spool-dir host/new", "--spool-dir host/spool"] {
        it.wrapped(&format!("{restore} {flags} backup db"), Some("--spool-dir"))?;
    }
    // Python starts too slowly to be asked for each name that is missing.
    let line = format!("test -f archive/$1 && {restore} --parallel 2 --spool-dir \"$TMPDIR\" backup db");
    it.wrapped(&line, None)
}
