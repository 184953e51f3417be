//! Recognises Patroni and CloudNativePG. Their files and variables hold passwords, so only names are kept.

use std::collections::BTreeMap;

use evidence::{Manager, ManagerKind};
use saphyr_parser::{Event, Parser};

use super::describe::ADVISED;
use super::process::{self, Process};
use super::root::{Root, inode_of};

/// Bounds a name.
const LONGEST: usize = 255;

/// `process` is a postmaster, or one of its children.
pub(super) fn of(process: &Process, root: &Root) -> Option<Manager> {
    cloud_native_pg(process).or_else(|| patroni(root))
}

fn words(process: &Process, file: &str) -> Vec<String> {
    process.text(file).unwrap_or_default().split_terminator('\0').map(str::to_owned).collect()
}

fn variable(process: &Process, name: &str) -> Option<String> {
    words(process, "environ").iter().find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

fn short(name: Option<String>) -> Option<String> {
    name.filter(|it| it.len() <= LONGEST)
}

/// Its instance manager is the postmaster's parent.
fn cloud_native_pg(process: &Process) -> Option<Manager> {
    let is_it = |it: &Process| {
        let line = words(it, "cmdline");
        line.first().is_some_and(|it| it.starts_with("/controller/manager"))
            && line.windows(2).any(|it| it == ["instance", "run"])
    };
    let manager = std::iter::successors(process.parent().ok(), |it| it.parent().ok()).take(2).find(is_it)?;
    let [cluster, name, place] =
        ["CLUSTER_NAME", "POD_NAME", "NAMESPACE"].map(|it| short(variable(&manager, it)));
    Some(Manager { kind: ManagerKind::CloudNativePg, cluster, name, place, local_settings: Vec::new() })
}

/// Patroni is not the postmaster's parent. A copy of its data directory has its file too, but not its command line.
fn patroni(root: &Root) -> Option<Manager> {
    root.handle("patroni.dynamic.json").ok()?;
    let arguments = pg::command_line::settings(&root.text("postmaster.opts").ok()?);
    let scope = arguments.into_iter().find(|(name, _)| name == "cluster_name")?.1;
    let data = inode_of(&root.handle(".").ok()?).ok();
    let owns = |(_, theirs, settings): &(_, Root, Settings)| {
        let folder = settings.get("postgresql.data_dir").and_then(|it| theirs.handle(it).ok());
        folder.is_some_and(|it| inode_of(&it).ok() == data)
    };
    let (place, mut settings) =
        process::all().filter_map(settings_of).find(owns).map(|it| (it.0, it.2)).unwrap_or_default();
    let by_hand = root.text("postgresql.auto.conf").unwrap_or_default();
    let by_hand = Vec::from_iter(by_hand.lines().filter_map(|line| Some(pg::conf::assignment(line)??.0)));
    let is_local = |name: &&str| {
        by_hand.iter().any(|it| it == name) || settings.contains_key(&format!("postgresql.parameters.{name}"))
    };
    Some(Manager {
        kind: ManagerKind::Patroni,
        local_settings: ADVISED.split_whitespace().filter(is_local).map(str::to_owned).collect(),
        cluster: short(Some(scope)),
        name: short(settings.remove("name")),
        place: short(place),
    })
}

/// By their paths, such as `postgresql.data_dir`.
type Settings = BTreeMap<String, String>;

/// If the process is Patroni: the file that it was given, its view of the files, and its settings.
fn settings_of(process: Process) -> Option<(Option<String>, Root, Settings)> {
    let line = words(&process, "cmdline");
    let program = line.iter().take(3).position(|it| it.rsplit('/').next() == Some("patroni"))?;
    let (root, given) =
        (Root::of(&process).ok()?, line[program + 1..].iter().find(|it| !it.starts_with('-')));
    let text = given.map_or_else(|| variable(&process, "PATRONI_CONFIGURATION"), |it| root.text(it).ok());
    let mut settings = scalars(&text.unwrap_or_default());
    for (key, name) in [("name", "PATRONI_NAME"), ("postgresql.data_dir", "PATRONI_POSTGRESQL_DATA_DIR")] {
        settings.extend(variable(&process, name).map(|value| (key.to_owned(), value)));
    }
    Some((given.map(|it| root.directory.join(it).to_string_lossy().into_owned()), root, settings))
}

/// The plain values in the first three levels of a YAML document's maps. An alias is not followed.
fn scalars(yaml: &str) -> Settings {
    // For each open collection: `None` for a list, or else the key whose value comes next, if one does.
    let (mut found, mut open) = (Settings::new(), Vec::<Option<Option<String>>>::new());
    for (event, _) in Parser::new_from_str(yaml.trim_start_matches('\u{feff}')).map_while(Result::ok) {
        match (event, open.last_mut()) {
            (Event::MappingStart(..), _) => open.push(Some(None)),
            (Event::SequenceStart(..), _) => open.push(None),
            (Event::Scalar(key, ..), Some(Some(next @ None))) => *next = Some(key.into_owned()),
            (event, _) => {
                if let (Event::Scalar(value, ..), 1..=3) = (&event, open.len()) {
                    let path = open.iter().map(|key| key.clone().flatten()).collect::<Option<Vec<_>>>();
                    found.extend(path.map(|path| (path.join("."), value.to_string())));
                }
                open.pop_if(|_| matches!(event, Event::MappingEnd | Event::SequenceEnd));
                open.last_mut().into_iter().flatten().for_each(|key| *key = None);
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn patronis_file_is_read_as_people_save_it() {
        let clean = "name: db2 # this one\ntags: [a, {b: c}]\npostgresql:\n  pg_hba:\n    - x\n  data_dir: '/srv/my data'\n";
        for text in [clean.to_owned(), format!("\u{feff}---\r\n\r\n{}", clean.replace('\n', "\r\n"))] {
            let expected = [("name", "db2"), ("postgresql.data_dir", "/srv/my data")];
            assert_eq!(
                scalars(&text),
                Settings::from(expected.map(|(path, value)| (path.into(), value.into())))
            );
        }
    }

    proptest! {
        #![proptest_config(xtask::seeded(256))]

        #[test]
        fn a_name_is_found_whatever_follows_it(name in "[a-z][a-z0-9-]{0,9}", rest in "[-a:{}\\[\\],&*?|>'\" \n]{0,60}") {
            prop_assert_eq!(scalars(&format!("name: {name}\nother: 1\n{rest}")).remove("name"), Some(name));
        }
    }
}
