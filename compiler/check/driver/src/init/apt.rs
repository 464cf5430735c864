//! The packages that shell commands ask apt for.

use envc_schema::shell::Command;

const WITH_VALUE: [&str; 5] = ["-o", "--option", "-t", "--target-release", "-c"];

/// The verb and the operands of a command that runs apt.
pub(super) fn call(command: &Command) -> Option<(&str, Vec<&str>)> {
    if !["apt-get", "apt"].contains(&command.program()) {
        return None;
    }
    let (mut words, mut operands) = (command.words[1..].iter().map(String::as_str), Vec::new());
    while let Some(word) = words.next() {
        if WITH_VALUE.contains(&word) {
            words.next();
        } else if !word.starts_with('-') {
            operands.push(word);
        }
    }
    let (verb, rest) = operands.split_first()?;
    Some((*verb, rest.to_vec()))
}

/// Not a variable, a pattern or a file, and with no version or architecture.
pub(super) fn is_name(word: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    word.len() > 1
        && word.starts_with(is_plain)
        && word.chars().all(|c| is_plain(c) || "+-.".contains(c))
        && !word.ends_with(".deb")
}
