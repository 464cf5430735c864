use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "waiver-unused",
    severity: Warning,
    properties: &[Property::Unwaivable, Property::GrantsNothing],
    summary: "A waiver matches no finding",
    why: "A waiver that is left behind silently accepts the danger when it comes back.",
    fix: "Remove it, or correct its rule or its `on`.",
    container_fix: ContainerFix::Same,
    details: "Reported for a waiver in a definition that matches nothing in any of its \
        environments, and for one in a policy whose `file` names the definition.",
    fires: &[
        (Warning, "waive agent-is-root reason=Installer"),
        (
            Warning,
            r#"mount "~/.aws" at="/aws"
waive credential-file-mounted on="~/.kube" reason=Deploys"#,
        ),
        (
            Warning,
            r#"user dev
--- envc.policy.kdl
envc 1
policy { waive agent-is-root file="envc.kdl" reason=Installer }"#,
        ),
    ],
    passes: &[
        "user root
waive agent-is-root reason=Installer",
        r#"user dev
--- envc.policy.kdl
envc 1
policy { waive agent-is-root file="other.envc.kdl" reason=Installer }"#,
    ],
    check: |_, _| {},
};
