//! One thing that a definition says, and when one such thing includes another.

use std::collections::BTreeSet;
use std::rc::Rc;

use envc_schema::Span;
use envc_schema::matches_glob;
use envc_schema::model::*;

use crate::hosts::covers;
use crate::places::contains;

pub(super) struct Fact {
    pub meaning: Meaning,
    /// For a grant it follows "can", for a restriction "no longer", and for a setting "adds".
    pub text: String,
    /// `None` for what holds when nothing is written.
    pub span: Option<Span>,
    /// The verb and the node that draw it.
    pub edge: Option<(&'static str, String)>,
}

#[derive(PartialEq)]
pub(super) enum Meaning {
    Grant(Grant),
    Restriction(Restriction),
    /// Neither permits nor forbids. The value is compared and never shown.
    Setting {
        key: String,
        value: String,
    },
}

#[derive(PartialEq)]
pub(super) enum Grant {
    /// Covered only by itself.
    Exact(String),
    /// One of a kind, or all of them.
    OneOf {
        kind: String,
        which: Option<String>,
    },
    /// Whatever a pattern with `*` matches.
    Matching {
        kind: &'static str,
        pattern: String,
    },
    /// An amount, or any.
    UpTo {
        kind: String,
        most: Option<f64>,
    },
    Bind(BindGrant),
    Clone(HostPath),
    /// A gitignore pattern that lets paths through, and the later ones that take some back.
    Opening {
        list: &'static str,
        pattern: Option<String>,
        unless: BTreeSet<String>,
    },
    /// Every destination.
    Route {
        by: &'static str,
    },
    Connect {
        by: &'static str,
        allow: Allow,
    },
    /// A network, and those of its members that are on both sides of the change.
    Network {
        name: String,
        is_internal: bool,
        members: Rc<BTreeSet<String>>,
    },
    /// `host` is where it is injected; without one, the guest has its value.
    Credential {
        source: String,
        host: Option<Host>,
        ttl: Option<Duration>,
    },
    /// A variable of the host's: a credential from that source, with no limit of any kind.
    Passed {
        source: String,
    },
    Privilege(Privilege),
    Waiver(Waiver),
}

#[derive(PartialEq)]
pub(super) struct BindGrant {
    pub source: HostPath,
    pub at: String,
    pub writable: bool,
    pub masks: Vec<Mask>,
    /// Whether patterns hide, and whether they protect, some of it.
    pub is_filtered: (bool, bool),
}

/// A part of a bind that something is mounted over.
#[derive(Clone, PartialEq)]
pub(super) struct Mask {
    pub path: HostPath,
    /// It is the same files again, read-only.
    pub is_readable: bool,
}

#[derive(PartialEq)]
pub(super) enum Restriction {
    /// One of a kind, or all of them.
    OneOf {
        kind: &'static str,
        which: Option<String>,
    },
    AtLeast {
        rule: String,
        severity: Severity,
    },
    Deny(Deny),
    Mask(Mask),
}

impl Fact {
    pub(super) fn grant(
        grant: Grant,
        text: impl Into<String>,
        span: impl Into<Option<Span>>,
    ) -> Self {
        Self { meaning: Meaning::Grant(grant), text: text.into(), span: span.into(), edge: None }
    }

    /// A grant that its text says in full.
    pub(super) fn exact(text: String, span: Span) -> Self {
        Self::grant(Grant::Exact(text.clone()), text, span)
    }

    pub(super) fn restriction(restriction: Restriction, text: String, span: Span) -> Self {
        Self { meaning: Meaning::Restriction(restriction), text, span: Some(span), edge: None }
    }

    /// One that is known by its text.
    pub(super) fn setting(
        text: impl Into<String>,
        value: impl std::fmt::Debug,
        span: Span,
    ) -> Self {
        let text = text.into();
        let meaning = Meaning::Setting { key: text.clone(), value: format!("{value:?}") };
        Self { meaning, text, span: Some(span), edge: None }
    }

    pub(super) fn drawn(self, verb: &'static str, target: impl ToString) -> Self {
        Self { edge: Some((verb, target.to_string())), ..self }
    }

    /// Says more than the key that a setting is known by.
    pub(super) fn told(self, text: String) -> Self {
        Self { text, ..self }
    }

    pub(super) fn is_setting(&self) -> bool {
        matches!(self.meaning, Meaning::Setting { .. })
    }

    /// Whether this is a `!` of `hide` or `protect`, and `facts` have nothing for it to take back.
    pub(super) fn takes_nothing_back(&self, facts: &[Self]) -> bool {
        let Meaning::Grant(Grant::Opening { list, .. }) = &self.meaning else { return false };
        let restricts = |fact: &Self| match &fact.meaning {
            Meaning::Restriction(Restriction::OneOf { kind, .. }) => kind == list,
            Meaning::Restriction(Restriction::Mask(mask)) => {
                *list == "protect" || !mask.is_readable
            }
            _ => false,
        };
        *list != "only" && !facts.iter().any(restricts)
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.meaning == other.meaning
    }

    pub(super) fn replaces(&self, other: &Self) -> bool {
        matches!((&self.meaning, &other.meaning), (Meaning::Setting { key: a, .. }, Meaning::Setting { key: b, .. }) if a == b)
    }

    /// Whether `other` adds nothing to this.
    pub(super) fn covers(&self, other: &Self) -> bool {
        match (&self.meaning, &other.meaning) {
            (Meaning::Grant(wide), Meaning::Grant(narrow)) => wide == narrow || wide.covers(narrow),
            (Meaning::Restriction(wide), Meaning::Restriction(narrow)) => wide.covers(narrow),
            _ => self.is_like(other),
        }
    }
}

/// `None` is no limit.
fn is_at_most<T: PartialOrd>(value: &Option<T>, most: &Option<T>) -> bool {
    most.as_ref().is_none_or(|most| value.as_ref().is_some_and(|value| value <= most))
}

fn includes(all_or_one: &Option<String>, other: &Option<String>) -> bool {
    all_or_one.is_none() || all_or_one == other
}

impl Grant {
    fn covers(&self, other: &Self) -> bool {
        use Grant::*;
        match (self, other) {
            (OneOf { kind, which }, OneOf { kind: k, which: w }) => kind == k && includes(which, w),
            (Matching { kind, pattern }, Matching { kind: k, pattern: p }) => {
                kind == k && matches_glob(pattern, p)
            }
            (UpTo { kind, most }, UpTo { kind: k, most: m }) => kind == k && is_at_most(m, most),
            (Bind(wide), Bind(narrow)) => wide.covers(narrow),
            (Bind(bind), Clone(source)) => contains(&bind.source, source),
            (Clone(outer), Clone(inner)) => contains(outer, inner),
            (Opening { list, pattern, unless }, Opening { list: l, pattern: p, unless: u }) => {
                list == l && includes(pattern, p) && unless.is_subset(u)
            }
            (Route { by }, Connect { by: b, .. }) => by == b,
            (
                Connect { by, allow: Allow::Host(wide) },
                Connect { by: b, allow: Allow::Host(narrow) },
            ) => {
                let may_resolve =
                    |address| wide.address.as_ref().is_some_and(|most| most.covers(address));
                by == b && covers(wide, narrow) && narrow.address.as_ref().is_none_or(may_resolve)
            }
            (Network { name, members, .. }, Network { name: n, is_internal, members: m }) => {
                name == n || (*is_internal && members.is_superset(m))
            }
            (Credential { source, host, ttl }, Credential { source: s, host: h, ttl: t }) => {
                let reaches = |wide: &Host| h.as_ref().is_some_and(|narrow| wide.covers(narrow));
                source == s && host.as_ref().is_none_or(reaches) && is_at_most(t, ttl)
            }
            (Passed { source }, Credential { source: s, .. } | OneOf { kind: s, .. })
            | (Credential { source, host: None, ttl: None }, Passed { source: s }) => source == s,
            (Privilege(wide), Privilege(narrow)) => includes_privilege(wide, narrow),
            (Waiver(wide), Waiver(narrow)) => {
                wide.rule == narrow.rule
                    && includes(&wide.on, &narrow.on)
                    && includes(&wide.file, &narrow.file)
                    && is_at_most(&narrow.until, &wide.until)
            }
            _ => false,
        }
    }
}

fn includes_privilege(wide: &Privilege, narrow: &Privilege) -> bool {
    match (wide, narrow) {
        (Privilege::Privileged, other) => !matches!(other, Privilege::HostNamespace(_)),
        (Privilege::Capability(name), Privilege::Capability(_)) => name == "ALL",
        _ => false,
    }
}

impl BindGrant {
    fn covers(&self, other: &Self) -> bool {
        if !contains(&self.source, &other.source) || (other.writable && !self.writable) {
            return false;
        }
        // The same bind's own masks and patterns are compared as restrictions. Any other bind
        // could be a way around them.
        let is_the_same = self.at == other.at && self.source == other.source;
        let is_in_the_way = |mask: &Mask| {
            (other.writable || !mask.is_readable)
                && (contains(&mask.path, &other.source) || contains(&other.source, &mask.path))
                && !other.masks.iter().any(|own| own.covers(mask))
        };
        let (hides, protects) = self.is_filtered;
        is_the_same
            || !(hides || (protects && other.writable) || self.masks.iter().any(is_in_the_way))
    }
}

impl Mask {
    fn covers(&self, other: &Self) -> bool {
        contains(&self.path, &other.path) && (other.is_readable || !self.is_readable)
    }
}

impl Restriction {
    fn covers(&self, other: &Self) -> bool {
        use Restriction::*;
        match (self, other) {
            (OneOf { kind, which }, OneOf { kind: k, which: w }) => kind == k && includes(which, w),
            (AtLeast { rule, severity }, AtLeast { rule: r, severity: s }) => {
                rule == r && severity >= s
            }
            (Deny(wide), Deny(narrow)) => {
                wide.host.covers(&narrow.host) && wide.port.covers(narrow.port)
            }
            (Mask(wide), Mask(narrow)) => wide.covers(narrow),
            _ => false,
        }
    }

    /// Whether it would hold back any of the grants among `facts`.
    pub(super) fn bears_on(&self, facts: &[Fact]) -> bool {
        let mut meanings = facts.iter().map(|fact| &fact.meaning);
        match self {
            Self::Deny(Deny { host, port }) => meanings.any(|meaning| match meaning {
                Meaning::Grant(Grant::Connect { allow: Allow::Host(access), .. }) => {
                    let mut hosts = std::iter::once(&access.host).chain(&access.address);
                    // A denied range also holds back names that resolve into it.
                    (matches!(host, Host::Range(_)) || hosts.any(|each| each.overlaps(host)))
                        && (port.covers(access.port) || access.port.covers(*port))
                }
                Meaning::Grant(Grant::Connect { .. }) => true,
                _ => false,
            }),
            Self::Mask(mask) => meanings.any(|meaning| {
                matches!(meaning, Meaning::Grant(Grant::Bind(bind))
                    if contains(&bind.source, &mask.path) && (bind.writable || !mask.is_readable))
            }),
            _ => true,
        }
    }
}
