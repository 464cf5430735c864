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
    cases: r#"
        warning: waive agent-is-root reason=Installer
        warning: mount "~/.aws" at="/aws"
            waive credential-file-mounted on="~/.kube" reason=Deploys
        warning: user dev
            --- policy { waive agent-is-root file="envc.kdl" reason=Installer }
        passes: user root
            waive agent-is-root reason=Installer
        passes: user dev
            --- policy { waive agent-is-root file="other.envc.kdl" reason=Installer }
    "#,
    check: |_, _| {},
};
