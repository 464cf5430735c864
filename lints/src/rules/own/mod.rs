//! Input, policy and waivers.

pub(super) mod image_stale;
pub(super) mod invalid_input;
pub(super) mod policy_unused;
pub(super) mod policy_violation;
mod target_cannot_enforce;
mod todo_unsettled;
pub(super) mod waiver_expired;
pub(super) mod waiver_unused;

use crate::rules::prelude::*;

pub(super) const FAMILY: Family = Family {
    title: "Input, policy and waivers",
    rules: &[
        invalid_input::RULE,
        policy_violation::RULE,
        policy_unused::RULE,
        target_cannot_enforce::RULE,
        todo_unsettled::RULE,
        waiver_expired::RULE,
        waiver_unused::RULE,
        image_stale::RULE,
    ],
};
