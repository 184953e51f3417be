//! Entries are found in each form of the log, translations are recognised, and secrets never pass.

use proptest::prelude::*;

use super::secrets::{HIDDEN, LONGEST};
use super::*;
use crate::pg::phrases::{Meaning, meaning};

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
        let entry = Entry::parse(&bytes, false).unwrap();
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
fn what_helps_to_find_a_fault_stays() {
    let mut secrets = Secrets::default();
    secrets
        .learn_connection("host=db1 port=5432 user=copier password='a b' sslmode=require passfile=/etc/pass");
    secrets.learn_command(
        "test -f /mnt/archive/%f && cp /mnt/archive/%f %p || { echo 'archive is unreachable' >&2; exit 1; }",
    );
    secrets.learn_environment("PWD=/mnt/archive\0PGPASSFILE=/etc/pass\0LANG=copier\0");
    for message in [
        "connection to server at \"db1\" (10.0.0.1), port 5432 failed: FATAL:  password authentication failed for user \"copier\"",
        "cp: cannot stat '/mnt/archive/000000010000000A000000FF': No such file or directory archive is unreachable",
        "fe_sendauth: no password supplied",
    ] {
        assert_eq!(secrets.hide(message, false), message);
    }
    assert_eq!(secrets.hide("it stopped at hunt", true), "it stopped at");
}

#[test]
fn a_secret_is_hidden_though_it_looks_like_syntax_or_a_path() {
    for (command, secret) in [
        ("fetch 'ab&cd' %f", "ab&cd"),
        ("fetch \"one;two\" %f", "one;two"),
        ("fetch '$ecret' %f", "$ecret"),
        ("fetch /k9Qz/Xb2L+P0== %f", "/k9Qz/Xb2L+P0=="),
        ("curl https://h/hooks/x7Kq2Lm9Zr/%f", "x7Kq2Lm9Zr"),
    ] {
        let mut secrets = Secrets::default();
        secrets.learn_command(command);
        assert_eq!(secrets.hide(&format!("bad: {secret}"), false), format!("bad: {HIDDEN}"));
    }
}

proptest! {
    #![proptest_config(crate::seeded(128))]

    #[test]
    fn a_secret_that_the_server_was_given_is_hidden_wherever_it_stands(secret in "[q-z]{5}[a-zA-Z0-9!*+^~]{0,12}") {
        let connections = ["host=h password=S", "password = 'S' host=h", "password=two S", "postgresql://u:S@h/d", "postgresql://u:a@S/b@h/d", "postgres://h/d?sslmode=require&password=S"];
        let commands = ["fetch S %f %p", "X=S fetch", "fetch --anything=S", "mysql -pS", "curl -u me:S https://h/%f", "curl 'https://h/%f?x=1&sig=S'", "echo token=S; exit 1", "curl -H 'Authorization: Bearer S' h", "timeout 60 fetch S %f", "echo S | fetch", "fetch \"$(printf S)\"", "sh -c 'fetch S %f'"];
        type Learn = fn(&mut Secrets, &str);
        let learners: [(&[&str], Learn); 3] =
            [(&connections, Secrets::learn_connection), (&commands, Secrets::learn_command), (&["A=b\0AWS_SECRET_ACCESS_KEY=S"], Secrets::learn_environment)];
        for (texts, learn) in learners {
            for text in texts {
                let mut secrets = Secrets::default();
                let (before, after) = text.rsplit_once('S').unwrap();
                learn(&mut secrets, &format!("{before}{secret}{after}"));
                prop_assert_eq!(secrets.hide(&format!("bad \"{secret}\"."), false), format!("bad \"{HIDDEN}\"."), "{}", text);
            }
        }
    }

    #[test]
    fn a_secret_that_it_was_not_given_is_hidden_by_its_form(secret in "[q-z]{8}[a-zA-Z0-9]{0,9}") {
        for form in ["PGPASSWORD=S x", "--token S", "\"api_key\": \"S\"", "sftp://u:S@h", "https://h/f?X-Sig=S", "Bearer S", "password: S", "AKIA0123456789S"] {
            let (before, after) = form.rsplit_once('S').unwrap();
            prop_assert!(!Secrets::default().hide(&format!("{before}{secret}{after}"), false).contains(&secret), "{}", form);
        }
    }

    #[test]
    fn any_bytes_give_a_bounded_message(bytes: Vec<u8>, text in "(\\PC|:  |\n|\t|password=|%|://|@){0,700}", flags: u8, cut: bool) {
        let (mut translations, mut secrets) = (Translations::default(), Secrets::default());
        translations.learn(&[&catalog(&[("too many clients", &text)])[..28], &bytes].concat());
        translations.learn(&catalog(&[("too many clients", &text)]));
        secrets.learn_connection(&text);
        secrets.learn_command(&text);
        for entry in [bytes, chunk(flags, &text)].iter().filter_map(|it| Entry::parse(it, cut)) {
            prop_assert!(translations.phrases_in(&entry.message).iter().all(|it| it == "too many clients"));
            prop_assert!(!entry.message.contains('\n'));
            prop_assert!(secrets.hide(&entry.message, entry.cut).chars().count() <= LONGEST);
        }
    }
}
