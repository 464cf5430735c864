//! `envc completions`. clap's script knows the commands and flags. For bash, zsh and fish, a few
//! more lines ask envc for the names of tasks, rules and agents.

use clap::{Arg, ArgMatches, Command};
use clap_complete::Shell;
use envc::Machine;
use envc_schema::agents::AGENTS;

/// The command that those lines run, with the words before the cursor.
pub(crate) const NAMES: &str = "__names";
/// Stands for the word at the cursor. No real argument has a zero in it.
const CURSOR: &str = "\0";

const BASH: &str = r#"
_envc_with_names() {
    local word="${COMP_WORDS[COMP_CWORD]#=}" names=
    [[ $word == -* ]] || names=$("$1" __names -- "${COMP_WORDS[@]:1:COMP_CWORD-1}" 2>/dev/null)
    if [[ -n $names ]]; then
        COMPREPLY=($(compgen -W "$names" -- "$word"))
    else
        _envc "$@"
    fi
}
complete -F _envc_with_names -o bashdefault -o default envc
"#;

/// For the start of `_envc`, which is all that zsh runs once it has loaded the file.
const ZSH: &str = r#"_envc() {
    if [[ $PREFIX != -* ]]; then
        local -a names
        names=(${(f)"$(${(Q)words[1]} __names -- "${(@Q)words[2,CURRENT-1]}" 2>/dev/null)"})
        (( $#names )) && compadd -a names && return
    fi
"#;

const FISH: &str = r#"
function __fish_envc_names
    envc __names -- (commandline -opc)[2..] 2>/dev/null
end
complete -c envc -n "__fish_envc_names | string length -q" -f -a "(__fish_envc_names)"
complete -c envc -n "__fish_seen_subcommand_from run; and __fish_envc_names | string length -q" -F
"#;

pub(crate) fn script(shell: Shell, mut command: Command) -> String {
    // Written straight to a closed pipe, the generator would panic.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "envc", &mut script);
    let script = String::from_utf8_lossy(&script).into_owned();
    match shell {
        Shell::Bash => script + BASH,
        Shell::Zsh => script.replacen("_envc() {\n", ZSH, 1),
        // fish completes an option's value only from that option's own line.
        Shell::Fish => script.replace(" -l task ", " -l task -f -a '(__fish_envc_names)' ") + FISH,
        _ => script,
    }
}

/// It is added only for parsing, since clap's scripts offer hidden commands too.
pub(crate) fn names_command() -> Command {
    Command::new(NAMES).hide(true).arg(Arg::new("words").num_args(0..).last(true))
}

/// One on each line, if the next word is a task, a rule or an agent.
pub(crate) fn names(asked: &ArgMatches, command: Command, machine: &Machine) -> String {
    let words = asked.get_many::<String>("words").into_iter().flatten().map(String::as_str);
    let names: Vec<String> = match argument_after(words, command) {
        Some("rule" | "rules") => envc_lints::rule_ids().iter().map(|id| id.to_string()).collect(),
        Some("file" | "agent") => AGENTS.iter().map(|agent| agent.name.into()).collect(),
        Some("name") => {
            let with_login = AGENTS.iter().filter(|agent| agent.how_to_sign_in().is_some());
            with_login.map(|agent| agent.name.into()).collect()
        }
        Some(_) => tasks(machine),
        None => Vec::new(),
    };
    names.into_iter().map(|name| name + "\n").collect()
}

/// The id of the argument that the next word would be, if it is one that takes names.
fn argument_after<'a>(
    words: impl Iterator<Item = &'a str>,
    command: Command,
) -> Option<&'static str> {
    // bash makes three words of `--task=x`.
    let words = ["envc"].into_iter().chain(words.filter(|word| *word != "=")).chain([CURSOR]);
    // The cursor is not among its listed values, and clap's bash script misses `--agent=`.
    let any_agent = |agent: Arg| agent.value_parser(clap::value_parser!(String));
    let command = command.mut_subcommand("init", |init| init.mut_arg("agent", any_agent));
    let matches = command.ignore_errors(true).try_get_matches_from(words).ok()?;
    let (subcommand, matches) = matches.subcommand()?;
    let agent = match subcommand {
        "run" => Some("file"),
        "init" => Some("agent"),
        "logout" => Some("name"),
        _ => None,
    };
    ["task", "tasks", "rule", "rules"].into_iter().chain(agent).find(|id| {
        matches.try_get_raw(id).ok().flatten().is_some_and(|mut all| all.any(|it| it == CURSOR))
    })
}

/// A completion has nowhere to show an error.
#[cfg(all(feature = "full", target_os = "linux"))]
fn tasks(machine: &Machine) -> Vec<String> {
    let names = envc::task::names(machine).into_iter().flatten();
    // bash expands what it is offered.
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
    names.filter(|name| name.chars().all(is_plain)).collect()
}

#[cfg(not(all(feature = "full", target_os = "linux")))]
fn tasks(_: &Machine) -> Vec<String> {
    Vec::new()
}

#[cfg(all(test, feature = "full", target_os = "linux"))]
#[test]
fn names_are_offered_where_a_task_a_rule_or_an_agent_goes() {
    use clap::CommandFactory;

    for (words, id) in [
        ("explain", Some("rule")),
        ("rm --force a", Some("tasks")),
        ("-v sync", Some("task")),
        ("diff --stat --task", Some("task")),
        ("diff --task =", Some("task")),
        ("run", Some("file")),
        ("run --task a --login", Some("file")),
        ("logout", Some("name")),
        ("init --agent =", Some("agent")),
        ("run claude", None),
        ("run --", None),
        ("build", None),
        ("diff", None),
        ("exec a --", None),
    ] {
        assert_eq!(argument_after(words.split(' '), crate::Cli::command()), id, "{words}");
    }
    assert!(script(Shell::Zsh, crate::Cli::command()).contains(NAMES));
}
