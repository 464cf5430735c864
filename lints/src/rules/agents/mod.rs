//! Agents' own settings, and agents in CI.

mod allow_runs_anything;
mod approvals_off;
mod tool_unpinned;
mod untrusted_trigger;

use crate::rules::prelude::*;

pub(super) const FAMILY: Family = Family {
    title: "Agents' settings",
    rules: &[
        untrusted_trigger::RULE,
        approvals_off::RULE,
        allow_runs_anything::RULE,
        tool_unpinned::RULE,
    ],
};
