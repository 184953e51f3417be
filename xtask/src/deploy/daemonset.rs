//! Gives the manual's `kubectl` commands to a real control plane, and runs the pods that result from the image.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::control_plane::ControlPlane;
use super::incident::{Incidents, TABLE};
use super::pod;
use crate::dist::image;
use crate::process::{Run, workspace};
use crate::watch::{Containerd, get};

const MANUAL: &str = "docs/containers.md";
/// The Linux nodes, in order, and the effect of each one's taint.
const NODES: [(&str, Option<&str>); 3] =
    [("evicting", Some("NoExecute")), ("plain", None), ("tainted", Some("NoSchedule"))];
/// The standby's container and host name.
const STANDBY: &str = "db-0";

pub(super) fn check(tracer: &Path, archive: &Path) -> Result<()> {
    let manual = fs::read_to_string(workspace().join(MANUAL))?.replace("\\\n", "");
    let (daemon, debugger) = schedule(&manual)?;

    let node = Containerd::start()?;
    node.import(archive)?;
    let recordings = node.path(&format!("{}/var/lib/fadvise-trace", pod::NODE_ROOT));
    let incidents = Incidents::prepare(tracer, recordings)?;
    let label = format!("{STANDBY}:{}", incidents.pair.standby.data().display());
    let container = &daemon["spec"]["containers"][0];
    let port = container["ports"][0]["containerPort"].as_u64().context("the pod has no port")?.try_into()?;
    let start = || pod::start(&node, "watch", &daemon, "waiting")?.watch(port);

    println!("The DaemonSet's pod, with a standby that starts after it in another container");
    let mut watch = start()?;
    get(watch.address, container["livenessProbe"]["httpGet"]["path"].as_str().context("no liveness probe")?)?;
    node.start_standby(&incidents.pair, STANDBY)?;
    incidents.cause(&watch, &label, || Ok(()))?;

    println!(
        "That pod after a restart, the pod of kubectl debug, and a container in the standby's pid namespace"
    );
    watch.stop(Signal::TERM)?;
    let mut watch = start()?;
    // The standby is calm, so the next incident has the pod attach its probes long after it loaded them.
    watch.await_probes(&label, false)?;
    let docker = command(&manual, "docker run")?.split_whitespace();
    let mut flags = Vec::from_iter(
        docker.filter_map(|flag| Some(format!("--cap-add=CAP_{}", flag.strip_prefix("--cap-add=")?))),
    );
    flags.push(format!("--with-ns=pid:/proc/{}/ns/pid", node.pid(STANDBY)?));
    let mut traces = [
        pod::start(&node, "debugger", &debugger, "tracing")?,
        node.run("beside", &flags, &image::name(), &[], "tracing")?,
    ];
    incidents.cause(&watch, &label, || {
        let blames = |line: &str| line.starts_with(">>") && line.contains("harmful");
        traces.iter_mut().try_for_each(|trace| trace.await_line(blames))
    })?;
    for trace in traces {
        let output = trace.interrupt()?;
        ensure!(output.contains(TABLE) && output.contains("nsenter"), "no table or no fix in:\n{output}");
    }

    let (_, report) = command(&manual, "kubectl exec -n")?.split_once(" -- ").context("no command")?;
    let mut exec = node.command("ctr");
    let report = exec.args(["tasks", "exec", "--exec-id=report", "watch"]).args(report.split(' ')).text()?;
    ensure!(report.contains(TABLE), "no table in the pod's own report:\n{report}");
    watch.stop(Signal::TERM)
}

/// Returns a pod of the DaemonSet, and that of `kubectl debug`.
fn schedule(manual: &str) -> Result<(Value, Value)> {
    let mut plane = ControlPlane::start()?;
    plane.add_node("windows", "windows", None)?;
    NODES.iter().try_for_each(|(name, taint)| plane.add_node(name, "linux", *taint))?;
    let kubectl = |plane: &ControlPlane, start: &str| {
        let line = command(manual, &format!("kubectl {start}"))?;
        // There is no kubelet to attach to.
        let line = line.replace(" -it ", " -it --attach=false ").replace("/NODE ", "/evicting ");
        let manifest = "tracer/deploy/daemonset.yaml";
        let path = workspace().join(manifest).to_string_lossy().into_owned();
        plane.kubectl(line.split_whitespace().skip(1).map(|word| if word == manifest { &path } else { word }))
    };
    for start in ["create namespace", "label namespace", "apply"] {
        kubectl(&plane, start)?;
    }

    let mut pods = Vec::new();
    let scheduled = plane.until("a pod on each Linux node, and on no other", |plane| {
        pods = plane.pods("app.kubernetes.io/name=fadvise-trace")?;
        let mut nodes = Vec::from_iter(pods.iter().map(|pod| pod["spec"]["nodeName"].as_str()));
        nodes.sort_unstable();
        Ok(nodes == NODES.map(|node| Some(node.0)))
    });
    scheduled.with_context(|| plane.kubectl(["get", "events", "--all-namespaces"]).unwrap_or_default())?;
    println!("The DaemonSet has a pod on each of {} nodes, whatever its taint", pods.len());

    kubectl(&plane, "debug node/")?;
    let debugger = plane.pods("!app.kubernetes.io/name")?.pop().context("kubectl debug made no pod")?;
    let spec = &debugger["spec"];
    let tolerates_all = spec["tolerations"][0] == json!({"operator": "Exists"});
    ensure!(
        spec["nodeName"] == "evicting" && tolerates_all,
        "the debugger would not stay on its node: {spec}"
    );
    Ok((pods.swap_remove(0), debugger))
}

/// The manual's first command that begins so.
fn command<'a>(manual: &'a str, start: &str) -> Result<&'a str> {
    manual.lines().find(|line| line.starts_with(start)).with_context(|| format!("{MANUAL} has no `{start}`"))
}
