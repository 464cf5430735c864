//! A policy's `ban package=`.

use std::collections::BTreeSet;

use envc_schema::lock::Recorded;
use envc_schema::model::*;
use envc_schema::shell::{Script, join};
use envc_schema::{Span, matches_glob};

use super::unseen;
use crate::context::Context;
use crate::finding::Hit;

/// The programs that install or run the packages that they are given.
const INSTALLERS: &[(Registry, &[&str])] = &[
    (Registry::Apt, &["apt", "apt-get", "aptitude", "apk", "dnf", "yum"]),
    (Registry::Cargo, &["cargo"]),
    (Registry::Conda, &["conda", "mamba", "micromamba", "pixi"]),
    (Registry::Gem, &["gem", "bundle"]),
    (Registry::Go, &["go"]),
    (Registry::Npm, &["npm", "npx", "pnpm", "pnpx", "yarn", "bun", "bunx"]),
    (Registry::Python, &["pip", "pip3", "pipx", "uv", "uvx", "poetry", "python", "python3"]),
];

/// The names that an environment brings in, the most direct mention first.
#[derive(Default)]
pub(super) struct Installed {
    mentions: Vec<Mention>,
    /// The first thing that may hold packages which cannot be listed, and what it is.
    hidden: Option<(Span, &'static str)>,
}

struct Mention {
    span: Span,
    registry: Registry,
    names: BTreeSet<String>,
    how: &'static str,
}

impl Installed {
    pub(super) fn of(cx: &Context) -> Self {
        let (mut all, environment) = (Self::default(), cx.environment);
        let image = &environment.image;
        const NAMED: &str = "this installs";
        for it in &image.apt {
            all.add(it.span, Registry::Apt, NAMED, [it.name.as_str()]);
        }
        for it in &image.conda {
            all.add(it.span, Registry::Conda, NAMED, words_in(&it.value).take(1));
        }
        for it in &image.tools {
            all.add(it.span, it.registry, NAMED, [it.name.as_str()]);
        }
        for it in &image.dependencies {
            match cx.checkout.large_text(&cx.checkout.root().join(&it.lock_file.path)) {
                Some(text) => all.add(it.span, it.ecosystem, "this file names", words_in(&text)),
                None => all.hide(it.span, "a file that cannot be read"),
            }
        }
        let steps = image.steps.iter().flat_map(|step| &step.value.run);
        steps.chain(&environment.setup).for_each(|it| all.add_line(it.span, &it.value));
        if let Some(Container { build, hooks, .. }) = cx.container() {
            build.commands.iter().for_each(|it| all.add_line(it.span, &it.value.0));
            hooks.iter().for_each(|it| all.add_line(it.span, &it.value.1));
            all.hide(environment.name.span, "this container's image");
        }
        for setting in cx.settings() {
            match &setting.value {
                Setting::Server { words, .. } => all.add_line(setting.span, &join(words)),
                Setting::Runs { line, .. } => all.add_line(setting.span, line),
                _ => {}
            }
        }
        if cx.job().is_some() {
            all.hide(environment.name.span, "a job's machine");
        }
        if cx.container().is_none() && cx.agent().is_none() {
            all.add_lock(cx);
        }
        all
    }

    fn add_lock(&mut self, cx: &Context) {
        const LOCKED: &str = "the lock brings in";
        let (span, image) = (cx.environment.name.span, &cx.environment.image);
        for entry in cx.locked() {
            for registry in Registry::all() {
                let packages = registry.row().lock_kind.map(|kind| entry.packages_of(kind));
                let names = packages.unwrap_or_default().iter().map(|it| it.name.as_str());
                self.add(span, registry, LOCKED, names);
            }
            for recording in &entry.recordings {
                if let Recorded::Dependencies(registry, _) = &recording.of {
                    let names = recording.packages.iter().map(|it| it.name.as_str());
                    self.add(span, *registry, LOCKED, names);
                }
            }
        }
        if let Some(base) = &image.base {
            if cx.locked().next().is_none() {
                self.hide(span, "an image that is not locked yet");
            } else if matches!(base.value, Base::From(_)) {
                self.hide(base.span, "this base image");
            }
        }
        if let Some(step) = image.steps.iter().find(|step| !step.allow.is_empty()) {
            self.hide(step.span, "what this step downloads");
        }
    }

    fn add_line(&mut self, span: Span, line: &str) {
        for command in Script::parse(line).commands {
            for (registry, _) in INSTALLERS.iter().filter(|(_, programs)| command.uses(programs)) {
                let names = command.words.iter().flat_map(|word| words_in(word));
                self.add(span, *registry, "this command names", names);
            }
        }
    }

    fn add<'n>(
        &mut self,
        span: Span,
        registry: Registry,
        how: &'static str,
        names: impl IntoIterator<Item = &'n str>,
    ) {
        let names = names.into_iter().map(|name| spelled(name, registry)).collect();
        self.mentions.push(Mention { span, registry, names, how });
    }

    fn hide(&mut self, span: Span, what: &'static str) {
        self.hidden = self.hidden.or(Some((span, what)));
    }

    pub(super) fn banned(&self, pattern: &str, ecosystem: Option<Registry>) -> Vec<Hit> {
        let (mut hits, mut told) = (Vec::new(), BTreeSet::new());
        let help = "Remove it, or what depends on it. If envc.lock has it, delete this \
            environment's entry there and run `envc lock`.";
        for Mention { span, registry, names, how } in &self.mentions {
            if ecosystem.is_some_and(|only| only != *registry) {
                continue;
            }
            let wanted = spelled(pattern, *registry);
            // A Maven package is `group:artifact`, and is also known by the latter alone.
            let is_banned = |name: &&String| {
                matches_glob(&wanted, name)
                    || name.rsplit_once(':').is_some_and(|(_, last)| matches_glob(&wanted, last))
            };
            for name in names.iter().filter(is_banned).filter(|it| told.insert((*registry, *it))) {
                let message =
                    format!("the policy bans the {registry} package `{name}`, which {how}");
                hits.push(Hit::new(*span, message).on(name).on(pattern).help(help));
            }
        }
        if let Some((span, what)) = self.hidden.filter(|_| hits.is_empty()) {
            let message = format!("the policy bans `{pattern}`, and envc cannot see into {what}");
            let help =
                "Build the image from locked packages, or ask the policy's owners for a waiver.";
            hits.push(unseen(span, message).on(pattern).help(help));
        }
        hits
    }
}

fn spelled(name: &str, registry: Registry) -> String {
    match registry {
        Registry::Python | Registry::Cargo => name.to_lowercase().replace(['.', '_'], "-"),
        _ => name.to_lowercase(),
    }
}

/// Whatever could be a package's name in a command or in a lock file of any format.
fn words_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|next: char| !next.is_ascii_alphanumeric() && !"-_.+/@".contains(next));
    words.filter_map(|word| {
        let word = word.rsplit("node_modules/").next()?.trim_start_matches('/');
        // The `@` of a scope comes first, and that of a version later.
        let end = word.get(1..)?.find('@').map_or(word.len(), |at| at + 1);
        Some(&word[..end])
    })
}
