use super::*;

fn project(text: &str, kinds: &str) -> Vec<String> {
    load(&[("compose.yaml", text)]).facts("app", kinds)
}

fn service(body: &str, kinds: &str) -> Vec<String> {
    project(&format!("services:\n  app: {{ {body} }}"), kinds)
}

#[test]
fn volumes_are_told_from_binds() {
    let volumes =
        r#"volumes: [/usr/local/cache, "/usr:/mnt/usr/:z,ro", "data:/data", "$HOME$USERPROFILE/.ssh:/ssh",
        "$PWD/src:/src", "${SOCKET}:/socket", 'C:\Users\me:/me', "${UNSET:-..}:/up", "${WHOLE}",
        { type: bind, source: docs, target: /docs, read_only: true }, { type: tmpfs, target: /t }]"#
            .replace('\n', "");
    assert_eq!(
        service(&volumes, "bind volume unread"),
        [
            "bind $SOCKET /socket rw",
            "bind .. /up rw",
            "bind /usr /mnt/usr ro",
            "bind C:/Users/me /me rw",
            "bind docs /docs ro",
            "bind src /src rw",
            "bind ~/.ssh /ssh rw",
            "unread WHOLE",
            "volume anonymous /usr/local/cache rw",
            "volume own:data /data rw",
            "volume tmpfs /t rw",
        ]
    );
}

#[test]
fn host_paths_are_found_behind_other_names() {
    let text = "
services:
  store: { volumes: ['root:/host', 'cache:/cache', /scratch] }
  app:
    volumes_from: ['store:ro', 'container:other']
    use_api_socket: true
    secrets: [key, token]
volumes:
  root: { driver_opts: { type: none, o: bind, device: / } }
  cache: { external: true }
secrets:
  key: { file: ~/.ssh/id_ed25519 }
  token: { environment: FORGE_TOKEN }";
    assert_eq!(
        project(text, "bind volume passed unread"),
        [
            "bind / /host ro",
            "bind /var/run/docker.sock /var/run/docker.sock rw",
            "bind ~/.ssh/id_ed25519 /run/secrets/key ro",
            "passed token<FORGE_TOKEN",
            "unread container:other",
            "volume own:store:/scratch /scratch ro",
            "volume shared:cache /cache ro",
        ]
    );
}

#[test]
fn spellings_are_normalised() {
    let text = "services:\n  app:\n    ports:\n      - 25:25\n      - '[::1]:80:81/udp'
    cap_add: [cap_sys_admin]\n    security_opt: ['seccomp:unconfined', no-new-privileges]
    privileged: yes\n    pid: host\n    network_mode: service:vpn\n    user: '0:0'\n    novel: 1";
    assert_eq!(
        facts(load(&[("compose.yaml", text)]).environment("app")),
        [
            "joined network vpn",
            "option no-new-privileges=true",
            "port * 25",
            "port ::1 81",
            "privilege Capability(\"SYS_ADMIN\")",
            "privilege HostNamespace(Pid)",
            "privilege Privileged",
            "privilege SeccompUnconfined",
            "user root",
        ]
    );
}

#[test]
fn indentation_may_be_as_loose_as_compose_allows() {
    let text = "services:\n  app:\n    ports: [\n      80,\n    ]\n    command: 'a!,\n    b'\n    x-last: |\n      c";
    let found = project(text, "port command");
    assert_eq!(found, ["command a!,|b", "port * 80"]);
}

#[test]
fn an_unset_variable_is_unread_only_where_it_matters() {
    let body = r#"privileged: $P, network_mode: "${P}", hostname: $H, ports: ["${PORT}:80"]"#;
    assert_eq!(service(body, "unread network port"), ["network default", "port * 80", "unread P"]);
}

#[test]
fn variables_remember_where_they_came_from() {
    let text =
        "services:\n  app:\n    env_file: [app.env, gone.env, { path: local.env, required: false }]
    environment: [BARE, 'A=${X:-${Y:-fake}}', 'B=$$X', 'C=${KEPT}', 'D=${KEPT:+on}', OWN=written]";
    let loaded = load(&[
        ("compose.yaml", text),
        (".env", "export KEPT='fake $value'"),
        ("app.env", "# note\nFILED=\"a\nb\" # note\nOWN=filed"),
    ]);
    assert_eq!(
        loaded.facts("app", "env passed stored unread"),
        [
            "env A=fake",
            "env B=$X",
            "env D=on",
            "env OWN=written",
            "passed A<X",
            "passed A<Y",
            "passed BARE<BARE",
            "passed C<KEPT",
            "passed FILED<FILED",
            "stored C=fake $value",
            "stored FILED=a\nb",
            "unread gone.env",
        ]
    );
    assert_eq!(loaded.definition.files.len(), 1, "a report could quote an env file");
}

#[test]
fn places_survive_anchors_extends_and_includes() {
    let loaded = load(&[
        ("compose.yaml", "include: [lib/all.yaml] # café"),
        (
            "lib/all.yaml",
            "# naïve ☕\nx-a: &a\n  volumes:\n    - \"./a:/a\"  # é\nservices:\n  app:\n    <<: *a\n    extends: { file: sub/base.yaml, service: base }",
        ),
        (
            "lib/sub/base.yaml",
            "services:\n  base:\n    volumes:\n      - type: bind\n        source: b\n        target: /b\n\n    user: me",
        ),
    ]);
    let mounts = loaded.environment("app").mounts.iter();
    assert_eq!(
        mounts.map(|mount| format!("{} {}", mount.source, loaded.place(mount))).collect::<Vec<_>>(),
        [
            "lib/a lib/all.yaml: \"./a:/a\"",
            "lib/sub/b lib/sub/base.yaml: type: bind\n        source: b\n        target: /b",
        ]
    );
    assert_eq!(loaded.definition.files.len(), 3);
}

#[test]
fn only_a_default_name_picks_up_the_override() {
    let base = "services: { app: { volumes: ['/:/host'], cap_add: [BPF], ports: [80] } }";
    let over =
        "services:\n  app:\n    volumes: !reset []\n    cap_add: !override [KILL]\n    ports: [81]";
    let found = |name| {
        load(&[(name, base), ("compose.override.yaml", over)]).facts("app", "bind port privilege")
    };
    assert_eq!(found("compose.yaml"), ["port * 80", "port * 81", "privilege Capability(\"KILL\")"]);
    assert_eq!(found("ci.yaml"), ["bind / /host rw", "port * 80", "privilege Capability(\"BPF\")"]);
}

#[test]
fn what_is_missing_is_unread_even_with_no_service() {
    let text = "include: [gone.yaml, ../outside.yaml, 'https://me:fake@git.example/a.git']";
    assert_eq!(
        load(&[("compose.yaml", text)]).facts("compose", "unread"),
        ["unread ../outside.yaml", "unread gone.yaml", "unread https://git.example/a.git"]
    );
    assert_eq!(service("build: api, image: own-name", "unread image"), ["unread api/Dockerfile"]);
}

#[test]
fn providers_and_hooks_are_commands() {
    let found = service("provider: { type: cloud }", "host-command network");
    assert_eq!(found, ["host-command cloud compose up"]);
    assert_eq!(
        service("post_start: [{ command: [sh, -c, a b], privileged: true }]", "hook privilege"),
        ["hook PostStart sh -c 'a b'", "privilege Privileged"]
    );
}

#[test]
fn a_waiver_covers_the_service_that_it_is_in() {
    let text = "# envc: waive egress-open -- all
x-shared: &shared
  image: base # envc: waive runtime-socket -- block
services:
  first:
    command: 'echo # envc: waive runtime-socket -- text'
    entrypoint: |
      # envc: waive runtime-socket -- text
    user: me
    # envc: waive runtime-socket -- end
  # envc: waive runtime-socket -- above
  second:
    <<: *shared
  third: # envc: waive runtime-socket -- beside
    extends: first
";
    let loaded = load(&[("compose.yaml", text)]);
    let reasons = |name| {
        let waivers = loaded.environment(name).waivers.iter();
        waivers.map(|waiver| waiver.reason.as_str()).collect::<Vec<_>>()
    };
    assert_eq!(reasons("first"), ["end", "all"]);
    assert_eq!(reasons("second"), ["above", "block", "all"]);
    assert_eq!(reasons("third"), ["beside", "end", "all"]);
}

#[test]
fn a_reset_removes_nothing_from_an_anchor_or_an_override() {
    let text = "x-a: &a { privileged: true }\nservices:\n  app:\n    <<: *a
    privileged: !reset null\n    volumes: !override\n      - !reset /:/host";
    let found = project(text, "bind privilege");
    assert_eq!(found, ["bind / /host rw", "privilege Privileged"]);
}

#[test]
fn includes_are_merged_from_the_last_and_before_extends() {
    let loaded = load(&[
        (
            "compose.yaml",
            "include: [a.yaml, b.yaml]\nservices: { base: { user: me }, app: { extends: base } }",
        ),
        (
            "a.yaml",
            "services: { base: { extends: root, privileged: true }, root: { cap_add: [BPF] } }",
        ),
        ("b.yaml", "services: { base: { privileged: false } }"),
    ]);
    let found = loaded.facts("app", "privilege user");
    assert_eq!(found, ["privilege Capability(\"BPF\")", "privilege Privileged", "user me"]);
}

#[test]
fn the_env_files_of_an_include_see_those_before_them() {
    let loaded = load(&[
        ("compose.yaml", "include: [{ path: a.yaml, env_file: [1.env, 2.env] }]"),
        ("a.yaml", "services: { app: { privileged: $SECOND } }"),
        ("1.env", "FIRST=true"),
        ("2.env", "SECOND=${FIRST:-false}"),
    ]);
    assert_eq!(loaded.facts("app", "privilege"), ["privilege Privileged"]);
}

#[test]
fn a_raw_env_file_has_no_quotes_and_no_variables() {
    let compose = "services: { app: { env_file: [{ path: a.env, format: raw }] } }";
    let devcontainer = r#"{ "image": "debian", "runArgs": ["--env-file", "a.env"] }"#;
    for (file, name) in
        [(("compose.yaml", compose), "app"), ((DEVCONTAINER, devcontainer), "devcontainer")]
    {
        let found = load(&[file, ("a.env", "A='a\nB=${b'")]).facts(name, "stored");
        assert_eq!(found, ["stored A='a", "stored B=${b'"]);
    }
}

#[test]
fn the_project_always_has_a_name() {
    let body = "privileged: '${COMPOSE_PROJECT_NAME:+true}', pid: '${COMPOSE_PROJECT_NAME:-}'";
    let found = service(body, "privilege unread");
    assert_eq!(found, ["privilege Privileged", "unread COMPOSE_PROJECT_NAME"]);
}

#[test]
fn hooks_have_variables_and_images() {
    let body = "pre_start: [{ image: other, environment: [A] }], \
        post_start: [{ command: a, environment: { B: $TOKEN } }]";
    assert_eq!(service(body, "image passed"), ["image other", "passed A<A", "passed B<TOKEN"]);
}

#[test]
fn images_are_pulled_for_mounts_and_ahead_of_builds() {
    let body = "build: api, image: first, pull_policy: always, \
        volumes: [{ type: image, source: second, target: /s }]";
    assert_eq!(service(body, "image"), ["image first", "image second"]);
}

#[test]
fn what_is_synced_from_outside_the_repository_is_unread() {
    let body = "develop: { watch: [{ action: sync, path: src, target: /src }, \
        { action: sync, path: ~/.aws, target: /aws }, { action: rebuild, path: ../lib }] }";
    assert_eq!(service(body, "unread"), ["unread ~/.aws"]);
}

#[test]
fn a_config_does_not_hide_a_volume() {
    let text =
        "services: { app: { volumes: ['/:/host'], configs: [{ source: a, target: /host }] } }
configs: { a: { file: a.txt } }";
    assert_eq!(project(text, "bind"), ["bind / /host rw"]);
}

#[test]
fn a_bind_with_an_empty_source_is_the_project() {
    let body = "volumes: [{ type: bind, source: '${UNSET:-}', target: /w }]";
    assert_eq!(service(body, "bind volume"), ["bind . /w rw"]);
}

#[test]
fn driver_options_that_may_reach_the_host_are_not_a_plain_volume() {
    for (volume, expected) in [
        ("driver_opts: { type: none, o: bind, device: //etc }", "bind /etc /d rw"),
        ("driver_opts: { type: cifs, device: //server/share }", "volume own:data /d rw"),
        ("driver_opts: { type: overlay, o: 'lowerdir=/a:/b', device: overlay }", "unread mount"),
        ("driver: plugin, driver_opts: { mountpoint: /etc }", "unread mount"),
    ] {
        let text = format!(
            "services: {{ app: {{ volumes: ['data:/d'] }} }}\nvolumes: {{ data: {{ {volume} }} }}"
        );
        assert_eq!(project(&text, "bind volume unread"), [expected]);
    }
}

#[test]
fn a_folder_is_not_an_env_file() {
    let loaded = load(&[("compose.yaml", "services: { app: {} }"), (".env/pyvenv.cfg", "")]);
    assert_eq!(loaded.facts("app", "unread"), [""; 0]);
}

#[test]
fn the_files_that_the_env_file_chooses_are_merged() {
    let mut tree = [
        (DEVCONTAINER, r#"{ "dockerComposeFile": [], "service": "a" }"#),
        ("compose.yaml", "services: { a: { image: a } }"),
        ("more.yaml", "services: { a: { privileged: true } }"),
        (".env", "COMPOSE_FILE=compose.yaml:more.yaml"),
    ];
    for _ in 0..2 {
        assert_eq!(load(&tree).facts("a", "privilege"), ["privilege Privileged"]);
        tree.swap(0, 1);
    }
}
