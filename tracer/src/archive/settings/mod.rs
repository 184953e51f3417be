//! The settings that a prediction rests on, in PostgreSQL's own units, and where each came from.

mod conf;
#[cfg(test)]
mod tests;

use evidence::archive::{Origin, UNITS, show_size};
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use evidence::Sizes;
use judge::predict::Standby;

pub(crate) use self::conf::Configuration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Setting {
    RecoveryPrefetch,
    MaintenanceIoConcurrency,
    WalDecodeBufferSize,
    SharedBuffers,
    EffectiveCacheSize,
    DebugIoDirect,
    RecoveryTargetTimeline,
}

impl Setting {
    pub(crate) const ALL: [Self; 7] = [
        Self::RecoveryPrefetch,
        Self::MaintenanceIoConcurrency,
        Self::WalDecodeBufferSize,
        Self::SharedBuffers,
        Self::EffectiveCacheSize,
        Self::DebugIoDirect,
        Self::RecoveryTargetTimeline,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::RecoveryPrefetch => "recovery_prefetch",
            Self::MaintenanceIoConcurrency => "maintenance_io_concurrency",
            Self::WalDecodeBufferSize => "wal_decode_buffer_size",
            Self::SharedBuffers => "shared_buffers",
            Self::EffectiveCacheSize => "effective_cache_size",
            Self::DebugIoDirect => "debug_io_direct",
            Self::RecoveryTargetTimeline => "recovery_target_timeline",
        }
    }

    fn default(self, usual: &Standby) -> u64 {
        match self {
            Self::RecoveryPrefetch => 2,
            Self::MaintenanceIoConcurrency => usual.maintenance_io_concurrency.into(),
            Self::WalDecodeBufferSize => usual.wal_decode_buffer_size.into(),
            Self::SharedBuffers => u64::from(usual.shared_buffers) * u64::from(usual.sizes.block_bytes),
            Self::EffectiveCacheSize => 4 << 30,
            Self::DebugIoDirect | Self::RecoveryTargetTimeline => 0,
        }
    }

    /// A size is in bytes. A switch is 0 or 1, and `try` is 2. The latest timeline is 0.
    fn read(self, text: &str, block_bytes: u32) -> Result<u64> {
        let (word, most) = (text.trim().to_ascii_lowercase(), i32::MAX as u64);
        match self {
            Self::RecoveryPrefetch => match &*word {
                "off" | "false" | "no" | "0" => Ok(0),
                "on" | "true" | "yes" | "1" => Ok(1),
                "try" => Ok(2),
                _ => Err(anyhow!("give on, off or try")),
            },
            Self::MaintenanceIoConcurrency => {
                let number = number(text.trim()).map(f64::round_ties_even);
                number.filter(|it| (0.0..=1000.0).contains(it)).map(|it| it as u64).context("give 0 to 1000")
            }
            Self::WalDecodeBufferSize => size(text, 1, 64 << 10, most / 2),
            Self::SharedBuffers => size(text, block_bytes.into(), 16, Standby::MOST_BUFFERS.into()),
            Self::EffectiveCacheSize => size(text, block_bytes.into(), 1, most),
            Self::DebugIoDirect => {
                let mut kinds = word.split(',').map(str::trim);
                let known = kinds.clone().all(|kind| ["", "data", "wal", "wal_init"].contains(&kind));
                ensure!(known, "give any of data, wal and wal_init, with commas between them");
                Ok(kinds.any(|kind| kind == "data").into())
            }
            Self::RecoveryTargetTimeline if word == "latest" => Ok(0),
            Self::RecoveryTargetTimeline => {
                let number =
                    number(&word).filter(|it| it.fract() == 0.0 && (1.0..=u32::MAX.into()).contains(it));
                number.map(|it| it as u64).context("give latest, or a timeline's number")
            }
        }
    }

    /// As PostgreSQL shows it.
    pub(crate) fn show(self, value: u64) -> String {
        match self {
            Self::RecoveryPrefetch => ["off", "on", "try"][value as usize].to_owned(),
            Self::DebugIoDirect => ["", "data"][value as usize].to_owned(),
            Self::RecoveryTargetTimeline if value == 0 => "latest".to_owned(),
            Self::MaintenanceIoConcurrency | Self::RecoveryTargetTimeline => value.to_string(),
            Self::WalDecodeBufferSize | Self::SharedBuffers | Self::EffectiveCacheSize => show_size(value),
        }
    }
}

/// Decimal, hexadecimal or octal, as C reads it, or with a fraction.
fn number(text: &str) -> Option<f64> {
    let digits = text.strip_prefix('+').unwrap_or(text);
    let whole = |digits, radix| u64::from_str_radix(digits, radix).ok().map(|it| it as f64);
    match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(hex) => whole(hex, 16),
        None if digits.starts_with('0') && digits.bytes().all(|it| it.is_ascii_digit()) => whole(digits, 8),
        None => text.parse().ok().filter(|it: &f64| it.is_finite()),
    }
}

/// The bytes in a size whose number, if it has no unit, counts `base` bytes. The limits count those too.
pub(crate) fn size(text: &str, base: u64, least: u64, most: u64) -> Result<u64> {
    let with_unit = |(unit, size): (&str, u64)| {
        let (digits, given) = text.trim().split_at_checked(text.trim().len().checked_sub(unit.len())?)?;
        Some(
            number(digits.trim_end()).filter(|_| given.eq_ignore_ascii_case(unit))? * size as f64
                / base as f64,
        )
    };
    let count = number(text.trim()).or_else(|| UNITS.into_iter().find_map(with_unit));
    let count = count.context("give a size such as 512kB, 128MB or 16GB")?.round_ties_even();
    let (low, high) = (show_size(least * base), show_size((most * base + base) >> 30 << 30));
    ensure!((least as f64..=most as f64).contains(&count), "give at least {low}, and less than {high}");
    Ok(count as u64 * base)
}

/// Every unit counts in 1024s, as PostgreSQL's and the kernel's do: `128kB`, `128KiB` and `128k` are the same.
pub(crate) fn size_in_1024s(text: &str, most: u64) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let text = text.strip_suffix("ib").unwrap_or(&text);
    let unit = if text.ends_with(['k', 'm', 'g', 't']) { "b" } else { "" };
    size(&format!("{text}{unit}"), 1, 0, most).map_err(|error| error.to_string())
}

/// The value of `--set`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Assignment(Setting, String);

impl Assignment {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or("give NAME=VALUE, such as shared_buffers=16GB")?;
        let name = name.trim().replace('-', "_");
        let setting =
            Setting::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(&name)).ok_or_else(|| {
                format!(
                    "a prediction rests only on these settings: {}",
                    Setting::ALL.map(Setting::name).join(", ")
                )
            })?;
        let value = value.trim().trim_matches(['\'', '"']);
        setting.read(value, 8192).map_err(|error| error.to_string())?;
        Ok(Self(setting, value.to_owned()))
    }

    /// The timeline that the last of `all` to name one asks for.
    pub(crate) fn timeline(all: &[Self]) -> Option<u32> {
        let Self(setting, value) = all.iter().rfind(|it| it.0 == Setting::RecoveryTargetTimeline)?;
        setting.read(value, 1).ok().filter(|&it| it > 0).map(|it| it as u32)
    }
}

/// A value for every setting.
pub(crate) struct Settings {
    values: BTreeMap<Setting, (u64, Origin)>,
    block_bytes: u32,
    /// Why a value may be another than the server's.
    pub troubles: Vec<String>,
}

impl Settings {
    pub(crate) fn defaults(major: u32, sizes: Sizes) -> Self {
        let usual = Standby::new(major, sizes);
        let values = Setting::ALL.map(|it| (it, (it.default(&usual), Origin::Default))).into();
        Self { values, block_bytes: sizes.block_bytes, troubles: Vec::new() }
    }

    pub(crate) fn of_data_directory(data: &Path, major: u32, sizes: Sizes) -> Self {
        let Configuration { values, troubles, .. } = Configuration::of(data, major);
        let mut all = Self { troubles, ..Self::defaults(major, sizes) };
        for (name, (value, place)) in values {
            all.learn(&name, &value, Origin::File(place));
        }
        all
    }

    /// Takes a server's own value. Its timeline is not among them: that is for a recovery that may be long over.
    pub(crate) fn learn(&mut self, name: &str, value: &str, origin: Origin) {
        let setting = Setting::ALL.into_iter().find(|it| it.name() == name);
        if let Some(setting) = setting.filter(|it| *it != Setting::RecoveryTargetTimeline) {
            self.set(setting, value, origin);
        }
    }

    pub(crate) fn assign(&mut self, assignments: &[Assignment]) {
        assignments
            .iter()
            .for_each(|Assignment(setting, value)| self.set(*setting, value, Origin::Flag("--set")));
    }

    fn set(&mut self, setting: Setting, text: &str, origin: Origin) {
        match (setting.read(text, self.block_bytes), origin) {
            (Ok(value), origin) => drop(self.values.insert(setting, (value, origin))),
            (Err(error), Origin::File(place)) => {
                self.troubles.push(format!("{} in {place} is not valid ({error})", setting.name()));
            }
            (Err(error), _) => self.troubles.push(format!("{} is not valid ({error})", setting.name())),
        }
    }

    pub(crate) fn get(&self, setting: Setting) -> u64 {
        self.values[&setting].0
    }

    pub(crate) fn origin(&self, setting: Setting) -> &Origin {
        &self.values[&setting].1
    }
}
