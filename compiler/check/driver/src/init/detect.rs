//! A first definition, from what a folder holds.

use std::path::Path;

use envc_facts::Checkout;
use envc_reporter::Reporter;
use envc_schema::model::{Condition, HostPath, ProjectFiles, Registry};
use envc_schema::syntax::{block, quoted};
use envc_schema::{Problem, Repository, Sources};

/// What shows that an agent is in use, and its template.
const AGENTS: [(&str, &str); 6] = [
    (".claude", "claude-code"),
    ("CLAUDE.md", "claude-code"),
    (".codex", "codex"),
    (".aider.conf.yml", "aider"),
    (".aiderignore", "aider"),
    ("AGENTS.md", "codex"),
];
const CI_SETTINGS: [&str; 4] = [".github", ".gitlab-ci.yml", ".circleci", "Jenkinsfile"];

struct Folder<'a> {
    checkout: Checkout<'a>,
    path: HostPath,
}

#[derive(Default)]
struct Needs {
    image: Vec<String>,
    network: Vec<String>,
}

pub(super) fn definition(here: &Path, repository: &Repository, reporter: &dyn Reporter) -> String {
    let folder =
        Folder { checkout: Checkout::new(repository), path: HostPath::from_absolute(here) };
    let mut needs = Needs::default();
    needs.image.extend(["debian trixie".into(), "apt git curl ca-certificates".into()]);
    for registry in Registry::all() {
        needs.add(registry, &folder);
    }
    if folder.has("go.mod") {
        needs.image.push("// For its modules, vendor them or allow your module proxy.".into());
        needs.image.push("conda go-nocgo".into());
    }
    let agent = match AGENTS.iter().find(|(sign, _)| folder.has(sign)) {
        Some((sign, name)) => format!("// Because of {sign}: the agent, and its model's API.\nuse \"envc:{name}\""),
        None => "// An agent comes with a template: envc:claude-code, envc:codex or envc:aider.\n// use \"envc:claude-code\"".into(),
    };
    let network = match needs.network.is_empty() {
        true => "// It reaches only what is allowed. `envc suggest` shows what a task lacked.\n// network { allow \"docs.example\" }".into(),
        false => block("network", &needs.network),
    };
    let parts =
        [Some(agent), Some(block("image", &needs.image)), workspace(&folder), Some(network)];
    for path in folder.checkout.unread() {
        let problem =
            Problem::new(format!("{path} could not be read, so the draft does not draw on it"));
        reporter.warning(&problem.help("check the draft against it"), &Sources::default());
    }
    let body = parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n");
    let environment = block("environment agent", &[body]);
    format!("envc 1\n\n// Whatever is not written here is not granted.\n{environment}\n")
}

impl Folder<'_> {
    fn has(&self, name: &str) -> bool {
        self.checkout.exists(&self.path.join(name))
    }

    fn text(&self, name: &str) -> String {
        self.checkout.text(&self.path.join(name)).unwrap_or_default()
    }

    /// The leading `parts` of the version in the first line that starts with `key`.
    fn version(&self, name: &str, key: &str, parts: usize) -> Option<String> {
        let text = self.text(name);
        let mut lines =
            text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let rest = lines.find_map(|line| line.strip_prefix(key))?;
        let rest = rest.trim_start_matches([' ', '=', '"', '\'', 'v']);
        let numbers = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        let numbers =
            Vec::from_iter(numbers.split('.').take_while(|it| !it.is_empty()).take(parts));
        (!numbers.is_empty()).then(|| numbers.join("."))
    }
}

impl Needs {
    fn add(&mut self, registry: Registry, folder: &Folder) {
        let is_used = |files: &ProjectFiles| files.signs.iter().any(|name| folder.has(name));
        let Some(files) = registry.row().projects.filter(is_used) else { return };
        let mut pins = files.version_files.iter();
        let version = pins.find_map(|(name, key)| folder.version(name, key, files.version_parts));
        let holds = |condition: &Condition| match condition {
            Condition::Pinned => version.is_some(),
            Condition::Unpinned => version.is_none(),
            Condition::Has(name) => folder.has(name),
            Condition::Lacks(name) => !folder.has(name),
        };
        for (_, line) in files.image_lines.iter().filter(|(all, _)| all.iter().all(holds)) {
            self.image.push(line.replace("{version}", version.as_deref().unwrap_or_default()));
        }
        let is_lock = |(name, text): &&(&str, &str)| {
            folder.has(name) && (text.is_empty() || folder.text(name).contains(text))
        };
        match files.lock_files.iter().find(is_lock) {
            Some((lock, _)) => self.image.push(format!("dependencies {registry}=\"{lock}\"")),
            None => self.network.push(format!(
                "// Downloads only. With a lock file, `dependencies` would need no network.\nallow registry={registry}"
            )),
        }
    }
}

fn workspace(folder: &Folder) -> Option<String> {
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
    (!lines.is_empty()).then(|| block("workspace", &lines))
}
