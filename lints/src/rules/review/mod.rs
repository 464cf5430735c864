//! Review and audit.

mod audit_missing;
mod push_bypasses_review;

use crate::rules::prelude::*;

pub(super) const FAMILY: Family =
    Family { title: "Review and audit", rules: &[push_bypasses_review::RULE, audit_missing::RULE] };
