//! A real Prometheus scrapes `watch`, with the alert rules and the dashboard that are shipped.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use xtask::cluster::Shutdown;
use xtask::process::{Run, wait_for};
use xtask::tools;
use xtask::watch::{Host, get};

use super::{deployed, idle_on, label, pair_on};
use crate::support::{PROGRAM, postgres, signal};

/// What each minute in the rules becomes.
const SECONDS_A_MINUTE: u32 = 3;

/// The dashboard's panels from this id on show the WAL's way out of a server.
const FIRST_OF_A_PRIMARY: u64 = 100;

struct Prometheus {
    process: Child,
    folder: TempDir,
}

impl Prometheus {
    fn scrape(target: SocketAddr) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut rules = fs::read_to_string(deployed("alerts.yml"))?;
        for minutes in 1..10 {
            for before in ["[", "for: "] {
                let seconds = minutes * SECONDS_A_MINUTE;
                rules = rules.replace(&format!("{before}{minutes}m"), &format!("{before}{seconds}s"));
            }
        }
        fs::write(folder.path().join("alerts.yml"), rules)?;
        let configuration = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["alerts.yml"],
            "scrape_configs": [{"job_name": "watch", "static_configs": [{"targets": [target.to_string()]}]}],
        });
        fs::write(folder.path().join("prometheus.yml"), configuration.to_string())?;
        // It dies with this thread, however that ends.
        let process = Command::new("setpriv")
            .arg("--pdeathsig=KILL")
            .arg(tools::prometheus("prometheus")?)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg("--web.listen-address=127.0.0.1:0")
            .current_dir(&folder)
            .stderr(File::create(folder.path().join("log"))?)
            .spawn()?;
        Ok(Self { process, folder })
    }

    fn query(&self, expression: &str) -> Result<Vec<Value>> {
        let log = fs::read_to_string(self.folder.path().join("log"))?;
        let line = log.lines().find(|line| line.contains("Listening on")).with_context(|| log.clone())?;
        let address = line.rsplit("address=").next().unwrap_or_default().parse()?;
        let encoded: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer: Value = serde_json::from_str(&get(address, &format!("/api/v1/query?query={encoded}"))?)?;
        answer["data"]["result"].as_array().cloned().with_context(|| answer.to_string())
    }

    /// Waits until the expression gives a number.
    fn await_data(&self, expression: &str) -> Result<()> {
        let found = wait_for(expression, 120, || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            Ok(self.query(expression).is_ok_and(|series| series.iter().any(|it| it["value"][1] != "NaN")))
        });
        found.with_context(|| format!("{:?}; alerts: {:?}", self.query(expression), self.query("ALERTS")))
    }

    /// Waits until each query of the dashboard's panels for a primary, or of the others, gives a number.
    fn await_panels(&self, of_primary: bool) -> Result<()> {
        let dashboard: Value = serde_json::from_slice(&fs::read(deployed("dashboard.json"))?)?;
        let panels = dashboard["panels"].as_array().context("no panels")?;
        for panel in panels.iter().filter(|it| (it["id"].as_u64() >= Some(FIRST_OF_A_PRIMARY)) == of_primary)
        {
            for target in panel["targets"].as_array().context("no queries")? {
                let query = target["expr"].as_str().context("no expression")?;
                self.await_data(&query.replace("$standby", ".*").replace("$__rate_interval", "1m"))?;
            }
        }
        Ok(())
    }

    fn check_page(&self, text: &str) -> Result<()> {
        let page = self.folder.path().join("page");
        fs::write(&page, text)?;
        ensure!(promtool()?.args(["check", "metrics"]).stdin(File::open(page)?).status()?.success());
        Ok(())
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn promtool() -> Result<Command> {
    Ok(Command::new(tools::prometheus("promtool")?))
}

#[test]
fn the_rules_pass_their_own_tests() -> Result<()> {
    promtool()?.args(["test", "rules"]).arg(deployed("alerts.test.yml")).run()
}

#[test]
fn full_the_incident_alerts_for_its_standby_only() -> Result<()> {
    let (host, folder) = (Host::new()?, tempfile::tempdir()?);
    let (ill, well) = (postgres(18)?.start()?, pair_on(&host, 18)?);
    ill.pgbench(&["--initialize", "--quiet", "--scale=4"])?;
    host.clone_standby(&ill, &[("shared_buffers", "8MB")])?;
    let update = "update pgbench_accounts set abalance = abalance + 1 where aid % 20 = 0";
    ill.queue(|| ill.primary.script(&["checkpoint", update]))?;
    let mut watch = host.watch(&[PROGRAM], &["--record-dir", &folder.path().to_string_lossy()])?;
    watch.await_attaches(2)?;
    let prometheus = Prometheus::scrape(watch.address)?;
    let await_alert = |name| {
        prometheus.await_data(&format!(r#"ALERTS{{alertname="{name}",alertstate="firing",{}}}"#, label(&ill)))
    };

    // Replay is paused: there is a backlog, and no rate to drain it at.
    signal(ill.standby.walreceiver_pid()?, Signal::TERM)?;
    await_alert("DroppedConnectionWouldStallCommits")?;
    await_alert("WalreceiverDownWithBacklog")?;
    prometheus.await_data(&format!(r#"fadvise_trace_cause{{cause="pause",{}}} == 1"#, label(&ill)))?;
    prometheus.await_data(&format!("fadvise_trace_lag_seconds{{{}}} > 1", label(&ill)))?;

    let mut session = ill.standby.session()?;
    session.sql("select pg_is_wal_replay_paused()")?;
    ill.standby.evict()?;
    ill.standby.limit_read_iops(Some(150))?;
    session.sql("select pg_wal_replay_resume()")?;
    well.pgbench(&["--no-vacuum", "--transactions=300"])?;
    await_alert("PrefetchIsWastingTheDisk")?;
    prometheus.await_data(&format!(r#"fadvise_trace_limited_by{{limit="disk",{}}} == 1"#, label(&ill)))?;

    prometheus.await_panels(false)?;
    prometheus.await_data(&format!("fadvise_trace_walreceiver_up{{{}}} == 1", label(&well)))?;
    let firing = format!(r#"ALERTS{{alertstate="firing",{}}}[1h]"#, label(&well));
    assert_eq!(prometheus.query(&firing)?, [Value::Null; 0]);

    prometheus.check_page(&watch.scrape()?.text)?;
    let harmful = format!("{}: prefetch looks harmful", ill.standby.data().display());
    assert!(watch.said("").iter().any(|line| line.contains(&harmful)), "{:#?}", watch.said(""));
    ill.standby.limit_read_iops(None)?;
    watch.stop(Signal::TERM)
}

#[test]
fn full_a_promoted_server_alerts_as_a_primary_and_is_gone_only_once_it_stops() -> Result<()> {
    let host = Host::new()?;
    let pair = idle_on(&host)?;
    let server = &pair.standby;
    server.stop(Shutdown::Fast)?;
    server.configure(&[
        ("archive_mode", "on"),
        ("archive_command", "false"),
        ("synchronous_standby_names", "absent"),
    ])?;
    host.start_standby(&pair)?;
    let mut watch = host.watch(&[PROGRAM], &[])?;
    let prometheus = Prometheus::scrape(watch.address)?;
    prometheus.await_data(r#"fadvise_trace_role{role="standby"} == 1"#)?;
    let await_alert = |name| {
        prometheus
            .await_data(&format!(r#"ALERTS{{alertname="{name}",alertstate="firing",{}}}"#, label(&pair)))
    };

    server.script(&["select pg_promote()", "select pg_create_physical_replication_slot('kept', true)"])?;
    // It ends with its connection.
    let mut receiver = server.client("pg_receivewal");
    receiver.args(["--no-loop", "--directory"]).arg(pair.folder("received")?).stderr(Stdio::null());
    let mut receiver = receiver.spawn()?;
    server.script(&["set synchronous_commit = local", "create table t ()", "select pg_switch_wal()"])?;
    await_alert("CommitsHang")?;
    await_alert("ArchiverIsFailing")?;
    prometheus.await_panels(true)?;
    prometheus.check_page(&watch.scrape()?.text)?;
    let others = r#"ALERTS{alertstate="firing",alertname!~"CommitsHang|ArchiverIsFailing"}[1h]"#;
    assert_eq!(prometheus.query(others)?, [Value::Null; 0]);

    server.stop(Shutdown::Immediate)?;
    receiver.wait()?;
    await_alert("ServerIsGone")?;
    watch.stop(Signal::TERM)
}
