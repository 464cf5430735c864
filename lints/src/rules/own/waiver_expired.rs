use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "waiver-expired",
    severity: Error,
    properties: &[Property::Unwaivable, Property::GrantsNothing],
    summary: "A waiver has expired",
    why: "The finding was accepted only for a time, and is reported again beside this one.",
    fix: "Fix the finding and remove the waiver, or review it again and set a new `until`.",
    container_fix: ContainerFix::Same,
    details: "A waiver is valid until the end of its `until` day, in UTC. Neither this finding nor \
        the one that the waiver covered stops a build, so an old commit still builds.",
    cases: r#"
        error: user root
            waive agent-is-root reason=Installer until="2020-01-31"
        passes: user root
            waive agent-is-root reason=Installer until="2099-01-31"
    "#,
    check: |_, _| {},
};
