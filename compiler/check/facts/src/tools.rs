//! The settings of tools that run on the host, or in its CI.

use envc_schema::model::HostPath;

use crate::{Checkout, name};

const MAX_SOURCED: usize = 64;

impl Checkout<'_> {
    /// For each hook manager in use, its name and every file that it would read, present or not.
    pub fn hook_managers(&self) -> Vec<(&'static str, Vec<HostPath>)> {
        let stems = ["lefthook", ".lefthook", ".config/lefthook"];
        let endings = ["", "-local"]
            .map(|local| ["yml", "yaml", "toml", "json"].map(|e| format!("{local}.{e}")));
        let lefthook = stems.iter().flat_map(|stem| {
            endings
                .as_flattened()
                .iter()
                .map(move |ending| self.root.join(&format!("{stem}{ending}")))
        });
        let mut managers = vec![
            ("lefthook", lefthook.collect()),
            ("pre-commit", vec![self.root.join(".pre-commit-config.yaml")]),
        ];
        managers.retain_mut(|(_, files): &mut (_, Vec<_>)| {
            files.sort_by_cached_key(|file| !self.exists(file));
            self.exists(&files[0])
        });
        managers
    }

    /// A loader such as `.envrc`, and the files that it reads in turn.
    pub fn sourced_by(&self, loader: &HostPath) -> Vec<HostPath> {
        let (mut files, mut next) = (vec![loader.clone()], 0);
        while let Some(file) = files.get(next).cloned() {
            next += 1;
            for line in self.text(&file).unwrap_or_default().lines() {
                let Some(sourced) = sourced_on(line) else { continue };
                let sourced = HostPath::parse(sourced, &file.join(".."));
                if files.len() == MAX_SOURCED {
                    self.give_up(loader);
                } else if !files.contains(&sourced) {
                    files.push(sourced);
                }
            }
        }
        files
    }

    /// Whether VS Code has a task that starts when `folder` is opened.
    pub fn runs_task_on_open(&self, folder: &HostPath) -> bool {
        self.text(&folder.join(".vscode/tasks.json"))
            .is_some_and(|text| text.contains("folderOpen"))
    }

    /// GitHub workflows that a push starts, and that have secrets or a runner of the owner's.
    pub fn privileged_push_workflows(&self) -> Vec<HostPath> {
        let folder = self.root.join(".github/workflows");
        let files = self.list(&folder).into_iter().map(|(name, _)| folder.join(&name));
        files
            .filter(|file| name(file).ends_with(".yml") || name(file).ends_with(".yaml"))
            .filter(|file| self.text(file).is_some_and(|text| is_privileged_on_push(&text)))
            .collect()
    }
}

fn sourced_on(line: &str) -> Option<&str> {
    let code = line.split('#').next()?;
    let mut words = code.split([' ', '\t', ';']).filter(|word| !word.is_empty());
    let sources =
        ["source", ".", "source_env", "source_env_if_exists", "dotenv", "dotenv_if_exists"];
    let command = words.find(|word| sources.contains(word))?;
    let default = command.starts_with("dotenv").then_some(".env");
    words.next().map(|file| file.trim_matches(['"', '\''])).or(default)
}

fn is_privileged_on_push(workflow: &str) -> bool {
    let lines: Vec<_> = workflow.lines().filter_map(|line| line.split('#').next()).collect();
    let has =
        |text| lines.iter().any(|line| line.replace("secrets.GITHUB_TOKEN", "").contains(text));
    let is_key = |line: &str| line.starts_with(|c: char| c.is_alphabetic() || "\"'".contains(c));
    let mut in_triggers = false;
    let on_push = lines.iter().any(|line| {
        if is_key(line) {
            in_triggers = line.replace(['"', '\''], "").starts_with("on:");
        }
        in_triggers
            && line.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == "push")
    });
    let has_secrets = (has("secrets.") || has("secrets: inherit")) && !has("environment:");
    on_push && (has_secrets || has("self-hosted"))
}
