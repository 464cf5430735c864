//! Which promises each target holds. A target is one module here, and one entry of [`Target::ALL`].
#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

mod compose;
mod engine;
mod firecracker;
mod image;
mod kubernetes;
mod pod;
mod qemu;
mod remote;
mod runc;
mod table;
mod topic;

use envc_schema::grants::Promise;
use envc_schema::model::Environment;
use envc_schema::{Span, Spanned};

pub use table::enforcement_table;
pub use topic::Topic;

mod prelude {
    pub(super) use envc_schema::grants::Promise::{self, *};
    pub(super) use envc_schema::model;

    pub(super) use super::Cell::{self, *};
    pub(super) use super::Target;
}

/// What starts an environment.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub name: &'static str,
    pub holds: fn(&Promise) -> Cell,
}

/// What a target does about a promise, from the strongest to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    /// Outside the guest.
    Holds,
    /// By a part of envc that is inside the guest, out of its user's reach.
    HoldsInGuest,
    NotApplicable,
    /// With a warning.
    LeftOut,
    /// An error that a waiver can accept.
    NeedsWaiver,
    /// An error that nothing clears.
    Refused,
}

/// A part of a definition that a target does not give.
pub struct Shortfall {
    pub span: Span,
    pub message: String,
    pub topic: Topic,
    pub cell: Cell,
}

impl Target {
    pub const ALL: &[Self] = &[
        Self::RUNC,
        Self::ENGINE,
        Self::REMOTE,
        Self::QEMU,
        Self::COMPOSE,
        Self::DEVCONTAINER,
        Self::KUBERNETES,
        Self::POD,
        Self::FIRECRACKER,
        Self::IMAGE,
    ];

    /// The first of each topic. What holds by default has the span `default`.
    pub(crate) fn shortfalls(self, promises: &[Spanned<Promise>], default: Span) -> Vec<Shortfall> {
        let mut all: Vec<Shortfall> = Vec::new();
        for promise in promises {
            let (span, topic, cell) = (promise.span, Topic::of(promise), (self.holds)(promise));
            // To leave out a default that nobody wrote is no news.
            let is_reported = cell > Cell::LeftOut || cell == Cell::LeftOut && span != default;
            if is_reported && all.iter().all(|it| (it.topic, it.cell) != (topic, cell)) {
                let message = format!("{} cannot {}", self.name, topic.action);
                all.push(Shortfall { span, message, topic, cell });
            }
        }
        all
    }

    /// Why it cannot start `environment`, whatever is waived.
    pub fn refusals(self, environment: &Environment) -> Vec<Shortfall> {
        let all = self.shortfalls(&environment.grants().promises, environment.name.span);
        all.into_iter().filter(|it| it.cell == Cell::Refused).collect()
    }
}
