//! Combinations.

pub(super) mod analysis_incomplete;
mod ci_execution_path;
mod neighbour_pivot;
mod read_only_intent_bypassed;
mod runtime_socket_proxy;
mod secret_exfiltration_path;

use crate::rules::prelude::*;

pub(super) const FAMILY: Family = Family {
    title: "Combinations",
    rules: &[
        secret_exfiltration_path::RULE,
        runtime_socket_proxy::RULE,
        neighbour_pivot::RULE,
        ci_execution_path::RULE,
        read_only_intent_bypassed::RULE,
        analysis_incomplete::RULE,
    ],
};

/// A hit on a service that an agent can have act for it.
fn through(cx: &Context, pivot: &crate::pivots::Pivot, message: String) -> Hit {
    let name = &cx.environment.name;
    let hit = Hit::new(name.span, message).on(&name.value).about(Topic::Pivot);
    let hit = hit.see(pivot.cause, "this line gives the service that right");
    Hit { steps: pivot.steps.clone(), ..hit }
}
