//! Converts quantities, and writes them as people read them.

use jiff::Timestamp;
use unit_prefix::NumberPrefix;

use crate::{Clock, SECOND, Time};

pub const MIB: f64 = (1 << 20) as f64;

pub fn seconds(nanos: u64) -> f64 {
    nanos as f64 / SECOND as f64
}

pub fn per_second(amount: u64, nanos: u64) -> Option<f64> {
    (nanos > 0).then(|| amount as f64 / seconds(nanos))
}

pub fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| (part as f64 / whole as f64).min(1.0))
}

/// `19,128`
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// `1 read`, `2 reads`
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A number with a decimal only while it is small: `4.2`, `496`.
pub fn amount(value: f64) -> String {
    if value < 9.95 && value.fract() != 0.0 { format!("{value:.1}") } else { count(value.round() as u64) }
}

/// Rounds down to what [`amount`] shows.
fn floor(value: f64) -> f64 {
    if value < 10.0 { (value * 10.0).floor() / 10.0 } else { value.floor() }
}

/// `8 KiB`, `3.3 MiB`
pub fn bytes(value: f64) -> String {
    let (value, unit) = in_bytes(value);
    format!("{} {unit}", amount(value))
}

/// The same, rounded down, for after "at least".
pub fn least_bytes(value: f64) -> String {
    let (value, unit) = in_bytes(value);
    format!("{} {unit}", amount(floor(value)))
}

fn in_bytes(value: f64) -> (f64, String) {
    match NumberPrefix::binary(value) {
        NumberPrefix::Standalone(value) => (value, "B".to_owned()),
        NumberPrefix::Prefixed(prefix, value) => (value, format!("{prefix}B")),
    }
}

/// `99%`. Only none is `0%`, and only all is `100%`.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        value if value > 0.0 && value < 0.5 => "<1%".to_owned(),
        value if (99.0..100.0).contains(&value) => "99%".to_owned(),
        value => format!("{value:.0}%"),
    }
}

/// `12 µs`, `27 s`, `3.5 h`
pub fn duration(seconds: f64) -> String {
    let (value, unit) = in_time(seconds);
    format!("{} {unit}", amount(value))
}

/// The same, rounded down, for after "at least".
pub fn least_duration(seconds: f64) -> String {
    let (value, unit) = in_time(seconds);
    format!("{} {unit}", amount(floor(value)))
}

fn in_time(seconds: f64) -> (f64, &'static str) {
    match seconds {
        0.0 => (0.0, "s"),
        ..0.000_999_5 => (seconds * 1e6, "µs"),
        ..0.1 => (seconds * 1e3, "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        ..172_800.0 => (seconds / 3600.0, "h"),
        _ => (seconds / 86_400.0, "days"),
    }
}

/// A moment in RFC 3339 with so many decimals, if the clock knows the date.
pub fn timestamp(at: Time, clock: Clock, decimals: usize) -> Option<String> {
    let timestamp = Timestamp::from_nanosecond(at.0.into()).ok().filter(|_| clock == Clock::Utc)?;
    Some(format!("{timestamp:.decimals$}"))
}

/// `2026-10-20 04:32:24 UTC`
pub fn date_and_time(at: Time) -> String {
    timestamp(at, Clock::Utc, 0).unwrap_or_default().replace('T', " ").replace('Z', " UTC")
}

/// `2026-10-20 04:00:00 to 05:00:00 UTC`, with the second date only if it differs.
pub fn span_of_time(from: Time, to: Time) -> String {
    let (from, to) = (date_and_time(from), date_and_time(to));
    if from == to {
        return from;
    }
    let date = from.split_inclusive(' ').next().unwrap_or_default();
    format!("{} to {}", from.trim_end_matches(" UTC"), to.trim_start_matches(date))
}

/// `04:32:24`, or `+12 s` from `origin` for a clock that does not know the time of day.
pub fn time_of_day(at: Time, clock: Clock, origin: Time) -> String {
    let second = at.0 / SECOND;
    match clock {
        Clock::Utc | Clock::TimeOfDay => {
            format!("{:02}:{:02}:{:02}", second / 3600 % 24, second / 60 % 60, second % 60)
        }
        Clock::Relative => format!("+{}", duration(seconds(at.since(origin)))),
        Clock::None => "-".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_well() {
        assert_eq!([count(0), count(999), count(1_234_567)], ["0", "999", "1,234,567"]);
        assert_eq!([bytes(0.0), bytes(8192.0), bytes(3.3 * MIB)], ["0 B", "8 KiB", "3.3 MiB"]);
        assert_eq!(
            [1023.0, 1024.0, 1023.0 * MIB, MIB * MIB].map(bytes),
            ["1,023 B", "1 KiB", "1,023 MiB", "1 TiB"]
        );
        assert_eq!([duration(12e-6), duration(0.5), duration(600.0)], ["12 µs", "0.5 s", "10 min"]);
        assert_eq!([9.99, 10.6, 179.0].map(least_duration), ["9.9 s", "10 s", "2.9 min"]);
        assert_eq!(least_bytes(15.9 * MIB), "15 MiB");
        assert_eq!([0.0, 0.001, 0.5, 0.9999, 1.0].map(percent), ["0%", "<1%", "50%", "99%", "100%"]);
        assert_eq!(
            [1, 86_400].map(|it| span_of_time(Time(0), Time(it * SECOND))),
            ["1970-01-01 00:00:00 to 00:00:01 UTC", "1970-01-01 00:00:00 to 1970-01-02 00:00:00 UTC"]
        );
        assert_eq!(timestamp(Time(1_500_000_000), Clock::Utc, 3).unwrap(), "1970-01-01T00:00:01.500Z");
    }
}
