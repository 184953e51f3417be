//! Reads connection strings and password files, well formed or not.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;

use super::login;
use crate::sql::conninfo::Parameters;
use crate::sql::passfile::{Key, find};

fn parsed(text: &str) -> String {
    let parameters = Parameters::parse(text).unwrap();
    parameters.0.iter().map(|(keyword, value)| format!("{keyword}={value};")).collect()
}

#[test]
fn both_forms_are_read() {
    assert_eq!(parsed("postgresql://"), "");
    assert_eq!(parsed("\u{feff} host = a\r\n\r\nuser='b c'port=1\r\n"), "host=a;port=1;user=b c;");
    assert_eq!(
        parsed("postgres://u:p@ss@[::1]:7,b/d?ssl=true"),
        "dbname=d;host=::1,b;password=p@ss;port=7,;sslmode=require;user=u;"
    );
    assert_eq!(
        parsed("postgresql://%2Ftmp/d?user=a@b&application_name=x\r\n"),
        "application_name=x;dbname=d;host=/tmp;user=a@b;"
    );
}

#[test]
fn a_bad_dsn_is_explained_without_its_password() {
    for (dsn, cause) in [
        ("s3cr", "lacks its \"=\""),
        ("password='s3cr", "quote is not closed"),
        ("password=a s3cr=b", "keyword that is unknown"),
        ("user= password=s3cr", "user runs into another setting"),
        ("dbname=postgres://u:s3cr@h", "dbname runs into another setting"),
        ("mysql://u:s3cr@h/d?a=b", "keyword that is unknown"),
        ("postgres://u:12/s3cr@h/d", "%2F"),
        ("postgres://u:12?s3cr@h/d", "%3F"),
        ("postgres://u:s3cr", "port must be a number"),
        ("postgres://u:s3cr%ff@h", "not UTF-8"),
        ("postgres://u:s3cr%00@h", "zero byte"),
        ("postgres://u:s3cr@[::1", "IPv6"),
        ("host=a,b port=1,2,3", "one for each host"),
        ("hostaddr=s3cr", "IP address"),
        ("gssencmode=require", "gssencmode must be one of"),
        ("sslmode=''", "sslmode must be one of"),
        ("ssl_max_protocol_version=TLSv1.1", "ssl_max_protocol_version must be one of"),
        ("min_protocol_version=3.2", "min_protocol_version must be one of"),
        ("service=s3cr", "service is not supported"),
    ] {
        let error = login(dsn, &[]).err().expect(dsn);
        let message = format!("{error:?}");
        assert!(
            message.contains("--dsn") && message.contains(cause) && !message.contains("s3cr"),
            "{message}"
        );
    }
}

#[test]
fn requiressl_counts_where_libpq_counts_it() {
    let mode = |dsn, variables: &[_]| login(dsn, variables).unwrap().get("sslmode").map(str::to_owned);
    let required = ("PGREQUIRESSL", "1");
    assert_eq!(mode("", &[required]).unwrap(), "require");
    assert_eq!(mode("", &[("PGREQUIRESSL", "0")]), None);
    assert_eq!(mode("", &[required, ("PGSSLMODE", "verify-ca")]).unwrap(), "verify-ca");
    assert_eq!(mode("sslmode=disable requiressl=1", &[]).unwrap(), "require");
    assert_eq!(mode("postgres://?requiressl=0", &[required]).unwrap(), "prefer");
}

#[test]
fn the_first_matching_line_of_a_password_file_wins() {
    let key = Key { hosts: &["::1"], port: 5432, database: "d", user: "u" };
    let password = |file: &str| find(file.as_bytes(), &key).map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(
        password("#*:*:*:*:a\n\\*:*:*:*:b\n*:1:*:*:c\n*:*:*:u\n\\:\\:1:5432:d:u:e:x\n*:*:*:*:f").unwrap(),
        "e"
    );
    assert_eq!(password("*:*:*:*: a \\").unwrap(), " a \\");
    assert_eq!(password("*:*:*:*:\n*:*:*:*:a"), None);
}

proptest! {
    #![proptest_config(xtask::seeded(256))]

    #[test]
    fn any_password_survives_either_form(password in "[^\0]{1,20}") {
        let escaped = password.replace('\\', "\\\\").replace('\'', "\\'");
        let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
        for dsn in [
            format!("password='{escaped}' user=u"),
            format!("postgres://u:{encoded}@"),
            format!("postgres://u@?password={encoded}"),
        ] {
            prop_assert_eq!(parsed(&dsn), format!("password={password};user=u;"));
        }
    }

    #[test]
    fn a_password_typed_without_escapes_shows_nowhere(
        before in "[ -~]{0,3}|[@:/?&=%', 1]{0,4}", after in "[@:/?&=%', 1é]{0,4}",
    ) {
        let password = format!("{before}s3cr{after}");
        for dsn in [format!("postgres://u:{password}@h/d"), format!("host=h password={password} user=u")] {
            let shown = match login(&dsn, &[]) {
                Ok(login) => format!("{:?}", ["host", "port", "user", "dbname"].map(|keyword| login.get(keyword))),
                Err(error) => format!("{error:?}"),
            };
            prop_assert!(!shown.contains("s3cr"), "{} gave {}", dsn, shown);
        }
    }

    #[test]
    fn any_text_gives_a_login_or_blames_the_dsn(dsn in "(postgres://|host|port|[]\\[@:/?&=%',\\\\ 1é\0]){0,12}") {
        prop_assert!(login(&dsn, &[]).err().is_none_or(|error| error.to_string().starts_with("--dsn")));
    }

    #[test]
    fn a_password_is_found_however_its_file_was_saved(
        fields in prop::array::uniform4("[^\r\n#\u{feff}]{1,8}"),
        start in "\u{feff}?(Passwords\r?\n|# a:b:c:d:e\r?\n|\r?\n){0,3}",
        end in "(\r?\n){0,2}",
    ) {
        let [host, database, user, password] = fields.each_ref().map(|field| field.replace('\\', "\\\\").replace(':', "\\:"));
        let file = format!("{start}{host}:5432:{database}:{user}:{password}{end}");
        let key = Key { hosts: &[&fields[0]], port: 5432, database: &fields[1], user: &fields[2] };
        prop_assert_eq!(find(file.as_bytes(), &key), Some(fields[3].clone().into_bytes()));
        prop_assert_eq!(find(file.as_bytes(), &Key { port: 5433, ..key }), None);
    }

    #[test]
    fn a_password_never_spans_lines(file in prop::collection::vec(prop::sample::select(&b"*:*:*:*:\\\r\n#u\xff"[..]), 0..60)) {
        let file = [b"*:*:*:", &file[..]].concat();
        let password = find(&file, &Key { hosts: &["u"], port: 1, database: "u", user: "u" });
        prop_assert!(password.is_none_or(|password| !password.contains(&b'\n')));
    }
}
