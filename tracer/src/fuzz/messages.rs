//! A write to the server's log, a message catalog, and the text of a setting.

use evidence::messages::{Entry, Secrets, Translations};

use super::{PART, Target, split};

pub(super) const TARGET: Target = Target { name: "messages", run, seeds };

fn run(input: &[u8]) -> Option<()> {
    let mut parts = split(input, PART);
    let (write, catalog, setting) = (parts.next()?, parts.next()?, String::from_utf8_lossy(parts.next()?));
    let (mut translations, mut secrets) = (Translations::default(), Secrets::default());
    translations.learn(catalog);
    secrets.learn(&setting);
    let entry = Entry::parse(write, write.len() % 2 == 1, &translations)?;
    let _ = (translations.phrases_in(&entry.message), translations.is_failure(&entry.head));
    assert!(!secrets.hide(&entry.message, entry.cut).contains('\n'));
    Some(())
}

fn seeds() -> Vec<Vec<u8>> {
    let numbers = [0x9504_12DE_u32, 0, 1, 20, 28, 16, 36, 18, 52].map(u32::to_le_bytes);
    let catalog = [numbers.as_flattened(), b"too many clients%1$s zu viele hier"].concat();
    let writes: [&[u8]; 3] = [
        b"[7] FATAL:  zu viele hier password=a\n\tb\n",
        b"\0\0......\x21,,,,,,,,,,,FATAL,XX000,\"https://a:b@c/?d=e\",",
        b"\0\0......\x41{\"error_severity\":\"FATAL\",\"message\":\"--token a\"}",
    ];
    writes.map(|write| [write, &catalog, b"c://d:e@f?g=h password = 'i j'"].join(PART)).into()
}
