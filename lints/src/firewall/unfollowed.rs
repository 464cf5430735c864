//! Commands that may change the filter in a way that [`super::Filter`] does not see.

use envc_schema::shell::{Certainty, Command, Script, program};

use super::filter::{ANYWHERE, after, removes_denial, restored};

const CHANGES: &[&str] = &[
    "-A", "--append", "-I", "--insert", "-P", "--policy", "-D", "--delete", "-R", "-F", "--flush",
];
const OTHER_ACTIONS: &[&str] = &["-L", "--list", "-S", "-C", "--check", "-N", "-X", "-Z"];
/// Those of nft and ufw.
const VERBS: &[&str] =
    &["add", "insert", "delete", "flush", "allow", "default", "disable", "reset"];

/// Whether it is a filter's program, or its program is a variable.
pub(super) fn may_be_tool(command: &Command) -> bool {
    command.words.first().is_some_and(|word| is_tool(word) || is_variable(word))
}

pub(super) fn commands(script: &Script) -> impl Iterator<Item = &Command> {
    // A variable may hold any value that the script assigns, lists or passes to a function.
    let names_anywhere = script.commands.iter().any(|command| {
        let passes = command.is_function || command.uses(&["export", "local", "readonly"]);
        let all = command.values.iter().chain(command.words.iter().filter(|_| passes));
        let mut parts = all.flat_map(|text| text.split(|c: char| " \n=(){}:-".contains(c)));
        parts.any(|part| part != "any" && ANYWHERE.contains(&part))
    });
    script.commands.iter().filter(move |command| {
        let words = Vec::from_iter(command.words.iter().map(String::as_str));
        // A wrapper may have a `-t` of its own.
        let is_other_table =
            matches!(after(&words, &["-t", "--table"]), Some("nat" | "mangle" | "raw"));
        if command.prints() || command.program() == "eval" || is_other_table {
            false
        } else if is_tool(command.program()) {
            is_unclear(command, &words, names_anywhere)
        } else {
            let mut inner = script.commands[command.runs.clone()].iter();
            carries_rule(&words)
                && (!command.is_function
                    || inner.any(|it| may_be_tool(it) || it.uses(&["eval", "xargs"])))
        }
    })
}

/// For a call of a filter's own program.
fn is_unclear(command: &Command, words: &[&str], names_anywhere: bool) -> bool {
    let has = |any_of: &[&str]| words.iter().any(|word| any_of.contains(word));
    let varies = |keys: &[&str]| after(words, keys).is_some_and(is_variable);
    let may_run = command.certainty == Certainty::Unknown;
    if names_anywhere && varies(&["-d", "--destination", "daddr", "to"]) {
        return true;
    }
    match command.program() {
        name if name.ends_with("-restore") => restored(command).is_none(),
        "nft" | "ufw" => {
            words.get(1).copied().is_some_and(is_variable)
                || (command.program() == "nft" && has(&["-f", "--file"]) && command.input.is_none())
                || (may_run && has(&["flush", "delete"]))
        }
        _ if has(CHANGES) => {
            varies(CHANGES)
                || (has(&["OUTPUT"]) && varies(&["-j", "--jump"]))
                || (may_run && removes_denial(words))
        }
        _ => !has(OTHER_ACTIONS) && words.iter().copied().any(is_variable),
    }
}

/// For a call of anything else, which may pass its arguments on.
fn carries_rule(words: &[&str]) -> bool {
    let Some((first, rest)) = words.split_first() else { return false };
    let changes = |word: &&str| CHANGES.contains(word) || VERBS.contains(word);
    let from_tool = rest.iter().position(|word| is_tool(word)).map(|at| &rest[at..]);
    after(words, CHANGES) == Some("OUTPUT")
        || (after(words, &["-j"]) == Some("ACCEPT") && after(words, CHANGES) != Some("INPUT"))
        || (is_variable(first)
            && matches!(rest, ["-F" | "--flush" | "disable"] | ["flush", "ruleset"]))
        || from_tool.is_some_and(|call| {
            program(first) == "xargs" || call[0].ends_with("-restore") || call.iter().any(changes)
        })
}

fn is_tool(word: &str) -> bool {
    let name = program(word).trim_end_matches("-restore");
    let name = name.trim_end_matches("-legacy").trim_end_matches("-nft");
    ["iptables", "ip6tables", "nft", "ufw"].contains(&name)
}

fn is_variable(word: &str) -> bool {
    word.starts_with('$')
}
