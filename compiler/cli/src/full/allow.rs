//! `envc allow`.

use envc::{Machine, task};
use envc_error::Result;

use super::approval::ApprovalFlags;
use crate::terminal::{self, Exit, Terminal};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The task [default: this repository's latest]
    task: Option<String>,
    /// A name, a name with `:PORT`, or a URL for its host and port [default: list what was refused]
    #[arg(value_name = "HOST")]
    hosts: Vec<String>,
    /// Only these HTTP methods, such as GET,HEAD
    #[arg(long, value_name = "LIST", requires = "hosts")]
    methods: Option<String>,
    /// Only request paths like this, where `*` is any text
    #[arg(long, value_name = "PATTERN", requires = "hosts")]
    path: Option<String>,
    /// Only git
    #[arg(long, value_name = "ACCESS", value_parser = ["fetch", "push"], requires = "hosts")]
    git: Option<String>,
    /// The branches that a push may reach beside the task's own
    #[arg(long, value_name = "PATTERNS", requires = "git")]
    branches: Option<String>,
    /// A private address or range that the name may resolve to
    #[arg(long, requires = "hosts")]
    address: Option<String>,
    /// Pass TLS through unread
    #[arg(long, value_name = "MODE", value_parser = ["opaque"], requires = "hosts")]
    tls: Option<String>,
    #[command(flatten)]
    approval: ApprovalFlags,
}

pub(super) fn run(arguments: Arguments, machine: &Machine) -> Result<Exit> {
    let Arguments { task: name, hosts, methods, path, git, branches, address, tls, approval } =
        arguments;
    let tasks = task::open(machine, &Terminal)?;
    let is_like_a_host = |name: &str| {
        name.rsplit_once('.').is_some_and(|(_, last)| last.starts_with(char::is_alphabetic))
    };
    let task = task::find(&tasks, name.as_deref()).map_err(|error| {
        match name.as_deref().is_some_and(is_like_a_host) {
            true => {
                error.help("the task comes first: `envc allow TASK HOST`; `envc ls` lists them")
            }
            false => error,
        }
    })?;
    if hosts.is_empty() {
        let lines = task::wishes(&task)?.into_iter().map(|it| envc_report::printable(&it) + "\n");
        return Ok(terminal::print(&String::from_iter(lines), Exit::Success));
    }
    let properties = [
        ("methods", methods.map(|list| list.replace(',', " ").to_uppercase())),
        ("path", path),
        ("git", git),
        ("branches", branches),
        ("address", address),
        ("tls", tls),
    ];
    let given = Vec::from_iter(properties.into_iter().filter_map(|(key, it)| Some((key, it?))));
    let lines = hosts.iter().map(|host| task::allow_line(host, &given)).collect::<Result<_>>()?;
    task::allow(&tasks, &task, lines, approval.approval(), &Terminal)?;
    Ok(Exit::Success)
}
