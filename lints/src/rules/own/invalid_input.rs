use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "invalid-input",
    severity: Error,
    properties: &[Property::Unwaivable, Property::GrantsNothing],
    summary: "A file cannot be read, or breaks the language",
    why: "envc does not guess at what a definition means, so nothing else in it is checked.",
    fix: "Mend each mistake; all of them are listed at once.",
    container_fix: ContainerFix::Same,
    details: "Reported for a file that does not parse, has an unknown node or a wrong value, or is \
        past a limit. The exit code is 2.",
    fires: &[
        (Error, r#"mount "~/data" at="/data" writeable=#true"#),
        (Error, "waive agent-is-root"),
    ],
    passes: &[r#"mount "~/data" at="/data" writable=#true"#],
    check: |_, _| {},
};
