//! Under a real Patroni, the nodes have its names, and each printed command does what it should and lasts.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use xtask::cluster::Pair;
use xtask::process::{Run, wait_for};

use super::{column, object};
use crate::support::{BRISK, Running, Trace, Traced, advice, postgres, program, run_commands};

/// Debian's Patroni knows this version. The pair only lends its folder, its user and its cleaning up.
const MAJOR: u32 = 15;

struct Patroni {
    /// etcd comes last.
    processes: Vec<Running>,
    ports: [u16; 2],
    site: Pair,
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

impl Patroni {
    fn start() -> Result<Self> {
        let mut it = Self {
            processes: Vec::new(),
            ports: [free_port()?, free_port()?],
            site: postgres(MAJOR)?.start()?,
        };
        let (etcd, peer) =
            (format!("127.0.0.1:{}", free_port()?), format!("http://127.0.0.1:{}", free_port()?));
        let mut command = it.site.command("/usr/bin/etcd");
        command.args([
            format!("--listen-client-urls=http://{etcd}"),
            format!("--advertise-client-urls=http://{etcd}"),
        ]);
        it.processes.push(Running::start(command.arg(format!("--listen-peer-urls={peer}")))?);
        for node in 0..2 {
            let (api, listen) =
                (format!("127.0.0.1:{}", free_port()?), format!("127.0.0.1:{}", it.ports[node]));
            let login = json!({"username": "postgres", "password": "not-to-be-shown"});
            let parameters = json!({"shared_buffers": "1MB", "fsync": "off", "autovacuum": "off"});
            let settings = json!({
                "scope": "shop", "name": format!("member-{node}"), "etcd3": {"host": etcd}, "watchdog": {"mode": "off"},
                "restapi": {"listen": api, "connect_address": api},
                "bootstrap": {"initdb": ["no-sync"], "dcs": {"loop_wait": 1, "synchronous_mode": true, "postgresql": {"parameters": parameters}}},
                "postgresql": {
                    "listen": listen, "connect_address": listen, "data_dir": it.data(node), "bin_dir": it.site.bin(),
                    "authentication": {"superuser": login, "replication": login},
                    "pg_hba": ["local all all trust", "host all,replication all 127.0.0.1/32 md5"],
                    "basebackup": [{"checkpoint": "fast"}], "parameters": {"unix_socket_directories": it.site.root()},
                },
            });
            fs::write(it.data(node).with_extension("yml"), settings.to_string())?;
            it.processes.insert(
                0,
                Running::start(it.site.command("/usr/bin/patroni").arg(it.data(node).with_extension("yml")))?,
            );
            it.until(node, "true")?;
        }
        it.until(0, "(select sync_state = 'sync' from pg_stat_replication)")?;
        Ok(it)
    }

    fn data(&self, node: usize) -> PathBuf {
        self.site.root().join(format!("data{node}"))
    }

    fn client(&self, program: &str, node: usize) -> Command {
        let mut command = self.site.primary.client(program);
        command.env("PGPORT", self.ports[node].to_string());
        command
    }

    fn sql(&self, node: usize, statement: &str) -> Result<String> {
        self.client("psql", node).args(["-XAtqc", statement]).text()
    }

    fn until(&self, node: usize, condition: &str) -> Result<()> {
        wait_for(condition, 180, || {
            Ok(self.sql(node, &format!("select {condition}")).is_ok_and(|it| it == "t"))
        })
    }

    fn control(&self, arguments: &[&str]) -> Result<String> {
        self.site
            .command("/usr/bin/patronictl")
            .arg("-c")
            .arg(self.data(0).with_extension("yml"))
            .args(arguments)
            .text()
    }

    /// Traces the standby until an interval is as `wanted`.
    fn summary(
        &self,
        stir: impl FnOnce() -> Result<String>,
        wanted: impl Fn(&Value) -> bool + Sync,
    ) -> Result<Value> {
        let trace = Trace::start(program().args([BRISK, "--format=json", "-D"]).arg(self.data(1)))?;
        std::thread::scope(|scope| {
            let seen = scope.spawn(|| trace.interval("the trouble", |it| wanted(it)).map(drop));
            stir().and(seen.join().unwrap())
        })?;
        let run = trace.stop()?;
        assert!(!run.stdout.contains("not-to-be-shown"));
        println!("{}", run.summary()["advice"]);
        Ok(run.summary())
    }
}

#[test]
fn full_the_advice_works_through_patroni_and_survives_a_reinit() -> Result<()> {
    let it = Patroni::start()?;
    let seen = object(&Traced::of(
        program().args(["cluster", "--duration=3s", "--format=json"]).args([it.data(0), it.data(1)]),
    )?);
    assert_eq!(column(&seen["tree"], "name"), ["member-0", "member-1"]);

    it.client("pgbench", 0).args(["--initialize", "--quiet", "--scale=2"]).text()?;
    it.until(0, "(select replay_lsn = pg_current_wal_lsn() from pg_stat_replication)")?;
    it.sql(0, "checkpoint")?;
    let file = it.data(1).join(it.sql(0, "select pg_relation_filepath('pgbench_accounts')")?);
    it.sql(1, "checkpoint")?;
    rustix::fs::fadvise(
        fs::File::open(&file).and_then(|it| it.sync_data().map(|()| it))?,
        0,
        None,
        rustix::fs::Advice::DontNeed,
    )?;
    let update = || it.sql(0, "update pgbench_accounts set abalance = 1 where aid % 20 = 0");
    let wasteful = it.summary(update, |it| it["verdict"] == "harmful")?;
    assert_eq!(advice(&wasteful, "fix").len(), 1);
    run_commands(advice(&wasteful, "fix")[0])?;
    it.until(0, "current_setting('recovery_prefetch') = 'off'")?;
    let born = it.sql(1, "select pg_postmaster_start_time()")?;
    it.control(&["reinit", "--force", "shop", "member-1"])?;
    it.until(
        1,
        &format!("pg_postmaster_start_time() > '{born}' and current_setting('recovery_prefetch') = 'off'"),
    )?;

    it.control(&["edit-config", "--force", "--pg", "max_connections=150"])?;
    it.until(0, "(select pending_restart from pg_settings where name = 'max_connections')")?;
    let restart = || it.control(&["restart", "--force", "shop", "member-0"]);
    let paused = it.summary(restart, |it| it["diagnosis"]["cause"] == "parameter_mismatch")?;
    run_commands(advice(&paused, "limit")[0])?;
    it.until(1, "current_setting('max_connections') = '150' and not pg_is_wal_replay_paused()")
}
