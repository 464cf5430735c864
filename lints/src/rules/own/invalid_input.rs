use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "invalid-input",
    severity: Error,
    properties: &[Property::Unwaivable, Property::GrantsNothing],
    summary: "A file cannot be read, or is not valid",
    why: "envc does not guess at what a definition means, so nothing else in it is checked.",
    fix: "Fix each mistake. All of them are listed at once.",
    container_fix: ContainerFix::Same,
    details: "Reported for a file that does not parse, has an unknown node or a wrong value, or \
        exceeds a limit on its size or depth. The exit code is 2.",
    cases: r#"
        error: mount "~/data" at="/data" writeable=#true
        error: waive agent-is-root
        passes: mount "~/data" at="/data" writable=#true
    "#,
    check: |_, _| {},
};
