//! Makes sense of what the server's processes write to the log, and keeps their secrets out of it. It is pure.

mod entry;
mod secrets;
#[cfg(test)]
mod tests;
mod translations;

pub use self::entry::Entry;
pub use self::secrets::Secrets;
pub use self::translations::Translations;
