//! The `fadvise-trace` program.

fn main() -> std::process::ExitCode {
    fadvise_trace::run()
}
