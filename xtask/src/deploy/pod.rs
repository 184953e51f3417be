//! Stands in for the kubelet: starts a pod's one container in containerd, with what its specification asks for.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::Run;
use crate::watch::{Container, Containerd};

/// What containerd gives a container. `ctr` has no word for all of them.
const DEFAULT_CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW \
    SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";

/// The folder that stands for the node's `/`, among the node's own.
pub(super) const NODE_ROOT: &str = "node";

/// Waits for a line that begins with `ready`. The pod's network is ours.
pub(super) fn start(node: &Containerd, name: &str, pod: &Value, ready: &str) -> Result<Container> {
    let (spec, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
    let security = &container["securityContext"];
    let added = Vec::from_iter(words(&security["capabilities"]["add"]));
    let drops_all = words(&security["capabilities"]["drop"]).any(|name| name == "ALL");
    let dropped = DEFAULT_CAPABILITIES.split_whitespace().filter(|name| drops_all && !added.contains(name));

    let mut flags = vec!["--with-ns=network:/proc/1/ns/net".to_owned()];
    flags.extend(added.iter().map(|name| format!("--cap-add=CAP_{name}")));
    flags.extend(dropped.map(|name| format!("--cap-drop=CAP_{name}")));
    let switches = [
        (spec["hostPID"] == true, "--with-ns=pid:/proc/1/ns/pid"),
        (security["privileged"] == true, "--privileged"),
        (security["readOnlyRootFilesystem"] == true, "--read-only"),
        (security["allowPrivilegeEscalation"] != false, "--allow-new-privs"),
    ];
    flags.extend(switches.into_iter().filter(|switch| switch.0).map(|switch| switch.1.to_owned()));
    if let Some(limit) = container["resources"]["limits"]["memory"].as_str() {
        let bytes = std::process::Command::new("numfmt").args(["--from=auto", limit]).text()?;
        flags.push(format!("--memory-limit={bytes}"));
    }
    for mount in items(&container["volumeMounts"]) {
        let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"]);
        // The other kind holds the service account's token.
        if let Some(path) = volume.and_then(|volume| volume["hostPath"]["path"].as_str()) {
            let source = node.path(&format!("{NODE_ROOT}{path}"));
            fs::create_dir_all(&source)?;
            let target = Path::new(mount["mountPath"].as_str().context("a mount has no path")?);
            flags.push(Containerd::bind(
                &source,
                target,
                if mount["readOnly"] == true { "ro" } else { "rw" },
            ));
        }
    }
    let command = Vec::from_iter(words(&container["command"]).chain(words(&container["args"])));
    let started =
        node.run(name, &flags, container["image"].as_str().context("no image")?, &command, ready)?;
    if drops_all {
        is_confined(node, name, added.len())?;
    }
    Ok(started)
}

/// A check that passed with more privileges would prove nothing.
fn is_confined(node: &Containerd, name: &str, capabilities: usize) -> Result<()> {
    let status = node.command("cat").arg(format!("/proc/{}/status", node.pid(name)?)).text()?;
    let field =
        |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
    let held = u64::from_str_radix(field("CapBnd:"), 16)?.count_ones() as usize;
    ensure!(held == capabilities && field("Seccomp:") == "2", "{name} is not confined as asked:\n{status}");
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn words(list: &Value) -> impl Iterator<Item = &str> {
    items(list).filter_map(Value::as_str)
}
