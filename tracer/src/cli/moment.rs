//! Reads times as people write them, and places them in a trace.

use std::time::Duration;

use anyhow::{Result, bail};
use evidence::{Clock, SECOND, Time};
use jiff::civil::{self, DateTime};
use jiff::tz::Offset;
use jiff::{Span, SpanRelativeTo, Timestamp};

const HOUR: u64 = 3600 * SECOND;
const DAY: u64 = 24 * HOUR;
/// Longer than any trace, and short enough to add to any date.
const LONGEST: Duration = Duration::from_hours(100 * 365 * 24);

/// A length of time, such as `90s`, `1h30m` or `2.5`, which is seconds.
fn any_length(text: &str) -> Option<Duration> {
    let length = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => text
            .parse::<Span>()
            .ok()?
            .to_duration(SpanRelativeTo::days_are_24_hours())
            .ok()?
            .try_into()
            .ok()?,
    };
    Some(length).filter(|length| *length <= LONGEST)
}

/// The same in seconds.
pub(crate) fn seconds(text: &str) -> Result<f64, String> {
    any_length(text.trim())
        .map(|it| it.as_secs_f64())
        .ok_or_else(|| "give a length of time, such as 500ms or 5s".to_owned())
}

/// The same, and more than 0.
pub(super) fn length(text: &str) -> Result<Duration, String> {
    let length = any_length(text.trim()).filter(|length| !length.is_zero());
    length.ok_or_else(|| "give a length of time, such as 500ms, 60s, 5m or 1h".to_owned())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Moment {
    Date(Time),
    /// Nanoseconds since midnight: by the trace's own clock, or in UTC if they were `shifted` from another zone.
    TimeOfDay {
        nanos: u64,
        shifted: bool,
    },
    /// Nanoseconds since the start of the trace.
    Offset(u64),
    /// Nanoseconds before its end.
    Back(u64),
}

impl Moment {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        const FORMS: &str =
            "give a time such as 2026-10-20T04:32:00Z, '2026-10-20 06:32:00 +02', 04:32 (UTC), +5m or -10m";
        let text = text.trim();
        if let Some(offset) = text.strip_prefix('+') {
            return Ok(Self::Offset(any_length(offset).ok_or(FORMS)?.as_nanos() as u64));
        }
        if let Some(back) = text.strip_prefix('-').and_then(any_length) {
            return Ok(Self::Back(back.as_nanos() as u64));
        }
        let date = |at: Timestamp| Self::Date(Time(at.as_nanosecond().clamp(0, u64::MAX.into()) as u64));
        if let Ok(timestamp) = text.parse() {
            return Ok(date(timestamp));
        }
        let (local, zone) = split_zone(text);
        if let Ok(local) = local.parse::<DateTime>() {
            return Ok(date(offset(zone)?.to_timestamp(local).or(Err(FORMS))?));
        }
        let colon = local.find(':').filter(|_| !local.contains('-')).ok_or(FORMS)?;
        let time: civil::Time =
            format!("{}{local}", if colon == 1 { "0" } else { "" }).parse().or(Err(FORMS))?;
        let time = time.wrapping_sub(offset(zone)?.duration_since(Offset::UTC));
        let nanos = time.duration_since(civil::Time::midnight()).as_nanos() as u64;
        Ok(Self::TimeOfDay { nanos, shifted: offset(zone)? != Offset::UTC })
    }

    /// A time of day is the first from an hour before the trace's start on. In a trace of many days, it is the latest.
    pub(super) fn place(self, clock: Clock, first: Time, last: Option<Time>) -> Result<Time> {
        let earliest =
            Time(first.0.saturating_sub(HOUR).max(last.map_or(0, |last| last.0.saturating_sub(23 * HOUR))));
        match (self, clock) {
            (_, Clock::None) => {
                bail!("this log has no times, so --from and --to cannot apply. Capture with -ttt")
            }
            (Self::Offset(nanos), _) => Ok(first.plus(nanos)),
            (Self::Back(nanos), _) => match last {
                Some(last) => Ok(Time(last.0.saturating_sub(nanos))),
                None => bail!(
                    "the end of a pipe is not known beforehand. Name a file, or give a time such as +5m"
                ),
            },
            (Self::Date(time), Clock::Utc) => Ok(time),
            (Self::TimeOfDay { shifted: true, .. }, Clock::TimeOfDay) => {
                bail!("this log does not say which zone its times are in. Give the time as the log shows it")
            }
            (Self::TimeOfDay { nanos, .. }, Clock::Utc | Clock::TimeOfDay) => {
                Ok(earliest.plus((nanos + DAY - earliest.0 % DAY) % DAY))
            }
            (Self::Date(_), Clock::TimeOfDay) => {
                bail!("this log has no dates. Give a time such as 04:32, or +5m")
            }
            (_, Clock::Relative) => bail!("this log has only relative times. Give a time such as +5m"),
        }
    }
}

/// Splits off all that follows the date and the time, which jiff would drop without a word.
fn split_zone(text: &str) -> (&str, &str) {
    let begins_zone = |&(at, character): &(usize, char)| match character {
        '0'..='9' | ':' | '.' | ',' => false,
        '[' => true,
        ' ' if !text[at + 1..].starts_with(|next: char| next.is_ascii_digit()) => true,
        'T' | 't' | ' ' if !text[..at].contains(':') => false,
        _ => text[..at].contains([':', 'T', 't', ' ']),
    };
    let (local, zone) = text.split_at(text.char_indices().find(begins_zone).map_or(text.len(), |(at, _)| at));
    (local, zone.trim_start())
}

/// Reads `-05`, `+0530`, `+05:30`, or a name of UTC.
fn offset(zone: &str) -> Result<Offset, String> {
    if ["", "Z", "UTC", "GMT"].iter().any(|name| name.eq_ignore_ascii_case(zone)) {
        return Ok(Offset::UTC);
    }
    let midnight = format!("1970-01-01T00:00{zone}").parse::<Timestamp>().ok();
    let seconds = midnight.filter(|_| zone.starts_with(['+', '-'])).map(|at| -at.as_second() as i32);
    seconds.and_then(|seconds| Offset::from_seconds(seconds).ok()).ok_or_else(|| {
        format!(
            "{zone} is not an offset from UTC, and a zone's name can stand for several. Give the offset, \
             such as -05 or +0530"
        )
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use evidence::units::timestamp;

    fn date(text: &str) -> Time {
        Time(text.parse::<Timestamp>().unwrap().as_nanosecond() as u64)
    }

    #[test]
    fn times_are_read_as_people_write_them() {
        let first = date("2026-10-20T23:50:24Z");
        for (text, meant) in [
            ("+5m", "2026-10-20T23:55:24Z"),
            ("+0s", "2026-10-20T23:50:24Z"),
            ("+1.5", "2026-10-20T23:50:25.5Z"),
            ("23:55", "2026-10-20T23:55:00Z"),
            ("23:50", "2026-10-20T23:50:00Z"),
            ("0:10:30", "2026-10-21T00:10:30Z"),
            ("2026-10-21", "2026-10-21T00:00:00Z"),
            ("2026-10-21 04:32", "2026-10-21T04:32:00Z"),
            ("2026-10-21 04:32:01.250 UTC", "2026-10-21T04:32:01.25Z"),
            ("2026-12-28 18:48:00.000 -05", "2026-12-28T23:48:00Z"),
            ("2026-12-28 18:48:00.123 +0530", "2026-12-28T13:18:00.123Z"),
            ("2026-12-28 18:48:00 +05:45", "2026-12-28T13:03:00Z"),
            ("2026-12-28 18:48:00 GMT", "2026-12-28T18:48:00Z"),
            ("2026-12-28 +02", "2026-12-27T22:00:00Z"),
            ("18:55 -05", "2026-10-20T23:55:00Z"),
            ("04:32+02:00", "2026-10-21T02:32:00Z"),
            ("23:55Z", "2026-10-20T23:55:00Z"),
            ("2026-10-21T04:32:00+02:00", "2026-10-21T02:32:00Z"),
        ] {
            assert_eq!(
                Moment::parse(text).unwrap().place(Clock::Utc, first, None).unwrap(),
                date(meant),
                "{text}"
            );
        }
        for text in ["", "5m", "25:00", "+-1s", "+inf", "yesterday", "2026-13-01"] {
            assert!(Moment::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn no_zone_is_dropped_or_guessed() {
        for time in ["2026-12-28 18:48:00.000", "2026-12-28T18", "18:48"] {
            for zone in
                [" IST", " CST", " Europe/Paris", "[Europe/Paris]", " UTC+2", "+02 UTC", " +99", " PM"]
            {
                let error = Moment::parse(&format!("{time}{zone}")).unwrap_err();
                assert!(error.contains("Give the offset"), "{time}{zone}: {error}");
            }
        }
        let (at, clock) = (Time(0), Clock::TimeOfDay);
        assert_eq!(Moment::parse("0:01").unwrap().place(clock, at, None).unwrap(), Time(60 * SECOND));
        assert_eq!(Moment::parse("0:01 UTC").unwrap().place(clock, at, None).unwrap(), Time(60 * SECOND));
        let back = |last| Moment::parse("-1m").unwrap().place(clock, at, last).ok();
        assert_eq!((back(Some(Time(90 * SECOND))), back(None)), (Some(Time(30 * SECOND)), None));
        assert!(Moment::parse("2:01 +02").unwrap().place(clock, at, None).is_err());
    }

    proptest! {
        #![proptest_config(xtask::seeded(256))]

        #[test]
        fn a_printed_time_reads_back(nanos: u64) {
            let text = timestamp(Time(nanos), Clock::Utc, 9).unwrap();
            prop_assert_eq!(Moment::parse(&text), Ok(Moment::Date(Time(nanos))));
        }

        #[test]
        fn a_time_in_postgresqls_log_reads_back(second in 86_400..4_000_000_000i64, quarters in -48..=56i32) {
            let local = Timestamp::from_second(second + i64::from(quarters) * 900).unwrap().strftime("%F %T.000");
            let (sign, minutes) = (if quarters < 0 { '-' } else { '+' }, quarters.abs() * 15);
            let text = format!("{local} {sign}{:02}{:02}", minutes / 60, minutes % 60);
            let short = text.strip_suffix("00").unwrap_or(&text);
            prop_assert_eq!(Moment::parse(short), Ok(Moment::Date(Time(second as u64 * SECOND))));
        }

        #[test]
        fn a_length_is_refused_or_within_bounds(text in "[-+0-9.:edhms ]{0,12}") {
            prop_assert!(length(&text).ok().is_none_or(|length| !length.is_zero() && length <= LONGEST));
        }
    }
}
