//! Combinations.

pub(super) mod analysis_incomplete;
mod ci_execution_path;
mod read_only_intent_bypassed;
mod secret_exfiltration_path;

use crate::rules::prelude::*;

pub(super) const FAMILY: Family = Family {
    title: "Combinations",
    rules: &[
        secret_exfiltration_path::RULE,
        ci_execution_path::RULE,
        read_only_intent_bypassed::RULE,
        analysis_incomplete::RULE,
    ],
};
