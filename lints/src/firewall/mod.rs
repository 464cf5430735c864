//! Finds the packet filter that a container sets up for itself when it starts.

mod filter;

use std::collections::BTreeSet;

use envc_facts::Checkout;
use envc_schema::matches_glob;
use envc_schema::model::{Container, ContextCopy, Environment, HostPath, Privilege, Stage};
use envc_schema::{FileKind, Span};
pub(crate) use filter::Filter;

use crate::binds::Binds;
use crate::places::{file_name, is_within, place};
use crate::shell;
use crate::words::has_word;

const MAX_SCRIPTS: usize = 32;
/// Programs that go on as another user, or with fewer capabilities.
const STEP_DOWNS: &[&str] = &["gosu", "su-exec", "setpriv", "capsh", "runuser", "su"];

/// What a container's start-up commands do about the network.
#[derive(Default)]
pub(crate) struct Startup {
    pub firewall: Option<Firewall>,
    /// Scripts whose name says firewall, but that were not found or not understood.
    pub unread: Vec<(Span, String)>,
}

pub(crate) struct Firewall {
    /// The hook or entrypoint that leads to it.
    pub span: Span,
    pub stage: Stage,
    pub filter: Filter,
    /// The files that were read on the way.
    pub scripts: Vec<Script>,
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
pub(crate) struct Script {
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
        let guest = Guest { environment, container, binds, checkout };
        let command = environment.command.iter();
        let command = command.map(|words| words.span.with((Stage::Entrypoint, words.join(" "))));
        let mut hooks: Vec<_> = container.hooks.iter().cloned().chain(command).collect();
        hooks.sort_by_key(|hook| hook.0);
        for hook in hooks {
            let mut run = Run::default();
            run.follow(&hook.1, &guest, true);
            startup.unread.extend(run.unread.into_iter().map(|name| (hook.span, name)));
            let Some(filter) = Filter::parse(&run.lines) else { continue };
            let runs = |programs: &[&str]| run.lines.iter().any(|line| has_program(line, programs));
            let firewall = Firewall {
                span: hook.span,
                stage: hook.0,
                is_conditional: filter.denies_by_default
                    && !Filter::parse(&run.certain).is_some_and(|sure| sure.denies_by_default),
                filter,
                uses_sudo: runs(&["sudo"]),
                steps_down: hook.0 == Stage::Entrypoint && runs(STEP_DOWNS),
                may_fail: run.may_fail,
                scripts: run.scripts,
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

fn has_program(line: &str, programs: &[&str]) -> bool {
    line.split_whitespace().any(|word| programs.contains(&shell::program(word)))
}

/// One hook, with the scripts that it calls spelled out in place.
#[derive(Default)]
struct Run {
    lines: Vec<String>,
    /// Those of `lines` that no condition guards.
    certain: Vec<String>,
    scripts: Vec<Script>,
    seen: BTreeSet<HostPath>,
    unread: Vec<String>,
    may_fail: bool,
}

impl Run {
    fn follow(&mut self, text: &str, guest: &Guest, is_certain: bool) {
        let (mut depth, mut may_have_ended, mut is_unused) = (0_usize, false, false);
        for line in shell::lines(text) {
            if let Some(name) = defined_function(&line) {
                is_unused = text
                    .split(|c: char| !c.is_alphanumeric() && c != '_')
                    .filter(|word| *word == name)
                    .count()
                    < 2;
            }
            let is_reached = depth == 0 && !may_have_ended && !is_unused;
            let is_certain = is_certain && is_reached && !has_program(&line, &["[", "[[", "test"]);
            is_unused &= !line.trim_end().ends_with('}');
            may_have_ended |= ends_with_success(&line);
            for first in line.split(';').filter_map(|command| command.split_whitespace().next()) {
                depth += usize::from(["if", "case"].contains(&first));
                depth = depth.saturating_sub(usize::from(["fi", "esac"].contains(&first)));
            }
            self.certain.extend(is_certain.then(|| line.clone()));
            self.lines.push(line.clone());
            for name in shell::commands(&line).iter().filter_map(|words| shell::script(words)) {
                let start = self.lines.len();
                if let Some((script, text)) = guest.open(name) {
                    if self.seen.len() < MAX_SCRIPTS && !self.seen.insert(script.source.clone()) {
                        continue;
                    }
                    if self.scripts.len() == MAX_SCRIPTS {
                        self.unread.push(name.into());
                        continue;
                    }
                    self.scripts.push(script);
                    self.follow(&text, guest, is_certain);
                }
                if Filter::parse(&self.lines[start..]).is_some() {
                    self.may_fail |= ignores_failure(&line, name);
                } else if is_named_firewall(name) {
                    self.unread.push(name.into());
                }
            }
        }
    }
}

fn defined_function(line: &str) -> Option<&str> {
    let name =
        line.trim().strip_prefix("function ").or_else(|| Some(line.trim().split_once("()")?.0))?;
    name.split([' ', '(', '{']).next().filter(|name| !name.is_empty() && !name.contains('='))
}

/// A script that fails stops the start, but one that leaves early lets it go on unfiltered.
fn ends_with_success(line: &str) -> bool {
    let mut commands = line.split([';', '&', '|', '{', '}']);
    commands.any(|command| {
        matches!(
            command.split_whitespace().collect::<Vec<_>>()[..],
            ["exit"] | ["exit", "0"] | ["then" | "else", "exit"] | ["then" | "else", "exit", "0"]
        )
    })
}

fn is_named_firewall(name: &str) -> bool {
    let file = shell::program(name);
    has_word(file, &["firewall", "egress", "lockdown"])
        || (file.ends_with(".sh") && has_word(file, &["iptables", "nftables"]))
}

fn ignores_failure(line: &str, script: &str) -> bool {
    let after =
        line.split_once(script).map_or("", |(_, after)| after).trim_end_matches(['"', '\'']);
    let is_swallowed = after.split_once("||").is_some_and(|(_, other)| !other.contains("exit"));
    is_swallowed || after.ends_with(" &")
}

/// Leads from a path in the guest back to the checkout.
struct Guest<'a> {
    environment: &'a Environment,
    container: &'a Container,
    binds: &'a Binds<'a>,
    checkout: &'a Checkout<'a>,
}

impl Guest<'_> {
    fn open(&self, name: &str) -> Option<(Script, String)> {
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

    fn bound(&self, path: &str) -> Option<Script> {
        let binds = self.binds.all.iter().filter(|bind| is_within(path, &bind.at));
        let bind = binds.max_by_key(|bind| bind.at.len())?;
        let source = bind.absolute.join(&path[bind.at.len()..]);
        let is_editable = self.binds.is_wholly_writable(&source);
        Some(Script { source, guest: path.into(), is_editable })
    }

    fn copied(&self, path: &str) -> Option<Script> {
        self.container.build.copies.iter().rev().find_map(|copy| {
            let source = self.source_in(copy, path).filter(|file| self.checkout.exists(file))?;
            let owner = copy.owner.as_deref().and_then(|owner| owner.split(':').next());
            let is_editable = owner.is_some_and(|owner| owner != "root" && owner != "0");
            Some(Script { source, guest: path.into(), is_editable })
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
