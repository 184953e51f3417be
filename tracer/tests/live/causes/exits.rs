//! The end of the startup process is a diagnosis too.

use std::fs::File;

use anyhow::Result;
use xtask::cluster::Shutdown;
use xtask::versions::one;

use super::{Case, Found, small_pair};
use crate::support::postgres;

#[test]
fn a_shutdown_and_a_promotion_are_told_apart() -> Result<()> {
    let pair = small_pair(postgres(one(17))?, &[])?;
    for (cause, exit) in [("server_down", "shut_down"), ("promoted", "promoted")] {
        let case = Case::open(&pair)?;
        case.trace.interval("a healthy standby", |it| it["diagnosis"]["stage"] == "none")?;
        match cause {
            "promoted" => drop(pair.standby.sql("select pg_promote()")?),
            _ => pair.standby.stop(Shutdown::Fast)?,
        }
        assert_eq!(Found::of(&pair, case.trace.wait()?, cause)?.summary["diagnosis"]["exit"], exit);
        if cause == "server_down" {
            pair.standby.start()?;
            pair.catch_up()?;
        }
    }
    Ok(())
}

#[test]
fn a_panic_in_redo_is_quoted() -> Result<()> {
    let pair = small_pair(postgres(one(16))?.settings(&[("full_page_writes", "off")]), &[])?;
    pair.primary.script(&["insert into t select generate_series(1, 2000)", "checkpoint"])?;
    pair.catch_up()?;
    pair.standby.stop(Shutdown::Fast)?;
    let table = pair.standby.data().join(pair.primary.sql("select pg_relation_filepath('t')")?);
    File::options().write(true).open(table)?.set_len(8192)?;
    pair.standby.start()?;
    pair.catch_up()?;
    let case = Case::open(&pair)?;
    pair.primary.sql("delete from t where n = 1999")?;
    let found = Found::of(&pair, case.trace.wait()?, "replay_fails")?;
    assert_eq!(found.shows("references to invalid pages").summary["diagnosis"]["exit"], "failed");
    Ok(())
}
