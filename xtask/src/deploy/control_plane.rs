//! Kubernetes' API server, controllers and scheduler, on loopback. Nodes are only objects: no kubelet runs.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Run, wait_for};
use crate::tools;

const API_SERVER: &str = "--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --secure-port=6443 \
    --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 \
    --cert-dir=. --token-auth-file=tokens --authorization-mode=RBAC --allow-privileged \
    --service-account-issuer=test --service-account-key-file=key --service-account-signing-key-file=key \
    --disable-admission-plugins=TaintNodesByCondition";
const CLIENT: &str = "--kubeconfig=config --leader-elect=false --secure-port=0";

/// Its servers are killed when it is dropped, or when this thread ends.
pub(super) struct ControlPlane {
    bin: PathBuf,
    servers: Vec<(&'static str, Child)>,
    folder: TempDir,
}

impl ControlPlane {
    /// It takes the usual ports, so it needs a network namespace of its own.
    pub(super) fn start() -> Result<Self> {
        let mut plane = Self { bin: tools::kubernetes()?, servers: Vec::new(), folder: tempfile::tempdir()? };
        let folder = plane.folder.path();
        Command::new("openssl").args(["genrsa", "-out", "key", "2048"]).current_dir(folder).text()?;
        let token = Command::new("openssl").args(["rand", "-hex", "16"]).text()?;
        fs::write(folder.join("tokens"), format!("{token},admin,admin,system:masters\n"))?;
        let cluster = json!({"server": "https://127.0.0.1:6443", "certificate-authority": "apiserver.crt"});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        });
        fs::write(folder.join("config"), config.to_string())?;

        let urls = "--listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379";
        plane.spawn("etcd", &format!("{urls} --listen-peer-urls=http://127.0.0.1:2380"))?;
        plane.spawn("kube-apiserver", API_SERVER)?;
        plane.until("the API server", |plane| Ok(plane.kubectl(["get", "--raw=/readyz"]).is_ok()))?;
        plane
            .spawn("kube-controller-manager", &format!("{CLIENT} --controllers=daemonset,serviceaccount"))?;
        plane.spawn("kube-scheduler", CLIENT)?;
        Ok(plane)
    }

    fn spawn(&mut self, program: &'static str, flags: &str) -> Result<()> {
        let mut command = Command::new("setpriv");
        command.arg("--pdeathsig=KILL").arg(self.bin.join(program)).args(flags.split_whitespace());
        command.current_dir(&self.folder).env_clear().stdin(Stdio::null());
        let log = File::create(self.folder.path().join(program))?;
        self.servers.push((program, command.stdout(log.try_clone()?).stderr(log).spawn()?));
        Ok(())
    }

    /// Waits for a condition. If a server ends meanwhile, the error holds its log.
    pub(super) fn until(
        &mut self,
        what: &str,
        mut condition: impl FnMut(&Self) -> Result<bool>,
    ) -> Result<()> {
        wait_for(what, 180, || {
            for (name, server) in &mut self.servers {
                let log = || fs::read_to_string(self.folder.path().join(*name)).unwrap_or_default();
                ensure!(server.try_wait()?.is_none(), "{name} has ended:\n{}", log());
            }
            thread::sleep(Duration::from_millis(500));
            condition(self)
        })
    }

    /// A warning fails it too. The caller's own configuration, and so their cluster, is out of its reach.
    pub(super) fn kubectl<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Result<String> {
        let mut kubectl = Command::new(self.bin.join("kubectl"));
        kubectl.current_dir(&self.folder).env_clear().env("HOME", self.folder.path());
        kubectl.args(["--kubeconfig=config", "--warnings-as-errors"]).args(arguments).text()
    }

    /// Adds a node that is ready, with a taint of this effect or with none.
    pub(super) fn add_node(&self, name: &str, system: &str, taint: Option<&str>) -> Result<()> {
        let taints = Vec::from_iter(taint.map(|effect| json!({"key": "database", "effect": effect})));
        let node = json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/os": system}},
            "spec": {"taints": taints},
            "status": {
                "capacity": {"cpu": "2", "memory": "4Gi", "pods": "10"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        fs::write(self.folder.path().join("node.json"), node.to_string())?;
        self.kubectl(["create", "--filename=node.json"]).map(drop)
    }

    /// The pods that a label selector picks, in all namespaces.
    pub(super) fn pods(&self, selector: &str) -> Result<Vec<Value>> {
        let list =
            self.kubectl(["get", "pods", "--all-namespaces", "--output=json", "--selector", selector])?;
        let list: Value = serde_json::from_str(&list)?;
        list["items"].as_array().cloned().context("kubectl printed no list")
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        for (_, server) in &mut self.servers {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}
