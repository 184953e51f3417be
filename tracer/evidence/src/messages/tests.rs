//! Entries are found in each form of the log, translations are recognised, and secrets never pass.

use pg::phrases::{Meaning, meaning};
use proptest::prelude::*;

use super::secrets::{HIDDEN, LONGEST};
use super::*;

fn chunk(flags: u8, payload: &str) -> Vec<u8> {
    [&[0, 0, 9, 9, 1, 2, 3, 4, flags], payload.as_bytes()].concat()
}

/// A `.mo` file.
fn catalog(pairs: &[(&str, &str)]) -> Vec<u8> {
    let count = pairs.len() as u32;
    let (mut words, mut texts) = (vec![0x9504_12DE, 0, count, 20, 20 + 8 * count], Vec::new());
    for text in pairs.iter().map(|it| it.0).chain(pairs.iter().map(|it| it.1)) {
        words.extend([text.len() as u32, 20 + 16 * count + texts.len() as u32]);
        texts.extend(text.bytes().chain([0]));
    }
    words.into_iter().flat_map(u32::to_le_bytes).chain(texts).collect()
}

#[test]
fn every_destination_gives_the_same_entry() {
    let plain = "12:00 [7] FATAL:  no \"way\":\n\tat all\n12:00 [7] CONTEXT:  row data\n";
    let csv = "t,,,7,,id,1,,t,,0,FATAL,XX000,\"no \"\"way\"\":\nat all\",,,,,\"row data\"\n";
    let json = r#"{"error_severity":"FATAL","message":"no \"way\":\nat all","context":"row data"}"#;
    let syslog = "<131>Jan  1 12:00:00 postgres[7]: [3-1] FATAL:  no \"way\": at all";
    let chunks = [(0x11, plain), (b't', plain), (0x21, csv), (b'T', csv), (0x41, json)]
        .map(|(flags, it)| chunk(flags, it));
    for bytes in chunks.into_iter().chain([plain, syslog].map(Vec::from)) {
        let entry = Entry::parse(&bytes, false, &Translations::default()).unwrap();
        assert_eq!(
            (entry.head.ends_with("FATAL"), &*entry.message, entry.cut),
            (true, "no \"way\": at all", false)
        );
    }
}

#[test]
fn a_message_is_recognised_in_two_languages_and_another_character_set() {
    let mut translations = Translations::default();
    translations.learn(&catalog(&[
        ("FATAL", "ЖУТЬ"),
        ("could not connect to the primary server: %s", "до главного не достучаться: %s"),
    ]));
    translations.learn(&catalog(&[("role \"%s\" does not exist", "für »%1$s« gibt es keine Rolle")]));
    let of = |message: &str| meaning(&translations.phrases_in(message));
    assert_eq!(of("до главного не достучаться: refused"), Some(Meaning::NoConnection));
    assert_eq!(
        of("до главного не достучаться: FATAL:  für »x« gibt es keine Rolle"),
        Some(Meaning::LoginRefused)
    );
    assert_eq!(of("f?r >>x<< gibt es keine Rolle"), Some(Meaning::LoginRefused));
    assert_eq!(of("нечто иное: gibt es"), None);
    assert!(translations.is_failure("[7] ЖУТЬ") && !translations.is_failure("[7] LOG"));
}

#[test]
fn no_prefix_is_taken_for_the_severity() {
    let mut translations = Translations::default();
    translations.learn(&catalog(&[("FATAL", "ЖУТЬ")]));
    for prefix in ["", "12:00 UTC [7]:   ", "12:00 UTC:  ", "[7]: user=,db=:  "] {
        for severity in ["FATAL", "ЖУТЬ"] {
            let line = format!("{prefix}{severity}:  no way: ERROR:  in\n{prefix}DETAIL:  row data\n");
            let entry = Entry::parse(line.as_bytes(), false, &translations).unwrap();
            assert_eq!((translations.is_failure(&entry.head), &*entry.message), (true, "no way: ERROR:  in"));
        }
    }
}

#[test]
fn what_helps_to_find_a_fault_stays() {
    let mut secrets = Secrets::default();
    secrets.learn("host=db1 port=5432 user=copier password='a b' sslmode=require passfile=/etc/pass");
    for message in [
        "connection to server at \"db1\" (10.0.0.1), port 5432 failed: FATAL:  password authentication failed for user \"copier\"",
        "fe_sendauth: no password supplied",
    ] {
        assert_eq!(secrets.hide(message, false), message);
    }
    assert_eq!(secrets.hide("it stopped at hunt", true), "it stopped at");
}

proptest! {
    #![proptest_config(xtask::seeded(128))]

    #[test]
    fn a_secret_that_the_server_was_given_is_hidden_wherever_it_stands(secret in "[q-z]{5}[a-zA-Z0-9!*+^~]{0,12}") {
        for text in ["host=h password=S", "password = 'S' host=h", "password=two S", "new_token=S", "postgresql://u:S@h/d", "postgresql://u:a@S/b@h/d", "postgres://h/d?sslmode=require&password=S"] {
            let mut secrets = Secrets::default();
            secrets.learn(&text.replace('S', &secret));
            let shown = secrets.hide(&format!("bad \"{secret}\"."), false).replace(HIDDEN, "");
            prop_assert_eq!(shown.replace(|it: char| !it.is_alphanumeric(), ""), "bad", "{}", text);
        }
    }

    #[test]
    fn any_bytes_give_a_bounded_message(bytes: Vec<u8>, text in "(\\PC|:  |\n|\t|password=|%|://|@){0,700}", flags: u8, cut: bool) {
        let (mut translations, mut secrets) = (Translations::default(), Secrets::default());
        translations.learn(&[&catalog(&[("too many clients", &text)])[..28], &bytes].concat());
        translations.learn(&catalog(&[("too many clients", &text)]));
        secrets.learn(&text);
        for entry in [bytes, chunk(flags, &text)].iter().filter_map(|it| Entry::parse(it, cut, &translations)) {
            prop_assert!(translations.phrases_in(&entry.message).iter().all(|it| it == "too many clients"));
            prop_assert!(!entry.message.contains('\n'));
            prop_assert!(secrets.hide(&entry.message, entry.cut).chars().count() <= LONGEST);
        }
    }
}
