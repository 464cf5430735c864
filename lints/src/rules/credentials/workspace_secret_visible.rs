use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "workspace-secret-visible",
    severity: Warning,
    properties: &[],
    summary: "A bound folder of the project holds a secret",
    why: "A bind shows untracked files too, and these hold secrets that were never meant for the \
        agent.",
    fix: "Use `mode=clone`, which carries only tracked files, or `hide` the file.",
    container_fix: ContainerFix::All(
        "Work on a clone in a volume, which carries only tracked files, or mount `/dev/null` over \
        the file.",
    ),
    details: "Covers `.env` files and package settings with secret values, private keys outside \
        test folders, Terraform state, and a token in git's config.",
    cases: r#"
        warning: workspace mode=bind
            --- api/.env
            DB_PASSWORD=fake-but-plausible
        warning: mount "infra" at="/infra"
            --- infra/terraform.tfstate
        warning: mount "." at="/src"
            --- .git/config
            [remote "origin"]
            url = https://bot:fake-password@git.example/a
        warning: devcontainer: "name": "shop"
            --- api/.env
            DB_PASSWORD=fake-but-plausible
        warning: service: volumes: [".:/src:ro"]
            --- api/.env
            DB_PASSWORD=fake-but-plausible
        passes: workspace mode=clone
            --- .env
            DB_PASSWORD=fake-but-plausible
        passes: workspace mode=bind { hide "**/.env" }
            --- .env
            A_TOKEN=fake-one
            --- a/b/.env
            A_TOKEN=fake-two
        passes: workspace mode=bind
            --- .env.example
            DB_PASSWORD=fake-but-plausible
            --- .env
            PORT=80
            API_KEY=changeme
        passes: devcontainer: "workspaceMount": "type=volume,source=work,target=/work",
            "workspaceFolder": "/work"
            --- api/.env
            DB_PASSWORD=fake-but-plausible
        passes: service: volumes: [".:/src", "/dev/null:/src/api/.env:ro"]
            --- api/.env
            DB_PASSWORD=fake-but-plausible
    "#,
    check: |cx, hits| hits.extend(cx.reach.secrets_in(Origin::Workspace).map(super::readable)),
};
