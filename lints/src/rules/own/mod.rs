//! Input, policy and waivers.

pub(super) mod invalid_input;
pub(super) mod policy_violation;
pub(super) mod waiver_expired;
pub(super) mod waiver_unused;

use crate::rules::prelude::*;

pub(super) const FAMILY: Family = Family {
    title: "Input, policy and waivers",
    rules: &[
        invalid_input::RULE,
        policy_violation::RULE,
        waiver_expired::RULE,
        waiver_unused::RULE,
    ],
};
