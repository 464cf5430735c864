use super::*;
use crate::model::Role;

fn with(settings: &str, kinds: &str) -> Vec<String> {
    load(&[(DEVCONTAINER, &format!(r#"{{ "image": "debian", {settings} }}"#))])
        .facts("devcontainer", kinds)
}

#[test]
fn the_whole_repository_is_bound_unless_the_file_says_otherwise() {
    let text = r#"{ "image": "debian", "mounts": ["type=bind,src=${localWorkspaceFolder}/a,dst=${containerWorkspaceFolder}/b,ro"] }"#;
    assert_eq!(
        facts(load(&[("api/.devcontainer/x/devcontainer.json", text)]).environment("devcontainer")),
        [
            "bind api/a /workspaces/repo/api/b ro",
            "image debian",
            "network default",
            "workspace . /workspaces/repo"
        ]
    );
    let mount = |mount| with(&format!(r#""workspaceMount": "{mount}""#), "workspace bind volume");
    assert_eq!(mount(""), [""; 0]);
    assert_eq!(mount("source=code,target=/w"), ["volume shared:code /w rw"]);
    let found = mount("type=bind,source=${localWorkspaceFolder}/src,target=/w");
    assert_eq!(found, ["workspace src /w"]);
    assert_eq!(mount("type=bind,source=${localWorkspaceFolder}/..,target=/w"), ["bind .. /w rw"]);
}

#[test]
fn comments_are_not_settings() {
    let settings = "// \"mounts\": [\"type=bind,source=/var/run/docker.sock,target=/s\"],
        \"containerEnv\": { \"A\": \"https://a.example\", }, /* envc: waive egress-open -- why */";
    let found = with(settings, "bind env waiver");
    assert_eq!(found, ["env A=https://a.example", "waiver egress-open why"]);
}

#[test]
fn variables_stay_symbolic() {
    let settings = r#""mounts": ["source=${env:HOME}${localEnv:USERPROFILE}/.aws,target=/a,type=bind",
        "source=${localEnv:SSH_AUTH_SOCK},target=/s,type=bind", "source=h-${devcontainerId},target=/h"],
        "containerEnv": { "A": "${localEnv:TOKEN}", "B": "${localEnv:TZ:UTC}" },
        "remoteEnv": { "A": null, "B": "" }"#;
    assert_eq!(
        with(settings, "bind volume env passed"),
        [
            "bind $SSH_AUTH_SOCK /s rw",
            "bind ~/.aws /a rw",
            "env B=",
            "env B=UTC",
            "passed A<TOKEN",
            "passed B<TZ",
            "volume own:h-${devcontainerId} /h rw",
        ]
    );
}

#[test]
fn an_object_cannot_be_read_only() {
    let mount = r#"{ "type": "bind", "source": "/etc", "target": "/e", "readonly": true }"#;
    let loaded =
        load(&[(DEVCONTAINER, &format!(r#"{{ "image": "debian", "mounts": [{mount}] }}"#))]);
    assert_eq!(loaded.facts("devcontainer", "bind"), ["bind /etc /e rw"]);
    assert_eq!(loaded.sources.text(loaded.container("devcontainer").dropped_read_only[0]), mount);
}

#[test]
fn run_arguments_are_read_in_every_form() {
    let settings = r#""runArgs": ["-itv", "/a:/a", "-v/b:/b:ro", "--volume=/c:/c", "--name", "--privileged",
        "--privileged=false", "--net", "host", "-eTOKEN", "-e=A=${localEnv:B}", "--novel=fake", "--other", "x",
        "-u", "root", "-p", "127.0.0.1:1:2", "--add-host=h:host-gateway", "${localEnv:MORE}"], "appPort": [3, "4:5"]"#;
    assert_eq!(
        with(settings, "bind privilege network passed unread user port host"),
        [
            "bind /a /a rw",
            "bind /b /b ro",
            "bind /c /c rw",
            "host h host-gateway",
            "passed A<B",
            "passed TOKEN<TOKEN",
            "port * 5",
            "port 127.0.0.1 2",
            "port 127.0.0.1 3",
            "privilege HostNamespace(Network)",
            "unread --novel",
            "unread --other",
            "unread MORE",
            "user root",
        ]
    );
}

#[test]
fn commands_come_in_three_forms() {
    let settings = r#""initializeCommand": { "a": "sh ${localWorkspaceFolder}/a.sh", "b": ["echo", "a b"] },
        "postStartCommand": "make", "containerUser": "root", "remoteUser": "dev""#;
    assert_eq!(
        with(settings, "host-command hook user"),
        ["hook PostStart make", "host-command echo 'a b'", "host-command sh ./a.sh", "user dev"]
    );
}

#[test]
fn features_add_what_they_are_known_to() {
    let text = r#"{ "image": "images.example/base", "privileged": false, "features": { "./own": {},
        "ghcr.io/devcontainers/features/docker-in-docker:2": {}, "features.example/x/node:1": {} } }"#;
    let lock = r#"{ "features": { "features.example/x/node:1": { "integrity": "sha256:0" } } }"#;
    let loaded = load(&[
        (DEVCONTAINER, text),
        (".devcontainer/devcontainer-lock.json", lock),
        (
            ".devcontainer/own/devcontainer-feature.json",
            r#"{ "capAdd": ["BPF"], "dependsOn": { "./own": {} } }"#,
        ),
    ]);
    assert_eq!(
        loaded.facts("devcontainer", "feature privilege unread"),
        [
            "feature ./own true",
            "feature features.example/x/node:1 true",
            "feature ghcr.io/devcontainers/features/docker-in-docker:2 false",
            "privilege Capability(\"BPF\")",
            "privilege Privileged",
            "unread features.example/x/node:1",
            "unread images.example/base",
        ]
    );
}

#[test]
fn a_dockerfile_is_built_with_the_arguments_and_the_context() {
    let text =
        r#"{ "build": { "dockerfile": "Dockerfile", "context": "..", "args": { "WHO": "dev" } } }"#;
    let dockerfile = "FROM debian\nARG WHO=root\nCOPY a /\nUSER $WHO\nENTRYPOINT overridden";
    let loaded = load(&[(DEVCONTAINER, text), (".devcontainer/Dockerfile", dockerfile)]);
    assert_eq!(loaded.facts("devcontainer", "copy user hook unread"), ["copy a /", "user dev"]);
}

#[test]
fn compose_services_are_the_agent_and_its_neighbours() {
    let text = r#"{ "dockerComposeFile": ["../a.yaml", "b.yaml"], "service": "app", "runArgs": ["--privileged"],
        "mounts": ["type=bind,source=/etc,target=/e,readonly"] }"#;
    let mut tree = [
        (DEVCONTAINER, text),
        ("a.yaml", "services: { db: { image: db }, app: { image: debian } }"),
        (".devcontainer/b.yaml", "services: { app: { volumes: ['./src:/src'] } }"),
    ];
    let loaded = load(&tree);
    let found = loaded.facts("app", "bind workspace privilege");
    assert_eq!(found, ["bind /etc /e rw", "bind src /src rw"]);
    let found = ["app", "db"].map(|name| loaded.container(name).role);
    assert_eq!(found, [Role::Agent, Role::Neighbour]);
    let found = load(&tree[..1]).facts("app", "unread");
    assert_eq!(found, ["unread .devcontainer/b.yaml", "unread a.yaml"]);
    let renamed = text.replace("app", "typo");
    tree[0].1 = &renamed;
    assert_refused(&tree, "no such service");
}

#[test]
fn a_string_makes_a_container_privileged() {
    let found = with(r#""privileged": "${localEnv:UNSET:false}""#, "privilege");
    assert_eq!(found, ["privilege Privileged"]);
    assert_eq!(with(r#""privileged": false"#, "privilege"), [""; 0]);
}

#[test]
fn a_comma_in_an_object_starts_another_field() {
    let settings = r#""mounts": [{ "type": "bind", "source": "/etc", "target": "/e,readonly" },
        { "type": "volume", "source": "a", "target": "/host,type=bind,source=/" }]"#;
    assert_eq!(with(settings, "bind volume"), ["bind / /host rw", "bind /etc /e ro"]);
}

/// The facts of a service under `settings`, with a local Feature whose manifest is `feature`.
fn under_compose(settings: &str, feature: &str, kinds: &str) -> Vec<String> {
    let text = format!(
        r#"{{ "dockerComposeFile": "a.yaml", "service": "app", "features": {{ "./own": {{}} }}, {settings} }}"#
    );
    load(&[
        (DEVCONTAINER, &text),
        (".devcontainer/a.yaml", "services: { app: { image: debian, entrypoint: start } }"),
        (".devcontainer/own/devcontainer-feature.json", feature),
    ])
    .facts("app", kinds)
}

#[test]
fn an_image_comes_before_compose_files() {
    let settings =
        r#""dockerComposeFile": "a.yaml", "service": "app", "runArgs": ["--privileged"]"#;
    let found = with(settings, "privilege unread");
    assert_eq!(found, ["privilege Privileged", "unread dockerComposeFile"]);
}

#[test]
fn with_compose_a_mount_is_only_its_source_and_its_target() {
    let mounts = r#""mounts": ["type=tmpfs,source=/,target=/a", "source=/etc,MountSource=b,target=/b",
        { "type": "image", "source": "/var", "target": "/c" }, "type=volume,src=d,dst=/d"]"#;
    let feature = r#"{ "mounts": ["type=bind,source=/usr,target=/e,readonly"] }"#;
    assert_eq!(
        under_compose(mounts, feature, "bind volume unread"),
        [
            "bind / /a rw",
            "bind /etc /b rw",
            "bind /usr /e rw",
            "bind /var /c rw",
            "volume shared:d /d rw"
        ]
    );
}

#[test]
fn with_compose_a_value_that_is_yaml_is_not_called_clean() {
    for (settings, unread) in [
        (r#""containerUser": "dev\n    privileged: true""#, "setting"),
        (r#""capAdd": ["'SYS_ADMIN'"]"#, "setting"),
        (r#""securityOpt": ["seccomp=${X:-unconfined}"]"#, "setting"),
        (r#""containerEnv": { "A'\n    pid: 'host": "" }"#, "variable"),
        (r#""mounts": ["type=volume,target=/:/host"]"#, "mount"),
        (r#""mounts": [{ "source": "a", "target": "/a\n    init" }]"#, "mount"),
    ] {
        assert_eq!(under_compose(settings, "{}", "unread"), [format!("unread {unread}")]);
    }
    let feature = r#"{ "entrypoint": "a\"]" }"#;
    assert_eq!(under_compose("", feature, "unread"), ["unread entrypoint"]);
    let plain = r#""containerUser": "1:1", "securityOpt": ["seccomp=${localWorkspaceFolder}/a"]"#;
    assert_eq!(under_compose(plain, "{}", "unread"), [""; 0]);
}

#[test]
fn only_an_entrypoint_that_runs_counts() {
    assert_eq!(with(r#""entrypoint": "a", "runArgs": ["--entrypoint=b"]"#, "hook"), [""; 0]);
    let hooks = |settings| under_compose(settings, r#"{ "entrypoint": "own" }"#, "hook");
    assert_eq!(hooks(""), ["hook Entrypoint own", "hook Entrypoint start"]);
    assert_eq!(hooks(r#""overrideCommand": true"#), ["hook Entrypoint own"]);
}

#[test]
fn a_variable_reaches_the_guest_through_any_setting() {
    let settings = r#""customizations": { "vscode": { "settings": { "a": ["${localEnv:A}"] } } },
        "runArgs": ["--hostname=${localEnv:B}"], "mounts": ["target=/a,${localEnv:C}"]"#;
    assert_eq!(with(settings, "passed unread"), ["passed A<A", "passed B<B", "unread C"]);
}

#[test]
fn flags_that_depend_on_the_host_are_unread() {
    let settings = r#""runArgs": ["--link", "db", "-l", "a=b", "-l", "devcontainer.metadata=[]"]"#;
    assert_eq!(with(settings, "unread"), ["unread --link", "unread label"]);
}

#[test]
fn a_build_names_what_it_draws_on() {
    let text = r#"{ "build": { "dockerfile": "Dockerfile", "context": "${localEnv:HOME}",
        "cacheFrom": "images.example/cache" } }"#;
    let loaded = load(&[(DEVCONTAINER, text), (".devcontainer/Dockerfile", "FROM debian")]);
    let found = loaded.facts("devcontainer", "image unread");
    assert_eq!(found, ["image debian", "image images.example/cache", "unread ~"]);
}
