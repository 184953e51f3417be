//! The standby, the tracer or both in namespaces of their own.

use std::process::Command;

use anyhow::{Context, Result};
use xtask::cluster::Pair;
use xtask::process::{Run, copy_program};
use xtask::versions::USUAL;

use super::fixture::{self, JSON, assert_all, assert_traced, items, relation, replay, trace, under};
use crate::support::{Trace, advice, postgres, real, run_commands, whole};

/// Starts the standby in pid and mount namespaces, where its data and its first socket have paths under `inner`
/// that exist nowhere else. `nested` adds user, pid and mount namespaces within those.
fn contained(nested: bool) -> Result<Pair> {
    let pair = fixture::primary(postgres(USUAL)?)?;
    pair.base_backup(&[])?;
    let inner = pair.folder("inner")?;
    let sockets = format!("{}/run, {}", inner.display(), pair.root().display());
    pair.standby.configure(&[("unix_socket_directories", &sockets)])?;
    let nest = if nested { "unshare --map-current-user --pid --fork --mount-proc" } else { "" };
    // The first four arguments change the user.
    let script = format!(
        r#"mount -t tmpfs none inner; mkdir -m 777 inner/data inner/run; mount --bind standby inner/data
        exec "$1" "$2" "$3" "$4" {nest} "$5" -D "$PWD/inner/data""#
    );
    pair.standby.start_under(&["unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec", &script, "sh"])?;
    pair.catch_up()?;
    fixture::evict(&pair)?;
    Ok(pair)
}

#[test]
fn from_the_host_paths_and_commands_are_those_of_the_container() -> Result<()> {
    for nested in [false, true] {
        let pair = contained(nested)?;
        let data = pair.root().join("inner/data");
        let trace = Trace::start(crate::support::program().args(JSON).arg("-D").arg(&data))?;
        let summary = assert_traced(&pair, trace)?;
        assert_eq!(summary["server"]["data_directory"].as_str(), data.to_str());
        assert_eq!(summary["server"]["pid"], pair.standby.startup_pid()?);
        assert_eq!(summary["verdict"], "harmful");

        let fixes = advice(&summary, "fix");
        assert_eq!(fixes.len(), 2, "{fixes:?}");
        for fix in fixes {
            pair.standby.script(&["alter system set recovery_prefetch = on", "select pg_reload_conf()"])?;
            pair.standby.wait_until("current_setting('recovery_prefetch') = 'on'")?;
            assert!(items(&fix["commands"]).all(|command| command.to_string().contains("/inner/")), "{fix}");
            run_commands(fix)?;
            pair.standby.wait_until("current_setting('recovery_prefetch') = 'off'")?;
        }
    }
    Ok(())
}

/// As `kubectl debug --target` does: the same pid namespace, but no file, network or clock in common.
#[test]
fn a_container_that_shares_only_the_pid_namespace_sees_everything() -> Result<()> {
    for (nested, outer) in [(false, false), (true, false), (true, true)] {
        let pair = contained(nested)?;
        let mut host = pair.standby.postmaster_pid()?;
        if outer {
            let status = std::fs::read_to_string(format!("/proc/{host}/status"))?;
            host = status
                .lines()
                .find_map(|line| line.strip_prefix("PPid:"))
                .context("no parent")?
                .trim()
                .parse()?;
        }
        let enter = format!(
            "nsenter -t{host} --pid unshare --fork --mount-proc --net --uts --ipc --time --monotonic=86400"
        );
        let mut wrapper: Vec<_> = enter.split(' ').map(str::to_owned).collect();
        wrapper.extend(fixture::after_mounting(&format!("mount -t tmpfs none {}", pair.root().display())));
        wrapper.extend(fixture::only(fixture::CAPABILITIES));
        let began = std::time::Instant::now();
        let trace = Trace::start(under(&wrapper).args(JSON))?;
        let calls = replay(&pair)?;
        let cell = std::cell::Cell::new(0);
        trace.interval("time to look up names", |_| cell.replace(cell.get() + 1) == 8)?;
        // The wrappers do not pass signals on.
        pair.standby.sql("select pg_promote()")?;
        let summary = trace.wait()?.summary();

        assert_all(&summary, "fpi_covered", calls);
        assert_eq!(relation(&summary, &pair, "t")?["name"], "public.t", "{}", summary["missing"]);
        assert!(whole(&summary["server"]["pid"]) < 100, "{}", summary["server"]);
        assert!(whole(&summary["disk"]["wasted_reads"]) >= fixture::FEWEST_CALLS, "{}", summary["disk"]);
        assert!(whole(&summary["latency"]["walreceiver_write"]["calls"]) > 0, "{}", summary["latency"]);
        assert!(real(&summary["seconds"]) < began.elapsed().as_secs_f64());
        let start: jiff::Timestamp = summary["start"].as_str().context("no start")?.parse()?;
        assert!(jiff::Timestamp::now().duration_since(start).as_secs().abs() < 3600, "{start}");
    }
    Ok(())
}

/// As under systemd's `ProtectSystem`.
#[test]
fn a_tracer_with_its_own_mounts_does_not_take_the_host_for_a_container() -> Result<()> {
    let pair = fixture::pair(USUAL, &[])?;
    fixture::evict(&pair)?;
    let trace = Trace::start(under(&["unshare", "--mount"]).args(JSON).arg("-D").arg(pair.standby.data()))?;
    let advice = assert_traced(&pair, trace)?["advice"].to_string();
    assert!(advice.contains("recovery_prefetch=off") && !advice.contains("container"), "{advice}");
    Ok(())
}

#[test]
fn full_a_server_whose_program_was_replaced_is_read_from_the_one_that_runs() -> Result<()> {
    let pair = fixture::primary(postgres(USUAL - 1)?)?;
    pair.base_backup(&[])?;
    let (program, copy) = (pair.bin().join("postgres"), pair.root().join("postgres"));
    copy_program(&program, &copy)?;
    fixture::start_after_mounting(&pair, &format!("mount --bind postgres {}", program.display()))?;
    let pid = pair.standby.startup_pid()?;
    let newer = xtask::tools::postgres(USUAL)?.join("postgres");
    Command::new("nsenter")
        .args([&format!("-t{pid}"), "--mount", "mount", "--bind"])
        .args([newer, program])
        .run()?;
    std::fs::remove_file(copy)?;
    assert!(std::fs::read_link(format!("/proc/{pid}/exe"))?.to_string_lossy().ends_with("(deleted)"));

    let summary = assert_traced(&pair, trace(pid)?)?;
    let version = pair.standby.sql("select split_part(current_setting('server_version'), ' ', 1)")?;
    assert_eq!(summary["server"]["version"], *version);
    assert_eq!(summary["settings"]["recovery_prefetch"], "try");
    Ok(())
}
