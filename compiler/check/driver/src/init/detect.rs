//! A first definition, from what a folder holds.

mod folder;
mod hints;
mod packages;
mod projects;
mod versions;
mod workflows;

use std::path::Path;

use envc_facts::Checkout;
use envc_reporter::Reporter;
use envc_schema::agents::Agent;
use envc_schema::model::HostPath;
use envc_schema::projects::{Needs, ProjectFolder};
use envc_schema::syntax::{block, quoted};
use envc_schema::{Problem, Repository, Sources, shell_quoted};

use super::draft::{comment, push_new, variable};
use folder::Folder;
use hints::Hints;
use projects::Project;

/// What shows that an agent is in use, and its template.
const AGENTS: [(&str, &str); 10] = [
    (".claude", "claude-code"),
    ("CLAUDE.md", "claude-code"),
    (".codex", "codex"),
    (".aider.conf.yml", "aider"),
    (".aiderignore", "aider"),
    (".gemini", "gemini"),
    ("GEMINI.md", "gemini"),
    ("opencode.json", "opencode"),
    (".goosehints", "goose"),
    ("AGENTS.md", "codex"),
];
const CI_SETTINGS: [&str; 4] = [".github", ".gitlab-ci.yml", ".circleci", "Jenkinsfile"];
/// `less` is the pager of git and of many other programs.
const ALWAYS: [&str; 4] = ["git", "less", "curl", "ca-certificates"];
/// In the template, it would change the digest of every image that uses that.
const NO_MARKETPLACE: &str = "\n// It would try to fetch its plugin marketplace when it starts.\n\
    env CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=\"1\"";
const NETWORK: &str = "// It reaches only what is allowed. `envc suggest` shows what a task lacked.\n\
    // network { allow \"docs.example\" }";

/// The text, and the template of the agent that the folder seems to be meant for, unless one
/// is `chosen`.
pub(super) fn definition(
    here: &Path,
    repository: &Repository,
    chosen: Option<(&Agent, bool)>,
    reporter: &dyn Reporter,
) -> (String, Option<&'static str>) {
    let checkout = Checkout::new(repository);
    let top =
        Folder { checkout: &checkout, place: HostPath::from_absolute(here), name: String::new() };
    let (projects, others) = projects::find(&top);
    let needs = needs(&projects);
    let hints = Hints::read(&top, repository);

    let agent = AGENTS.into_iter().find(|(sign, _)| chosen.is_none() && top.has(sign));
    let first = chosen.map_or_else(|| agent_lines(agent), chosen_lines);
    let mut parts = vec![first, image(&needs, &hints, &others)];
    parts.push(variables(needs.variables.iter().chain(&hints.variables)));
    parts.extend(hints.services());
    let setup = Vec::from_iter(needs.setup.iter().map(|line| format!("setup {}", quoted(line))));
    parts.extend([setup.join("\n"), workspace(&top), NETWORK.into()]);
    parts.retain(|part| !part.is_empty());

    for path in checkout.unread().iter().map(HostPath::to_string).chain(hints.unread) {
        let problem =
            Problem::new(format!("{path} could not be read, so the draft does not draw on it"));
        reporter.warning(&problem.help("check the draft against it"), &Sources::default());
    }
    let environment = block("environment agent", &[parts.join("\n\n")]);
    let text =
        format!("envc 1\n\n// Whatever is not written here is not granted.\n{environment}\n");
    (text, agent.map(|(_, name)| name))
}

fn needs(projects: &[Project]) -> Needs {
    let (mut needs, mut setup) = (Needs::default(), Vec::new());
    for Project { folder, files, .. } in projects {
        (files.detect)(folder, &mut needs);
        for line in needs.setup.drain(..) {
            let line = match folder.name.as_str() {
                "" => line,
                name => format!("cd {}; {line}", shell_quoted(name)),
            };
            push_new(&mut setup, line);
        }
    }
    Needs { setup, ..needs }
}

fn chosen_lines((agent, has_login): (&Agent, bool)) -> String {
    let why = "// Each user's own, if they have any.";
    let instructions = agent.instructions_line().map(|line| format!("\n{why}\n{line}"));
    let quiet = if agent.name == "claude" { NO_MARKETPLACE } else { "" };
    format!("{}{}{quiet}", agent.use_line(has_login), instructions.unwrap_or_default())
}

/// With a template, every task would need an API key and an approval, even one that runs tests.
fn agent_lines(agent: Option<(&str, &str)>) -> String {
    let (reason, name) = match agent {
        Some((sign, name)) => (
            format!(
                "{sign} suggests this agent. With it, a task needs its API key and your approval."
            ),
            name,
        ),
        None => (
            "An agent comes with a template, such as envc:claude-code or envc:codex.".into(),
            "claude-code",
        ),
    };
    format!("// {reason}\n// use \"envc:{name}\"")
}

fn image(needs: &Needs, hints: &Hints, others: &[String]) -> String {
    let mut lines = vec!["debian trixie".to_owned(), format!("apt {}", ALWAYS.join(" "))];
    let mut installed = Vec::from(ALWAYS.map(String::from));
    let mut apt = |wanted: &[String]| {
        let before = installed.len();
        wanted.iter().for_each(|name| push_new(&mut installed, name.clone()));
        (installed.len() > before).then(|| format!("apt {}", installed[before..].join(" ")))
    };
    lines.extend(apt(&needs.apt));
    let mut named: Vec<&String> = needs.apt.iter().collect();
    named.extend(hints.packages.iter().flat_map(|found| &found.known));
    for found in &hints.packages {
        if let Some(line) = apt(&found.known) {
            lines.extend([comment(&format!("From {}.", found.file)), line]);
        }
        let is_new = |name: &&String| !named.contains(name);
        let rest = Vec::from_iter(found.others.iter().filter(is_new));
        if !rest.is_empty() {
            let names = Vec::from_iter(rest.iter().map(|name| name.as_str())).join(" ");
            let file = &found.file;
            named.extend(rest);
            lines.push(comment(&format!("If tests need them, {file} also installs: {names}")));
        }
    }
    let mut specifications: Vec<&str> = Vec::new();
    for wanted in &needs.conda {
        if !specifications.iter().any(|known| conda_name(known) == conda_name(wanted)) {
            specifications.push(wanted);
        }
    }
    if !specifications.is_empty() {
        let words = Vec::from_iter(specifications.into_iter().map(quoted));
        lines.push(format!("conda {}", words.join(" ")));
    }
    needs.image.iter().for_each(|line| push_new(&mut lines, line.clone()));
    if !others.is_empty() {
        lines.push(comment(&format!("These projects are left out: {}", others.join(", "))));
    }
    block("image", &lines)
}

fn conda_name(specification: &str) -> &str {
    specification.split(['=', '<', '>', '!', '~', ' ']).next().unwrap_or(specification)
}

/// The first value of each, except that every project adds to `PATH`.
fn variables<'a>(all: impl Iterator<Item = &'a (String, String)>) -> String {
    let mut kept: Vec<(&str, String)> = Vec::new();
    for (name, value) in all {
        match kept.iter().position(|(known, _)| *known == name.as_str()) {
            None => kept.push((name.as_str(), value.clone())),
            Some(at) if name == "PATH" && !kept[at].1.contains(value.as_str()) => {
                kept[at].1 = kept[at].1.replace("$PATH", value);
            }
            Some(_) => {}
        }
    }
    Vec::from_iter(kept.iter().map(|(name, value)| variable(name, value))).join("\n")
}

fn workspace(folder: &Folder) -> String {
    let guarded =
        Vec::from_iter(CI_SETTINGS.iter().filter(|name| folder.has(name)).map(|name| quoted(name)));
    let mut lines = Vec::new();
    if !guarded.is_empty() {
        lines.push(format!(
            "// CI would run what a branch puts here.\nprotect {}",
            guarded.join(" ")
        ));
    }
    lines.extend(folder.has(".gitmodules").then(|| String::from("submodules #true")));
    if lines.is_empty() { String::new() } else { block("workspace", &lines) }
}
