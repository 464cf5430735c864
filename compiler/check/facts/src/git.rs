//! Where git keeps the files that make it run commands.

use envc_schema::FileKind;
use envc_schema::model::HostPath;

use crate::{Checkout, git_config, secrets};

const MAX_CONFIGS: usize = 64;

/// The host repository's own files. Any of them may be absent, and so can be planted.
pub struct Git {
    /// `.git` at the root: the directory, or a file that points to it.
    pub entry: HostPath,
    /// This worktree's directory.
    pub directory: HostPath,
    /// What all worktrees share. The same as `directory` in an ordinary checkout.
    pub common: HostPath,
    /// The hooks directory, and the hooks in it that are links.
    pub hooks: Vec<HostPath>,
    /// Each value of `core.hooksPath`, and the hooks there that are links.
    pub custom_hooks: Vec<HostPath>,
    /// The config files, and all that they include under any condition.
    pub configs: Vec<HostPath>,
    /// Those of `configs` that hold a token, as in a remote's URL.
    pub configs_with_secrets: Vec<HostPath>,
}

impl Git {
    pub(crate) fn read(checkout: &Checkout) -> Self {
        let entry = checkout.root.join(".git");
        let follow = |file: &HostPath, prefix: &str| {
            let target = checkout.text(file)?;
            Some(HostPath::parse(target.strip_prefix(prefix)?.trim(), &file.join("..")))
        };
        let directory = follow(&entry, "gitdir:").unwrap_or_else(|| entry.clone());
        let common = follow(&directory.join("commondir"), "").unwrap_or_else(|| directory.clone());
        let mut git = Self {
            hooks: with_links(common.join("hooks"), checkout),
            custom_hooks: Vec::new(),
            configs: vec![common.join("config")],
            configs_with_secrets: Vec::new(),
            entry,
            directory,
            common,
        };
        let worktree_config = git.directory.join("config.worktree");
        if checkout.exists(&worktree_config) {
            git.configs.push(worktree_config);
        }
        let mut next = 0;
        while let Some(config) = git.configs.get(next).cloned() {
            if next == MAX_CONFIGS {
                checkout.give_up(&config);
                break;
            }
            git.read_config(&config, checkout);
            next += 1;
        }
        git
    }

    fn read_config(&mut self, config: &HostPath, checkout: &Checkout) {
        let Some(text) = checkout.text(config) else { return };
        for (name, value) in git_config::parse(&text).iter().filter(|(_, it)| !it.is_empty()) {
            match name.as_str() {
                "core.hookspath" if value != "/dev/null" => {
                    let directory = HostPath::parse(value, &checkout.root);
                    self.custom_hooks.extend(with_links(directory, checkout));
                }
                "include.path" | "includeif.path" => {
                    let included = HostPath::parse(value, &config.join(".."));
                    if self.configs.len() <= MAX_CONFIGS && !self.configs.contains(&included) {
                        self.configs.push(included);
                    }
                }
                _ => {}
            }
        }
        if !secrets::find(&text).is_empty() {
            self.configs_with_secrets.push(config.clone());
        }
    }
}

/// A hook that is a link runs whatever it points at, often a script in the working tree.
fn with_links(directory: HostPath, checkout: &Checkout) -> Vec<HostPath> {
    let links = checkout.list(&directory).into_iter().filter(|(_, kind)| *kind == FileKind::Link);
    let targets: Vec<_> = links.map(|(name, _)| checkout.resolve(&directory.join(&name))).collect();
    [vec![directory], targets].concat()
}
