//! Tests of the client.

#[cfg(feature = "live-tests")]
mod logins;
mod parsing;

use anyhow::Result;

use super::Login;

/// A login that sees none of this process's variables.
fn login(dsn: &str, variables: &[(&str, &str)]) -> Result<Login> {
    let variable =
        |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into());
    Login::with_environment(dsn, variable)
}
