//! Other hosts are reached through a real sshd, and what they send is not trusted.

use std::fs;
use std::process::Command;

use anyhow::Result;
use xtask::versions::one;

use super::{column, named_pair, object, path};
use crate::support::{PROGRAM, Traced, copy_of_program, filler, postgres, program};

#[test]
fn hosts_are_joined_through_ssh_and_a_silent_one_is_a_row() -> Result<()> {
    let pair = named_pair(postgres(one(18))?, &[])?;
    pair.queue(|| pair.primary.sql(&filler(20)))?;
    copy_of_program(&pair)?;
    let nodes =
        [format!("db1:{}", path(&pair.primary)), format!("db2:{}", path(&pair.standby)), "db3".to_owned()];
    let mut hosts = Command::new("unshare");
    hosts.args(["--net", "--mount", "sh", "-c", include_str!("hosts.sh"), "hosts"]).arg(pair.root());
    let seen =
        object(&Traced::of(hosts.args([PROGRAM, "cluster", "--duration=5s", "--format=json"]).args(&nodes))?);
    println!("{}\n{}", seen["headline"], seen["chain"]);
    assert_eq!(column(&seen["nodes"], "node"), nodes.each_ref());
    assert_eq!([&seen["diagnosis"]["cause"], &seen["diagnosis"]["node"]], ["pause", &nodes[1]]);
    assert_eq!(seen["tree"][1]["upstream"], nodes[0]);
    assert!(seen["nodes"][2]["error"].as_str().unwrap().contains("has not answered"), "{}", seen["nodes"][2]);
    Ok(())
}

#[test]
fn a_node_that_sends_anything_else_is_a_row_that_says_so() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let script = folder.path().join("via");
    let cases = [
        (
            "old",
            r#"echo "error: unrecognized subcommand 'stream'" >&2; exit 2"#,
            "of a release that cannot be a node",
        ),
        ("lacks", "exit 127", "Install fadvise-trace there"),
        ("noise", "exec yes", "no recording"),
        ("escapes", r"printf '\033[2Jhello' >&2; exit 1", "hello"),
        ("hangs", "exec sleep 600", "has not answered"),
    ];
    fs::write(
        &script,
        format!(
            "case $1 in\n{}esac\n",
            String::from_iter(cases.map(|(host, does, _)| format!("{host}) {does};;\n")))
        ),
    )?;
    let via = format!("--via=sh {}", script.display());
    let run = |format| {
        Traced::of(program().args(["cluster", "--duration=5s", &via, format]).args(cases.map(|it| it.0)))
    };
    let (json, text) = (run("--format=json")?, run("--format=text")?);
    println!("{}", text.stdout);
    assert!(
        json.status == Some(1)
            && object(&json)["diagnosis"]["cause"] == "unknown"
            && !text.stdout.contains('\x1b')
    );
    for (error, (.., words)) in column(&object(&json)["nodes"], "error").into_iter().zip(cases) {
        assert!(error.as_str().unwrap().contains(words), "{error}");
    }
    Ok(())
}
