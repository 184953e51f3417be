//! Finds the settings on a server's command line, which override those in its files.

/// Each setting in `postmaster.opts`, by its name in lower case. That file has each argument in double quotes. `-D`
/// counts as a setting.
pub fn settings(line: &str) -> Vec<(String, String)> {
    let arguments =
        line.trim_end().split_once(" \"").map_or("", |(_, it)| it.strip_suffix('"').unwrap_or(it));
    let (mut arguments, mut settings) = (arguments.split("\" \""), Vec::new());
    while let Some(argument) = arguments.next() {
        let Some((flag @ ("-c" | "--" | "-B" | "-N" | "-p" | "-D"), joined)) = argument.split_at_checked(2)
        else {
            continue;
        };
        let Some(value) = Some(joined).filter(|it| !it.is_empty()).or_else(|| arguments.next()) else {
            break;
        };
        let setting = match flag {
            "-B" => Some(("shared_buffers".to_owned(), value)),
            "-N" => Some(("max_connections".to_owned(), value)),
            "-p" => Some(("port".to_owned(), value)),
            "-D" => Some((flag.to_owned(), value)),
            _ => value.split_once('=').map(|(name, it)| (name.replace('-', "_").to_ascii_lowercase(), it)),
        };
        settings.extend(setting.map(|(name, value)| (name, value.to_owned())));
    }
    settings
}
