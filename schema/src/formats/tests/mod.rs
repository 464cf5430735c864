//! Tests of the front ends, through the loader.

mod compose;
mod devcontainer;
mod dockerfile;
mod input;
mod launchers;
mod other_agents;
#[cfg(unix)]
mod reference;

use std::path::Path;

use crate::model::{Container, Definition, Environment, VolumeKind, WorkspaceMode};
use crate::{Loader, MemoryFiles, Problem, Repository, Sources, Spanned};

/// Paths with their texts. The first is the one that is checked.
type Tree<'a> = &'a [(&'a str, &'a str)];

const DEVCONTAINER: &str = ".devcontainer/devcontainer.json";

struct Loaded {
    definition: Definition,
    sources: Sources,
}

fn try_load(files: &MemoryFiles, path: &str) -> (Result<Definition, Vec<Problem>>, Sources) {
    let repository = Repository { files, root: "/repo".into() };
    let loader = Loader { repository: &repository, rules: &["runtime-socket", "egress-open"] };
    let mut sources = Sources::new("/repo");
    (loader.definition(&Path::new("/repo").join(path), &mut sources), sources)
}

fn memory(tree: Tree) -> MemoryFiles {
    let mut files = MemoryFiles::default();
    tree.iter().for_each(|(path, text)| files.write(Path::new("/repo").join(path), *text));
    files
}

#[track_caller]
fn load(tree: Tree) -> Loaded {
    let (definition, sources) = try_load(&memory(tree), tree[0].0);
    Loaded { definition: definition.unwrap(), sources }
}

/// The one problem must have a place and a next step. `expected` is part of `line: message`.
#[track_caller]
fn assert_refused(tree: Tree, expected: &str) {
    let (result, sources) = try_load(&memory(tree), tree[0].0);
    let problems = result.err().unwrap_or_default();
    let [problem] = &problems[..] else { panic!("{expected}: {problems:#?}") };
    let span = problem.span.unwrap();
    let found = format!("{}: {}", sources.get(span.file).position(span.start).0, problem.message);
    assert!(found.contains(expected) && problem.help.is_some(), "{found}");
}

impl Loaded {
    #[track_caller]
    fn environment(&self, name: &str) -> &Environment {
        self.definition.environments.iter().find(|found| found.name.value == name).unwrap()
    }

    #[track_caller]
    fn container(&self, name: &str) -> &Container {
        self.environment(name).container.as_ref().unwrap()
    }

    /// The facts about an environment that start with one of the words of `kinds`.
    #[track_caller]
    fn facts(&self, name: &str, kinds: &str) -> Vec<String> {
        let is_wanted =
            |fact: &String| kinds.split(' ').any(|kind| fact.split(' ').next() == Some(kind));
        facts(self.environment(name)).into_iter().filter(is_wanted).collect()
    }

    /// The file and the text that a value points at.
    fn place<T>(&self, value: &Spanned<T>) -> String {
        format!("{}: {}", self.sources.get(value.span.file).name, self.sources.text(value.span))
    }
}

/// An environment as sorted lines.
fn facts(environment: &Environment) -> Vec<String> {
    let container = environment.container.as_ref().unwrap();
    let mode = |writable| if writable { "rw" } else { "ro" };
    let mut facts = Vec::new();
    macro_rules! each {
        ($list:expr, $item:pat => $($line:tt)*) => {
            for Spanned { value: $item, .. } in $list.iter() {
                facts.push(format!($($line)*));
            }
        };
    }
    each!(environment.mounts, it => "bind {} {} {}", it.source, it.at, mode(it.writable));
    each!(container.volumes, it => "volume {} {} {}", volume(&it.kind), it.at, mode(it.writable));
    each!(environment.env, it => "env {}={}", it.name, it.value);
    each!(container.stored, it => "stored {}={}", it.name, it.value);
    each!(container.passed, it => "passed {}<{}", it.name, it.from);
    each!(environment.privileges, it => "privilege {it:?}");
    each!(container.security_options, it => "option {it}");
    each!(container.dropped_capabilities, it => "dropped {it}");
    each!(container.networks, it => "network {}{}", it.name, if it.is_internal { " internal" } else { "" });
    each!(container.joined, (namespace, name) => "joined {namespace} {name}");
    each!(container.ports, it => "port {} {}", it.host_address.as_deref().unwrap_or("*"), it.port);
    each!(container.extra_hosts, (name, address) => "host {name} {address}");
    each!(container.host_commands, it => "host-command {it}");
    each!(container.hooks, (stage, line) => "hook {stage:?} {line}");
    each!(environment.command, words => "command {}", words.join("|"));
    each!(container.features, it => "feature {} {}", it.reference, it.is_pinned);
    each!(container.unread, it => "unread {}", it.subject);
    each!(environment.waivers, it => "waiver {} {}", it.rule, it.reason);
    each!(container.build.images, it => "image {it}");
    each!(container.build.arguments, (name, value) => "argument {name} {}", value.as_deref().unwrap_or("-"));
    each!(container.build.variables, (name, value) => "baked {name}={value}");
    each!(container.build.commands, (line, is_shipped) => "run {line} {is_shipped}");
    each!(container.build.copies, it => "copy {} {}", it.source, it.to);
    each!(container.build.downloads, (address, is_checked) => "download {address} {is_checked}");
    facts.extend(container.is_user_known.then(|| format!("user {}", environment.user.name)));
    let workspace = &environment.workspace;
    if *workspace.mode == WorkspaceMode::Bind {
        facts.push(format!("workspace {} {}", *workspace.source, *workspace.at));
    }
    facts.sort();
    facts
}

fn volume(kind: &VolumeKind) -> String {
    match kind {
        VolumeKind::Named { name, is_shared: true } => format!("shared:{name}"),
        VolumeKind::Named { name, .. } => format!("own:{name}"),
        VolumeKind::Anonymous => "anonymous".into(),
        VolumeKind::Tmpfs => "tmpfs".into(),
    }
}
