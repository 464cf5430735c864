//! What an environment grants, and what it promises. Every format lowers to these two lists.
//!
//! The reach graph, `diff`, approval and policy read the grants. The runtimes, the emitters and
//! the probe read the promises.

mod ability;
mod lower;
mod promise;

pub use ability::{Ability, Bind, PatternList, Record, Resource, Secret};
pub use promise::{Checkout, Confinement, Promise};

use crate::model::{Allow, Phase};
use crate::{Span, Spanned};

/// All that one environment says. What holds by default has the span of the environment's name.
#[derive(Clone, Debug, Default)]
pub struct Grants {
    /// As they are written, so with those that a `deny` cancels. See [`Self::in_effect`].
    pub given: Vec<Grant>,
    pub promises: Vec<Spanned<Promise>>,
}

/// One thing that someone can do, and the line that permits it.
#[derive(Clone, Debug)]
pub struct Grant {
    pub who: Actor,
    pub can: Ability,
    pub cause: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    /// The coding agent, and all else that runs in its guest.
    Agent,
    /// What runs while the image is built.
    Build,
}

impl From<Phase> for Actor {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Run => Self::Agent,
            Phase::Build => Self::Build,
        }
    }
}

impl Grants {
    /// Every grant but the connections that a `deny` refuses in full.
    pub fn in_effect(&self) -> impl Iterator<Item = &Grant> {
        let denied =
            Vec::from_iter(self.promises.iter().filter_map(|promise| match &promise.value {
                Promise::Deny(deny) => Some(deny),
                _ => None,
            }));
        self.given.iter().filter(move |grant| match &grant.can {
            Ability::Connect(Allow::Host(to)) if grant.who == Actor::Agent => {
                !denied.iter().any(|deny| deny.host.covers(&to.host) && deny.port.covers(to.port))
            }
            _ => true,
        })
    }
}
