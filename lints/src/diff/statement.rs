//! A grant, a promise or a setting, with the words that `diff` has for it.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::rc::Rc;

use envc_schema::Span;
use envc_schema::grants::{Ability, Actor, PatternList, Promise};
use envc_schema::model::{Allow, Deny, Host, Level};

use super::masks::{Mask, Masking};
use crate::covers::{covers, implies};
use crate::places::contains;

pub(super) struct Statement {
    pub meaning: Meaning,
    /// It follows "can" if it permits, "no longer" if it restricts, and "adds" for a setting.
    pub text: String,
    /// `None` for what holds when nothing is written.
    pub span: Option<Span>,
    /// The verb and the node that draw it.
    pub edge: Option<(&'static str, String)>,
}

#[derive(PartialEq)]
pub(super) enum Meaning {
    Grant(Actor, Ability, Surroundings),
    Promise(Promise),
    Mask(Mask),
    Lowers(Level),
    Raises(Level),
    /// A pattern of a policy's `exclude`.
    Excludes(String),
    /// An entry of a policy's list, or all that the list could have.
    Permits {
        text: String,
        is_any: bool,
    },
    /// Any other limit of a policy, which its text says in full.
    Limit(String),
    /// Neither permits nor restricts. The value is compared and never shown.
    Setting {
        key: String,
        value: String,
    },
}

/// What a grant amounts to, where other lines or files decide that.
#[derive(PartialEq)]
pub(super) enum Surroundings {
    None,
    /// A hash of the file that it names.
    Content(u64),
    /// The members of a network that are on both sides of the change.
    Members(Rc<BTreeSet<String>>),
    Masking(Masking),
}

pub(super) enum Effect {
    Permits,
    Restricts,
    Sets,
}

impl Statement {
    pub(super) fn new(meaning: Meaning, text: String, span: impl Into<Option<Span>>) -> Self {
        Self { meaning, text, span: span.into(), edge: None }
    }

    /// One that is known by its text.
    pub(super) fn setting(text: impl Into<String>, value: impl Debug, span: Span) -> Self {
        let text = text.into();
        Self::new(Meaning::Setting { key: text.clone(), value: format!("{value:?}") }, text, span)
    }

    pub(super) fn effect(&self) -> Effect {
        match self.meaning {
            Meaning::Grant(..)
            | Meaning::Lowers(_)
            | Meaning::Excludes(_)
            | Meaning::Permits { .. } => Effect::Permits,
            Meaning::Promise(_) | Meaning::Mask(_) | Meaning::Raises(_) | Meaning::Limit(_) => {
                Effect::Restricts
            }
            Meaning::Setting { .. } => Effect::Sets,
        }
    }

    pub(super) fn ability(&self) -> Option<&Ability> {
        if let Meaning::Grant(_, can, _) = &self.meaning { Some(can) } else { None }
    }

    pub(super) fn is_setting(&self) -> bool {
        matches!(self.effect(), Effect::Sets)
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.covers(other) && other.covers(self)
    }

    pub(super) fn replaces(&self, other: &Self) -> bool {
        matches!((&self.meaning, &other.meaning), (Meaning::Setting { key: a, .. }, Meaning::Setting { key: b, .. }) if a == b)
    }

    /// Whether `other` adds nothing to this.
    pub(super) fn covers(&self, other: &Self) -> bool {
        use Meaning::*;
        use Surroundings::{Content, Masking, Members};
        match (&self.meaning, &other.meaning) {
            (Grant(who, wide, around), Grant(whom, narrow, other)) if who == whom => {
                match (around, other, narrow) {
                    (Content(a), Content(b), _) => a == b && covers(wide, narrow),
                    (Masking(a), Masking(b), _) => covers(wide, narrow) && !a.is_bypassed_by(b),
                    (Members(a), Members(b), Ability::JoinNetwork(network)) => {
                        covers(wide, narrow) || (network.is_internal && a.is_superset(b))
                    }
                    _ => covers(wide, narrow),
                }
            }
            (Promise(strong), Promise(weak)) => implies(strong, weak),
            (Permits { text: all, is_any: true }, Permits { text, .. }) => {
                super::policy::share_a_list(all, text)
            }
            (Mask(wide), Mask(narrow)) => wide.covers(narrow),
            (Lowers(a), Lowers(b)) | (Raises(b), Raises(a)) => {
                a.rule == b.rule && a.severity <= b.severity
            }
            (a, b) => a == b,
        }
    }

    /// Whether this is a `!` of `hide` or `protect`, and `all` has nothing for it to take back.
    pub(super) fn takes_nothing_back(&self, all: &[Self]) -> bool {
        let Some(&Ability::Open { list, .. }) = self.ability() else { return false };
        let restricts = |each: &Self| match &each.meaning {
            Meaning::Promise(Promise::Hide(_)) => list == PatternList::Hide,
            Meaning::Promise(Promise::Protect(_)) => list == PatternList::Protect,
            Meaning::Mask(mask) => list == PatternList::Protect || !mask.is_readable,
            _ => false,
        };
        list != PatternList::Only && !all.iter().any(restricts)
    }

    /// Whether this restriction would hold back any of the grants among `all`.
    pub(super) fn bears_on(&self, all: &[Self]) -> bool {
        let mut abilities = all.iter().filter_map(Self::ability);
        match &self.meaning {
            Meaning::Promise(Promise::Deny(Deny { host, port })) => abilities.any(|can| {
                let Ability::Connect(allow) = can else { return false };
                let Allow::Host(access) = allow else { return true };
                // A denied range also holds back names that resolve into it.
                (matches!(host, Host::Range(_)) || access.hosts().any(|it| it.overlaps(host)))
                    && (port.covers(access.port) || access.port.covers(*port))
            }),
            Meaning::Mask(mask) => abilities.any(|can| {
                matches!(can, Ability::Bind(bind)
                    if contains(&bind.source, &mask.path) && (bind.writable || !mask.is_readable))
            }),
            _ => true,
        }
    }
}
