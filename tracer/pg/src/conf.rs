//! Reads one line of a server's configuration files.

/// `None` if the line is malformed, and `Some(None)` if it sets nothing.
pub fn assignment(line: &str) -> Option<Option<(String, String)>> {
    let is_empty = |rest: &str| rest.trim_start().is_empty() || rest.trim_start().starts_with('#');
    if is_empty(line) {
        return Some(None);
    }
    let line = line.trim_start();
    let in_name = |it: char| it.is_alphanumeric() || it == '_' || it == '.';
    let (name, rest) = line.split_at(line.find(|it| !in_name(it))?);
    let rest = rest.trim_start();
    let rest = rest.strip_prefix('=').unwrap_or(rest).trim_start();
    let (value, rest) = if let Some(quoted) = rest.strip_prefix('\'') {
        unquote(quoted)?
    } else {
        let end = rest.find(|it: char| it.is_whitespace() || it == '#').unwrap_or(rest.len());
        (end > 0).then(|| (rest[..end].to_owned(), &rest[end..]))?
    };
    (!name.is_empty() && is_empty(rest)).then(|| Some((name.to_ascii_lowercase(), value)))
}

/// The value up to its closing quote, and what follows that.
fn unquote(quoted: &str) -> Option<(String, &str)> {
    let (mut value, mut characters) = (String::new(), quoted.chars());
    loop {
        match characters.next()? {
            '\\' => value.push(characters.next()?),
            '\'' if characters.as_str().starts_with('\'') => value.extend(characters.next()),
            '\'' => return Some((value, characters.as_str())),
            other => value.push(other),
        }
    }
}
