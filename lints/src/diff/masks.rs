//! What is taken out of a bind, by patterns or by mounting something over a part of it.

use envc_schema::grants::{Ability, Bind, Grants, Promise};
use envc_schema::model::HostPath;

use super::statement::{Meaning, Statement};
use crate::places::{contains, is_within};

/// The one spelling of a path, for both sides.
pub(super) type Real<'a> = &'a dyn Fn(&HostPath) -> HostPath;

#[derive(Clone, PartialEq)]
pub(super) struct Mask {
    pub path: HostPath,
    /// It is the same files again, read-only.
    pub is_readable: bool,
}

#[derive(PartialEq)]
pub(super) struct Masking {
    /// With its real source.
    pub bind: Bind,
    masks: Vec<Mask>,
    /// Whether patterns hide some of it.
    hides: bool,
    protects: bool,
}

impl Mask {
    pub(super) fn covers(&self, other: &Self) -> bool {
        contains(&self.path, &other.path) && (other.is_readable || !self.is_readable)
    }
}

impl Masking {
    /// Each mask is also added to `statements`, as a restriction of its own.
    pub(super) fn of(
        bind: &Bind,
        grants: &Grants,
        real: Real,
        statements: &mut Vec<Statement>,
    ) -> Self {
        let mut masks = Vec::new();
        for grant in &grants.given {
            let (at, over) = match &grant.can {
                Ability::Bind(over) => (&over.at, Some(over)),
                Ability::Volume(volume) => (&volume.at, None),
                _ => continue,
            };
            if *at == bind.at || !is_within(at, &bind.at) {
                continue;
            }
            let written = bind.source.join(&at[bind.at.len()..]);
            let again = over.filter(|over| real(&over.source) == real(&written));
            if again.is_none_or(|again| !again.writable && bind.writable) {
                let mask = Mask { path: real(&written), is_readable: again.is_some() };
                let verb = if mask.is_readable { "protects" } else { "hides" };
                let text = format!("{verb} `{written}`");
                statements.push(Statement::new(Meaning::Mask(mask.clone()), text, grant.cause));
                masks.push(mask);
            }
        }
        let has = |is: fn(&Promise) -> bool| {
            bind.is_workspace && grants.promises.iter().any(|promise| is(promise))
        };
        Self {
            bind: Bind { source: real(&bind.source), ..bind.clone() },
            masks,
            hides: has(|it| matches!(it, Promise::Only(_) | Promise::Hide(_))),
            protects: has(|it| matches!(it, Promise::Protect(_))),
        }
    }

    /// The same bind's own masks and patterns are compared as restrictions. Any other bind could be
    /// a way around them.
    pub(super) fn is_bypassed_by(&self, other: &Self) -> bool {
        let Bind { source, at, writable, .. } = &other.bind;
        let is_in_the_way = |mask: &Mask| {
            (*writable || !mask.is_readable)
                && (contains(&mask.path, source) || contains(source, &mask.path))
                && !other.masks.iter().any(|own| own.covers(mask))
        };
        (self.bind.at != *at || self.bind.source != *source)
            && (self.hides || (self.protects && *writable) || self.masks.iter().any(is_in_the_way))
    }
}
