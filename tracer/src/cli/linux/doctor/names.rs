//! Tries the ways in which a trace finds the names of relations.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Checks, print};
use crate::live;
use crate::names::{self, Calm, FILES_FIRST, Login, NotCalm, SPELL};
use crate::server::Target;

/// How often the server's state is sampled, as in a trace.
const TICK: Duration = Duration::from_millis(250);
/// How long the server may take to become calm.
const SETTLING: Duration = Duration::from_secs(2);

impl Checks {
    pub(super) fn names(&mut self, login: Result<Option<Login>>, target: Option<&mut Target>) -> Result<()> {
        let began = Instant::now();
        match &target {
            Some(target) => {
                let finding = names::files::check(target.data_directory());
                self.wanted("names", "the names of relations, unless SQL gives them", finding);
            }
            None => print("skipped", "names", "there is no target"),
        }
        match (login, target) {
            (Err(error), _) => drop(self.needed("SQL", Err(error))),
            (Ok(None), _) => print("skipped", "SQL", "--no-sql was given"),
            (Ok(Some(_)), None) => print("skipped", "SQL", "there is no target"),
            (Ok(Some(login)), Some(target)) => self.sql(&login, target, began.elapsed() >= FILES_FIRST)?,
        }
        Ok(())
    }

    fn sql(&mut self, login: &Login, target: &mut Target, slow_files: bool) -> Result<()> {
        let lost = "the names that the catalog files lack";
        match live::block_on(async { Ok(log_in(login, target, slow_files).await) })? {
            Err(error) if error.is::<NotCalm>() => match target.why_no_replay_position() {
                Some(reason) => {
                    self.wanted("SQL", lost, Err(format!("{error}. The backlog is not known: {reason}")))
                }
                None => print("skipped", "SQL", &error.to_string()),
            },
            finding => self.wanted("SQL", lost, finding.map_err(|error| error.to_string())),
        }
        Ok(())
    }
}

/// Logs in under the same rule as a trace.
async fn log_in(login: &Login, target: &mut Target, slow_files: bool) -> Result<String> {
    let (mut calm, local) = (Calm::new(target.server()), target.local());
    let permit = calm.permit.clone();
    permit.withhold(slow_files);
    target.storage().iter().for_each(|storage| calm.describe(storage));
    let follow = async {
        loop {
            calm.sample(Instant::now(), Some(&target.sample()), target.wait_event());
            tokio::time::sleep(TICK).await;
        }
    };
    let attempt = async {
        let deadline = Instant::now() + SETTLING + SPELL;
        while permit.check().is_err() && Instant::now() < deadline {
            tokio::time::sleep(TICK / 5).await;
        }
        names::check(login, local, permit.clone()).await
    };
    tokio::select! {
        outcome = attempt => outcome,
        never = follow => never,
    }
}
