use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "waiver-expired",
    severity: Error,
    properties: &[Property::Unwaivable, Property::GrantsNothing],
    summary: "A waiver's last day has passed",
    why: "The finding was accepted only for a time, and is reported again beside this one.",
    fix: "Mend the finding and remove the waiver, or review it again and set a new `until`.",
    container_fix: ContainerFix::Same,
    details: "A waiver holds through its `until` day, in UTC. Neither this finding nor the one \
        that returns stops a build, so an old commit still builds.",
    fires: &[(
        Error,
        r#"user root
waive agent-is-root reason=Installer until="2020-01-31""#,
    )],
    passes: &[r#"user root
waive agent-is-root reason=Installer until="2099-01-31""#],
    check: |_, _| {},
};
