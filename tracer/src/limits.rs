//! The limits of `check`, as its flags and as the query of `/check`.

use clap::Args;

use crate::cli::moment;

#[derive(Args)]
pub(crate) struct Limits {
    /// The most of the primary's WAL that may be left to replay, such as 16MB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_behind: Option<u64>,
    /// The highest age of the oldest commit that is not yet replayed, such as 5s
    #[arg(long, value_name = "TIME", value_parser = moment::seconds)]
    max_lag: Option<f64>,
    /// The longest that a promotion may take, by the forecast, such as 10s
    #[arg(long, value_name = "TIME", value_parser = moment::seconds)]
    max_promotion: Option<f64>,
}

fn size(text: &str) -> Result<u64, String> {
    crate::archive::settings::size_in_1024s(text, (1 << 50) - 1)
}

impl From<&Limits> for judge::check::Limits {
    fn from(it: &Limits) -> Self {
        Self { behind_bytes: it.max_behind, lag_seconds: it.max_lag, promotion_seconds: it.max_promotion }
    }
}
