//! Turns a name in a database's encoding into text.

use encoding_rs::Encoding;

const SQL_ASCII: u32 = 0;
pub(super) const UTF8: u32 = 6;
/// The server encodings, by their numbers in `pg_database`. Those with a `-` are not converted.
const LABELS: &str = "- euc-jp gb2312 euc-kr - - - - latin1 latin2 latin3 latin4 latin5 latin6 iso-8859-13 \
    iso-8859-14 iso-8859-15 iso-8859-16 cp1256 cp1258 cp866 windows-874 koi8-r cp1251 cp1252 iso-8859-5 iso-8859-6 \
    iso-8859-7 iso-8859-8 cp1250 cp1253 cp1254 cp1255 cp1257 koi8-u";

/// Every server encoding agrees with ASCII.
pub(super) fn text(name: &[u8], encoding: u32) -> Option<String> {
    if name.is_ascii() || matches!(encoding, SQL_ASCII | UTF8) {
        return Some(String::from_utf8_lossy(name).into_owned());
    }
    let encoding = Encoding::for_label(LABELS.split(' ').nth(encoding as usize)?.as_bytes())?;
    Some(encoding.decode_without_bom_handling_and_without_replacement(name)?.into_owned())
}
