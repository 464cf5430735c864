//! The settings of tools that run on the host.

use envc_schema::Data;
use envc_schema::model::HostPath;
use envc_schema::shell::{Script, UnreadText};

use crate::Checkout;

const MAX_SOURCED: usize = 64;
const SOURCING: &[&str] =
    &["source", ".", "source_env", "source_env_if_exists", "dotenv", "dotenv_if_exists"];

pub(crate) type HookManager = (&'static str, Vec<HostPath>);

impl Checkout<'_> {
    /// For each hook manager in use, its name and every file that it would read, present or not.
    pub fn hook_managers(&self) -> Vec<(&'static str, Vec<HostPath>)> {
        let find =
            || self.once_for_root(&self.surveys.hook_managers, |own| own.find_hook_managers());
        self.hook_managers.get_or_init(find).to_vec()
    }

    fn find_hook_managers(&self) -> Vec<HookManager> {
        let stems = ["lefthook", ".lefthook", ".config/lefthook"];
        let endings = ["", "-local"]
            .map(|local| ["yml", "yaml", "toml", "json"].map(|e| format!("{local}.{e}")));
        let lefthook = stems.iter().flat_map(|stem| {
            let endings = endings.as_flattened().iter();
            endings.map(move |ending| self.root.join(&format!("{stem}{ending}")))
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
            for sourced in self.sourced_in(&file) {
                let sourced = HostPath::parse(&sourced, &file.join(".."));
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
        let tasks = self.data(&folder.join(".vscode/tasks.json"), Data::json);
        let mut settings = tasks.iter().flat_map(Data::leaves);
        settings.any(|(key, value)| key == "runOn" && value.eq_ignore_ascii_case("folderOpen"))
    }

    /// The files that `file` names after one of [`SOURCING`].
    fn sourced_in(&self, file: &HostPath) -> Vec<String> {
        let text = self.text(file).unwrap_or_default();
        let Script { commands, mut unread } = Script::parse(&text);
        // mise keeps its shell code in strings.
        unread.extend(
            file.name().ends_with(".toml").then(|| UnreadText { file: String::new(), text }),
        );
        let mut sourced = Vec::new();
        for command in commands.iter().filter(|command| command.uses(SOURCING)) {
            let default = command.program().starts_with("dotenv").then(|| ".env".into());
            sourced.extend(command.words.get(1).cloned().or(default));
        }
        for text in &unread {
            let pairs = text.words().zip(text.words().skip(1));
            sourced
                .extend(pairs.filter(|pair| SOURCING.contains(&pair.0)).map(|pair| pair.1.into()));
        }
        sourced
    }
}
