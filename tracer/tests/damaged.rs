//! Reports on a real recording that was harmed on its way.

use std::io::Write;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;

const RECORDING: &[u8] = include_bytes!("data/version-1.fadvise");

/// Whether there is a report, and all output on one line.
fn report(bytes: &[u8]) -> (bool, String) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let output =
        Command::new(env!("CARGO_BIN_EXE_fadvise-trace")).arg("report").arg(file.path()).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), Vec::from_iter(said.split_whitespace()).join(" "))
}

#[test]
fn a_gzip_file_that_is_cut_or_damaged_is_reported_as_such() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(RECORDING).unwrap();
    let mut packed = encoder.finish().unwrap();
    assert_eq!(report(&packed), report(RECORDING));
    for cut in [packed.len() * 9 / 10, packed.len() - 1] {
        let (reported, said) = report(&packed[..cut]);
        assert!(reported && said.contains("the gzip file is cut short"), "{said}");
    }
    *packed.last_mut().unwrap() ^= 1;
    let (reported, said) = report(&packed);
    assert!(reported && said.contains("the gzip file is damaged"), "{said}");
}

#[test]
fn converted_line_endings_are_not_called_a_cut() {
    let lines = || RECORDING.split(|byte| *byte == b'\n');
    let bare = || Vec::from_iter(lines().map(|line| line.strip_suffix(b"\r").unwrap_or(line)));
    for converted in
        [Vec::from_iter(lines()).join(&b"\r\n"[..]), bare().join(&b"\r\n"[..]), bare().join(&b'\n')]
    {
        let (_, said) = report(&converted);
        assert!(said.contains("line endings were converted") && !said.contains("cut short"), "{said}");
    }
}
