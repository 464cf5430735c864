//! Finds the packet filter that a container sets up for itself when it starts.

mod filter;
mod summary;
#[cfg(test)]
mod tests;
mod unfollowed;

use std::collections::{BTreeMap, BTreeSet};

use envc_facts::Checkout;
use envc_schema::matches_glob;
use envc_schema::model::{Container, ContextCopy, Environment, HostPath, Privilege, Stage};
use envc_schema::shell::{self, Certainty, Command, Script};
use envc_schema::{FileKind, Span};
pub(crate) use filter::Filter;
pub use summary::{StartupFirewall, startup_firewall};

use crate::binds::Binds;
use crate::places::{file_name, is_within, place};
use crate::words::has_word;

const MAX_SCRIPTS: usize = 32;
/// Programs that go on as another user, or with fewer capabilities.
const STEP_DOWNS: &[&str] = &["gosu", "su-exec", "setpriv", "capsh", "runuser", "su"];

/// What a container's start-up commands do about the network.
#[derive(Default)]
pub(crate) struct Startup {
    pub firewall: Option<Firewall>,
    /// Scripts that may set a firewall, but that were not found or not understood.
    pub unread: Vec<(Span, Unread)>,
}

pub(crate) struct Unread {
    pub script: String,
    /// What follows the script's name in a sentence.
    pub fault: &'static str,
}

pub(crate) struct Firewall {
    /// The hook or entrypoint that leads to it.
    pub span: Span,
    pub stage: Stage,
    pub filter: Filter,
    /// The files that were read on the way.
    pub scripts: Vec<ScriptFile>,
    pub uses_sudo: bool,
    /// Its default deny stands inside an `if` or the like.
    pub is_conditional: bool,
    /// The start goes on if the filter fails.
    pub may_fail: bool,
    /// The entrypoint gives up root once the filter stands.
    pub steps_down: bool,
    /// Without `NET_ADMIN`, no rule is ever installed.
    pub is_permitted: bool,
}

#[derive(Clone)]
pub(crate) struct ScriptFile {
    pub source: HostPath,
    pub guest: String,
    /// The agent can change the guest's copy.
    pub is_editable: bool,
}

impl Firewall {
    /// Whether what it does not list is refused.
    pub(crate) fn closes(&self) -> bool {
        self.is_permitted && self.filter.denies_by_default
    }
}

pub(crate) fn can_change_filter(environment: &Environment) -> bool {
    environment.privileges.iter().any(|privilege| match &privilege.value {
        Privilege::Capability(name) => name == "NET_ADMIN" || name == "ALL",
        other => *other == Privilege::Privileged,
    })
}

impl Startup {
    pub(crate) fn read(environment: &Environment, binds: &Binds, checkout: &Checkout) -> Self {
        let mut startup = Self::default();
        let Some(container) = &environment.container else { return startup };
        let guest = GuestFiles { environment, container, binds, checkout };
        let command = environment.command.iter();
        let line = |words: &[String]| (Stage::Entrypoint, Script::line_of(words));
        let command = command.map(|words| words.span.with(line(words)));
        let mut hooks: Vec<_> = container.hooks.iter().cloned().chain(command).collect();
        hooks.sort_by_key(|hook| hook.0);
        for hook in hooks {
            let (mut scripts, mut opened, mut unread) = (Vec::new(), Vec::new(), Vec::new());
            let mut script = Script::following(&hook.1, |name| {
                let (script, text) = guest.open(name)?;
                if scripts.len() == MAX_SCRIPTS {
                    unread.push(Unread {
                        script: name.into(),
                        fault: "is past the limit of 32 scripts",
                    });
                    return None;
                }
                scripts.push(script);
                opened.push(name.to_owned());
                Some(text)
            });
            script.resolve_variables(unfollowed::may_be_tool);
            // An entrypoint ends only when the container does.
            if hook.0 != Stage::Entrypoint {
                run_opening_traps(&mut script);
            }
            unread.extend(not_understood(&script, &opened));
            let mut told = BTreeSet::new();
            unread.retain(|it| told.insert(it.script.clone()));
            startup.unread.extend(unread.into_iter().map(|it| (hook.span, it)));
            let commands = script.commands.iter().filter(|it| it.certainty > Certainty::Unknown);
            let Some(filter) = Filter::parse(commands.clone()) else { continue };
            let denies_with = |is_kept: fn(&&Command) -> bool| {
                Filter::parse(commands.clone().filter(is_kept)).map(|it| it.denies_by_default)
            };
            let uses = |programs| commands.clone().any(|command| command.uses(programs));
            let firewall = Firewall {
                span: hook.span,
                stage: hook.0,
                is_conditional: filter.denies_by_default
                    && denies_with(|it| it.certainty == Certainty::Always) != Some(true),
                may_fail: denies_with(|it| !it.is_failure_ignored) < Some(filter.denies_by_default),
                filter,
                uses_sudo: uses(&["sudo"]),
                steps_down: hook.0 == Stage::Entrypoint && uses(STEP_DOWNS),
                scripts,
                is_permitted: can_change_filter(environment),
            };
            // Of several, the first that closes the network at every start is the one that counts.
            let rank = |of: &Firewall| (of.closes(), runs_at_every_start(of.stage));
            if startup.firewall.as_ref().is_none_or(|known| rank(known) < rank(&firewall)) {
                startup.firewall = Some(firewall);
            }
        }
        startup
    }
}

pub(crate) fn runs_at_every_start(stage: Stage) -> bool {
    stage == Stage::Entrypoint || stage >= Stage::PostStart
}

/// Moves the commands of an `EXIT` trap that undoes the default deny to the end, where they run.
fn run_opening_traps(script: &mut Script) {
    let is_trap = |it: &Command| {
        it.program() == "trap"
            && it.certainty > Certainty::Unknown
            && it.words.iter().skip(2).any(|signal| signal == "0" || has_word(signal, &["exit"]))
    };
    // A script's last trap replaces those before it.
    let traps = script.commands.iter().filter(|it| is_trap(it));
    let traps = BTreeMap::from_iter(traps.map(|it| (it.file.clone(), it.runs.clone())));
    for runs in traps.into_values() {
        let before = script.commands.iter().filter(|it| it.certainty > Certainty::Unknown);
        let after = before.clone().chain(&script.commands[runs.clone()]);
        if Filter::parse(before).is_some_and(|it| it.denies_by_default)
            && Filter::parse(after).is_some_and(|it| !it.denies_by_default)
        {
            for at in runs {
                let moved = std::mem::take(&mut script.commands[at]);
                script.commands.push(Command { certainty: Certainty::Conditional, ..moved });
            }
        }
    }
}

/// The scripts that may change the filter in a way that cannot be followed. The most exact fault
/// comes first.
fn not_understood(script: &Script, opened: &[String]) -> Vec<Unread> {
    let mut all = Vec::new();
    let mut tell = |file: &str, program: &str, fault: &'static str| {
        let script = if file.is_empty() { program } else { file }.to_owned();
        all.push(Unread { script, fault });
    };
    for unread in &script.unread {
        let is_filter = |word: &&str| has_word(word, &["iptables", "nft", "ufw"]);
        let word = unread.words().find(|word| is_filter(word) || is_named_firewall(word));
        let fault = match unread.is_too_large() {
            true => "is over the limit of 64 KiB",
            false => "does not parse as shell, or is too complex",
        };
        if word.is_some() || is_named_firewall(&unread.file) {
            tell(&unread.file, shell::program(word.unwrap_or_default()), fault);
        }
    }
    for command in unfollowed::commands(script) {
        tell(&command.file, &command.words[0], "has a firewall command that envc cannot follow");
    }
    for command in script.commands.iter().filter(|it| it.certainty == Certainty::Unknown) {
        if Filter::parse([command].into_iter()).is_some() {
            tell(&command.file, command.program(), "has a rule that may or may not run");
        }
    }
    for command in script.commands.iter().filter(|it| it.certainty > Certainty::Unknown) {
        let Some(file) = command.script().filter(|file| is_named_firewall(file)) else { continue };
        if command.runs.is_empty() && !opened.iter().any(|name| name == file) {
            tell(file, "", "was not found");
        } else if Filter::parse(script.commands[command.runs.clone()].iter()).is_none() {
            tell(file, "", "sets no rule that envc can follow");
        }
    }
    all
}

fn is_named_firewall(name: &str) -> bool {
    let file = shell::program(name);
    has_word(file, &["firewall", "egress", "lockdown"])
        || (file.ends_with(".sh") && has_word(file, &["iptables", "nftables"]))
}

/// The text of the repository's file that a container runs as `name`.
pub(crate) fn guest_script(
    environment: &Environment,
    binds: &Binds,
    checkout: &Checkout,
    name: &str,
) -> Option<String> {
    let container = environment.container.as_ref()?;
    GuestFiles { environment, container, binds, checkout }.open(name).map(|(_, text)| text)
}

/// Leads from a path in the guest back to the checkout.
struct GuestFiles<'a> {
    environment: &'a Environment,
    container: &'a Container,
    binds: &'a Binds<'a>,
    checkout: &'a Checkout<'a>,
}

impl GuestFiles<'_> {
    fn open(&self, name: &str) -> Option<(ScriptFile, String)> {
        let at = &self.environment.workspace.at.value;
        let folders = match name.chars().next()? {
            '/' => vec![""],
            _ if name.contains('/') => vec![at.as_str()],
            _ => vec![at.as_str(), "/usr/local/bin", "/usr/local/sbin", "/usr/bin"],
        };
        folders.into_iter().find_map(|folder| {
            let path = place("/").join(folder).join(name).to_string();
            let script = self.bound(&path).or_else(|| self.copied(&path))?;
            let text = self.checkout.text(&script.source)?;
            Some((script, text))
        })
    }

    fn bound(&self, path: &str) -> Option<ScriptFile> {
        let binds = self.binds.all.iter().filter(|bind| is_within(path, &bind.at));
        let bind = binds.max_by_key(|bind| bind.at.len())?;
        let source = bind.absolute.join(&path[bind.at.len()..]);
        let is_editable = self.binds.is_wholly_writable(&source);
        Some(ScriptFile { source, guest: path.into(), is_editable })
    }

    fn copied(&self, path: &str) -> Option<ScriptFile> {
        self.container.build.copies.iter().rev().find_map(|copy| {
            let source = self.source_in(copy, path).filter(|file| self.checkout.exists(file))?;
            let owner = copy.owner.as_deref().and_then(|owner| owner.split(':').next());
            let is_editable = owner.is_some_and(|owner| owner != "root" && owner != "0");
            Some(ScriptFile { source, guest: path.into(), is_editable })
        })
    }

    fn source_in(&self, copy: &ContextCopy, path: &str) -> Option<HostPath> {
        let (source, to) = (self.checkout.absolute(&copy.source), copy.to.trim_end_matches('/'));
        let rest = path.strip_prefix(to).filter(|_| is_within(path, to))?.trim_start_matches('/');
        if rest.is_empty() || self.checkout.kind(&source) == Some(FileKind::Directory) {
            return Some(source.join(rest));
        }
        matches_glob(&file_name(&source), &rest.to_lowercase())
            .then(|| source.join("..").join(rest))
    }
}
