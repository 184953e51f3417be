//! The throwaway cluster against real servers: tests of the tracer rest on it.

use std::path::Path;

use anyhow::Result;
use xtask::cluster::{Options, Pair, Shutdown};
use xtask::tools;
use xtask::versions::{self, NEWEST, PREFETCHING, one};

fn is_running(pid: u32) -> bool {
    Path::new(&format!("/proc/{pid}/cwd")).exists()
}

#[test]
fn a_cold_replay_is_counted_and_nothing_is_left() -> Result<()> {
    let pair = Pair::new(tools::postgres(one(NEWEST))?)?;
    pair.pgbench(&["-i", "-q"])?;
    pair.clone_standby(&[])?;
    let update = "update pgbench_accounts set abalance = 1 where aid % 20 = 0";
    let backlog = pair.queue(|| pair.primary.script(&["checkpoint", update]))?;
    assert_eq!(pair.standby.startup_wait_event()?, "RecoveryPause");
    pair.standby.evict()?;
    let truth = pair.replay(&backlog)?;
    assert!(truth.counters.prefetch > 1000, "{truth:?}");
    assert!(truth.reads.is_some_and(|reads| reads.count > 0 && reads.bytes > 1000 * 8192), "{truth:?}");
    assert_eq!(pair.standby.sql("select sum(abalance) from pgbench_accounts")?, "5000");

    pair.standby.limit_read_iops(Some(10))?;
    let folders = [pair.root().to_owned(), pair.standby.cgroup()?.to_owned()];
    let pids = [pair.primary.postmaster_pid()?, pair.standby.startup_pid()?, pair.standby.walreceiver_pid()?];
    drop(pair);
    assert!(!folders.iter().any(|folder| folder.exists()) && !pids.into_iter().any(is_running));
    Ok(())
}

#[test]
fn a_server_in_its_own_pid_namespace_is_found_and_stopped() -> Result<()> {
    let pair = Pair::new(tools::postgres(one(14))?)?;
    pair.base_backup(&[])?;
    pair.standby.start_under(&["unshare", "--pid", "--fork", "--mount-proc"])?;
    let truth = pair.replay(&pair.queue(|| pair.primary.sql("create table t ()"))?)?;
    assert_eq!(truth.counters.prefetch > 0, PREFETCHING.contains(&pair.primary.major()?));
    let inner = pair.standby.sql("select pid from pg_stat_activity where backend_type = 'startup'")?;
    let outer = pair.standby.startup_pid()?;
    assert!(
        std::fs::read_to_string(format!("/proc/{outer}/status"))?.contains(&format!("\t{outer}\t{inner}\n"))
    );
    pair.standby.stop(Shutdown::Fast)?;
    assert!(!is_running(outer));

    pair.standby.configure(&[("shared_buffers", "plenty")])?;
    assert!(pair.standby.start().is_err_and(|error| error.to_string().contains("plenty")));
    Ok(())
}

#[test]
fn a_copy_of_a_template_has_its_data_and_is_another_cluster() -> Result<()> {
    for major in versions::each(versions::ALL) {
        let options = Options::new(tools::postgres(major)?);
        let first =
            options.start_loaded("seven", |pair| pair.primary.sql("create table t as select 7").map(drop))?;
        let copy = options.start_loaded("seven", |_| panic!("the data was loaded again"))?;
        copy.clone_standby(&[])?;
        copy.catch_up()?;
        assert_eq!(copy.standby.sql("table t")?, "7");
        let identifier = "select system_identifier from pg_control_system()";
        assert_ne!(first.primary.sql(identifier)?, copy.primary.sql(identifier)?);
    }
    Ok(())
}
