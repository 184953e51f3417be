//! Reads `pg_control`.

/// A `DBState`, in the words of `pg_controldata`.
pub fn state_name(state: u32) -> Option<&'static str> {
    let names = [
        "starting up",
        "shut down",
        "shut down in recovery",
        "shutting down",
        "in crash recovery",
        "in archive recovery",
        "in production",
    ];
    names.get(state as usize).copied()
}
