//! The `envc` command: flags, printing, prompts and exit codes. The work is the library's.

mod check;
mod completions;
mod diff;
mod explain;
mod files;
#[cfg(all(feature = "full", target_os = "linux"))]
mod full;
mod report;
mod show;
mod terminal;

use std::process::ExitCode;

use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use envc::{Failure, Machine};
use envc_error::Error;

use terminal::Exit;

/// The commands that the small build lacks.
const FULL_COMMANDS: [&str; 23] = [
    "lock", "build", "verify", "sbom", "push", "emit", "run", "ls", "attach", "stop", "exec",
    "handoff", "sync", "rm", "log", "suggest", "allow", "logout", "doctor", "gc", "pull", "sign",
    "publish",
];

/// Compiler and policy linter for coding agents' environments.
#[derive(Parser)]
#[command(name = "envc", version, arg_required_else_help = true)]
struct Cli {
    /// Say what envc is doing and waiting for
    #[arg(short, long, global = true, display_order = 900)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a definition for this repository, or convert a devcontainer or Compose file
    Init(files::InitArguments),
    /// Find mistakes in definitions, and what they let an agent reach
    Check(check::Arguments),
    /// Show what a change newly permits or withdraws
    Diff(diff::Arguments),
    /// Print what a definition grants and promises, with its templates applied
    Show(show::Arguments),
    /// Write one page on what agents can reach in many repositories
    Report(report::Arguments),
    /// Lay out definitions and policies in one style
    Fmt(files::FmtArguments),
    #[cfg(all(feature = "full", target_os = "linux"))]
    #[command(flatten)]
    Full(full::Command),
    /// Explain a rule, or list them all
    Explain(explain::Arguments),
    /// Print the JSON Schema of definitions and policies
    Schema,
    /// Print a script that completes envc's commands in a shell
    Completions {
        /// The shell to complete in
        shell: Shell,
    },
    /// Serve an editor: findings, fixes, completion and hover
    Lsp {
        /// Changes nothing; some editors pass it
        #[arg(long, hide = true)]
        stdio: bool,
    },
}

fn main() -> ExitCode {
    #[cfg(all(feature = "full", target_os = "linux"))]
    full::become_helper_if_asked();
    let (command, absent) = with_absent_commands(Cli::command());
    let matches = command.subcommand(completions::names_command()).get_matches();
    if let Some(asked) = matches.subcommand_matches(completions::NAMES) {
        let names = completions::names(asked, Cli::command(), &Machine::current());
        return terminal::print(&names, Exit::Success).into();
    }
    let exit = match matches.subcommand_name().filter(|name| absent.contains(name)) {
        Some(name) => Err(not_in_this_build(name).into()),
        None => run(Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())),
    };
    exit.unwrap_or_else(|failure| terminal::fail(&failure)).into()
}

fn run(Cli { verbose, command }: Cli) -> Result<Exit, Failure> {
    if verbose {
        terminal::trace();
    }
    let machine = &Machine::current();
    match command {
        Command::Init(arguments) => files::init(&arguments, machine),
        Command::Check(arguments) => Ok(check::run(arguments, machine)),
        Command::Diff(arguments) => diff::run(&arguments, machine),
        Command::Show(arguments) => show::run(&arguments),
        Command::Report(arguments) => report::run(&arguments, machine),
        Command::Fmt(arguments) => Ok(files::fmt(&arguments)),
        #[cfg(all(feature = "full", target_os = "linux"))]
        Command::Full(command) => command.run(machine),
        Command::Explain(arguments) => explain::run(&arguments),
        Command::Schema => Ok(terminal::print(&envc_schema::json_schema(), Exit::Success)),
        Command::Completions { shell } => {
            Ok(terminal::print(&completions::script(shell, Cli::command()), Exit::Success))
        }
        Command::Lsp { .. } => serve_editor(machine),
    }
}

/// Adds the full build's commands that `command` lacks, so that each can say what to install.
fn with_absent_commands(command: clap::Command) -> (clap::Command, Vec<&'static str>) {
    let is_absent = |name: &&str| command.find_subcommand(name).is_none();
    let absent = Vec::from_iter(FULL_COMMANDS.into_iter().filter(is_absent));
    let rest = Arg::new("rest").num_args(0..).allow_hyphen_values(true);
    let hidden = |name| clap::Command::new(name).hide(true).disable_help_flag(true).arg(&rest);
    (command.subcommands(absent.iter().map(hidden)), absent)
}

fn not_in_this_build(command: &str) -> Error {
    if !cfg!(target_os = "linux") {
        return Error::input(format!("`envc {command}` needs Linux"))
            .help("install the full envc in a Linux VM or in WSL2, or run it in CI");
    }
    Error::input(format!("`envc {command}` is not in this small build of envc, which only checks"))
        .help("install the full envc: its tarball, wheel or .deb, or `cargo install --locked --git URL envc`")
}

fn serve_editor(machine: &Machine) -> Result<Exit, Failure> {
    let was_shut_down = envc_lsp::serve(&|| machine.check_options()).map_err(|error| {
        Error::input(format!("this is not the Language Server Protocol: {error}"))
            .help("have your editor start `envc lsp`")
    })?;
    // The protocol asks for 1 if the editor left without `shutdown`.
    Ok(if was_shut_down { Exit::Success } else { Exit::Findings })
}

#[cfg(all(test, feature = "full", target_os = "linux"))]
#[test]
fn the_small_build_takes_each_command_that_it_lacks_with_any_arguments() {
    let small = [
        "report",
        "show",
        "init",
        "check",
        "diff",
        "fmt",
        "explain",
        "schema",
        "completions",
        "lsp",
    ];
    let command = Cli::command();
    let shown = command.get_subcommands().filter(|it| !it.is_hide_set()).map(|it| it.get_name());
    assert_eq!(Vec::from_iter(shown.filter(|name| !small.contains(name))), FULL_COMMANDS);
    for words in ["envc run --yes a.kdl -- make -v", "envc build --help", "envc ls"] {
        let (bare, absent) = with_absent_commands(clap::Command::new("envc"));
        let matches = bare.try_get_matches_from(words.split(' ')).unwrap();
        assert!(absent.contains(&matches.subcommand_name().unwrap()));
    }
}
