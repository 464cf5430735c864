//! Takes each guard of the threat model out of the source in turn, and expects its test to fail.

use std::fs;
use std::process::Stdio;

use crate::{Result, cargo, test, workspace};

const LIST: &str = include_str!("../guards.txt");

struct Guard {
    promise: &'static str,
    file: &'static str,
    original: &'static str,
    replacement: &'static str,
    /// Arguments of `cargo test`.
    test: &'static str,
    places: &'static str,
}

fn guards() -> Result<Vec<Guard>> {
    let parse = |block: &'static str| {
        let field = |name: &str| block.lines().find_map(|line| line.strip_prefix(name));
        Some(Guard {
            promise: block.lines().next()?,
            file: field("file ")?,
            original: field("- ")?,
            replacement: field("+ ")?,
            test: field("test ")?,
            places: field("places ").unwrap_or("user:runc"),
        })
    };
    let blocks = LIST.split("\n\n").filter(|block| !block.starts_with('#'));
    blocks.map(|block| parse(block).ok_or(format!("not a guard:\n{block}").into())).collect()
}

/// With `words`, only the guards whose promise has one of them.
pub(crate) fn run(words: &[&str]) -> Result {
    let mut chosen = guards()?;
    chosen.retain(|it| words.is_empty() || words.iter().any(|word| it.promise.contains(word)));
    if chosen.is_empty() {
        return Err("no guard in compiler/dev/xtask/guards.txt has such a word".into());
    }
    let mut missed = 0;
    for guard in &chosen {
        let path = workspace().join(guard.file);
        let source = fs::read_to_string(&path)?;
        fs::write(&path, source.replacen(guard.original, guard.replacement, 1))?;
        let verdict = verdict(guard);
        fs::write(&path, source)?;
        let verdict = verdict?;
        missed += usize::from(verdict != "caught");
        println!("{verdict:>12} {}", guard.promise);
    }
    println!("{} passed, {missed} failed", chosen.len() - missed);
    if missed == 0 { Ok(()) } else { Err("a guard can be taken out with no test failing".into()) }
}

fn verdict(guard: &Guard) -> Result<&'static str> {
    let mut command = cargo(&format!("test --locked {} -- --include-ignored", guard.test));
    command.env("TASK_PLACES", guard.places).env("PATH", test::path()?).stdin(Stdio::null());
    let output = command.output()?;
    Ok(match String::from_utf8_lossy(&output.stdout) {
        said if said.contains("test result: FAILED") => "caught",
        _ if output.status.success() => "MISSED",
        _ => "NOT COMPILED",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_guard_stands_once_in_its_file() {
        for Guard { promise, file, original, .. } in guards().unwrap() {
            let source = fs::read_to_string(workspace().join(file)).unwrap();
            assert_eq!(source.matches(original).count(), 1, "update guards.txt: {promise}");
        }
    }
}
