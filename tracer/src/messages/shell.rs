//! Finds the arguments that a line for the shell hands to its programs. It errs toward too many.

use std::sync::LazyLock;

use regex_lite::Regex;

/// Their arguments are words for people, or for the shell.
const PLAIN_PROGRAMS: [&str; 7] = ["echo", "printf", "case", "test", "[", "exit", "sleep"];
/// The program comes after these.
const PREFIXES: [&str; 8] = ["if", "then", "else", "!", "{", "exec", "env", "timeout"];
/// Bounds how deep commands in quotes are followed.
const DEEPEST: u32 = 4;

/// A word, an operator in the first group, or a redirection in the second.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(\|\||[;|&()`\n])|([<>]&?)|(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s;|&()`<>'"])+"#)
        .expect("the form is fixed")
});
static QUOTED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)"#).expect("the form is fixed"));

pub struct Argument {
    /// Without its quotes.
    pub text: String,
    /// Whether a `$` in it begins a variable's name.
    pub expands: bool,
}

/// What `echo` and its like only print is left out.
pub fn arguments(command: &str) -> Vec<Argument> {
    let mut found = Vec::new();
    add_line(command, DEEPEST, &mut found);
    found
}

fn add_line(line: &str, depth: u32, found: &mut Vec<Argument>) {
    let mut words = Vec::new();
    for token in TOKEN.captures_iter(line).filter(|token| token.get(2).is_none()) {
        match token.get(1).map(|operator| operator.as_str()) {
            Some(operator) => {
                add_simple(&std::mem::take(&mut words), ["|", ")", "`"].contains(&operator), depth, found);
            }
            None => words.extend(token.get(0).map(|word| word.as_str())),
        }
    }
    add_simple(&words, false, depth, found);
}

/// `passed_on` says that what the command prints goes to another.
fn add_simple(words: &[&str], passed_on: bool, depth: u32, found: &mut Vec<Argument>) {
    let is_prefix = |word: &str| {
        word.contains('=') || PREFIXES.contains(&word) || word.starts_with(|it: char| it.is_ascii_digit())
    };
    let program = words.iter().position(|word| !is_prefix(word)).unwrap_or(words.len());
    let plain = words.get(program).is_some_and(|program| PLAIN_PROGRAMS.contains(program));
    for (index, word) in words.iter().enumerate() {
        let (text, expands) = (QUOTED.replace_all(word, "$1$2$3"), !word.contains(['\'', '\\']));
        let argument = |text: &str| Argument { text: text.to_owned(), expands };
        let printed = plain && index > program;
        if printed {
            let odd = text.split_whitespace().filter(|word| word.contains(|it: char| it.is_ascii_digit()));
            found.extend(odd.map(argument));
        }
        if word.contains('=') && index < program || index > program && (!plain || passed_on) {
            found.push(argument(&text));
        }
        // It may be a command itself, as that of `sh -c` or `ssh` is.
        if depth > 0 && text.contains(' ') && (!printed || text.contains("$(") || text.contains('`')) {
            add_line(&text, depth - 1, found);
        }
    }
}
