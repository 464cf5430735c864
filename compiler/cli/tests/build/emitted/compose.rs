//! Under a real Docker Engine, with Compose and the devcontainer CLI.

use super::*;
use crate::docker::{OUTSIDE, docker};

const TRUSTING_GATEWAY: &str = r#"services: { gateway: { volumes: ["../roots.pem:/roots.pem:ro"], environment: [SSL_CERT_FILE=/roots.pem] } }"#;

/// A repository whose agent may reach one of two servers.
struct Scene {
    project: Project,
    allowed: Site,
    other: Site,
}

impl Scene {
    fn new(body: &str) -> Self {
        let authority = Authority::generate();
        let start = || docker().in_its_network(|| Site::https_at(OUTSIDE, &authority, &[OUTSIDE]));
        let (allowed, other) = (start(), start());
        let mut project = repository(&format!(
            "network {{ allow \"{OUTSIDE}\" port={} }}\nwaive egress-host-or-lan reason=\"The test's server\"\n{body}",
            allowed.port
        ));
        project.write("roots.pem", &authority.pem);
        project.set("DOCKER_HOST", docker().host.clone());
        // The last is one of the host's addresses on the agent's network, if it has any.
        let script = format!(
            r#"get() {{ curl -sS -m 5 -o /dev/null -w '%{{http_code}} ' "$@" 2>/dev/null; }}
            get -H 'x-key: forged' https://{OUTSIDE}:{0}/first; get -k https://{OUTSIDE}:{1}/
            get -k --noproxy '*' https://{OUTSIDE}:{0}/; get -k --noproxy '*' https://{OUTSIDE}:{1}/
            getent hosts outside.example; git log --format=%s"#,
            allowed.port, other.port
        );
        project.set("REACH", script);
        Self { project, allowed, other }
    }

    fn assert_only_the_allowed_was_reached(&self, output: &str) {
        assert!(output.contains("200 000 000 000 "), "{output}");
        assert_eq!((self.allowed.connections(), self.other.connections()), (1, 0));
    }

    fn assert_is_reviewed(&self, name: &str, file: &str) {
        assert_emitted(name, &self.project.read(file), &[self.allowed.port]);
        self.project.envc(&format!("check --deny warnings {file}")).succeeds();
    }
}

#[test]
#[ignore = "needs root, Docker, docker-compose and the Debian archive"]
fn compose_runs_a_task_behind_the_gateway_and_hands_its_branch_back() {
    let scene = Scene::new(&format!(
        r#"credential key {{ from env=API_KEY; inject "{OUTSIDE}" header=x-key as=KEY; scope read; ttl "1h" }}
        workspace at="/my $work" {{ hide secret; protect ci }}
        mount "src" at="/read: only"
        setup "echo \"it's $HOME\" > /tmp/set-up"
        resources cpus=1.5 memory="256MiB" processes=64 shm="1MiB""#
    ));
    let project = &scene.project;
    let emitted = emit(
        project,
        r#"--for compose --out out --task project-agent -- sh -c 'printf %s "$0" > odd' "$ODD""#,
    )
    .succeeds();
    assert!(emitted.stderr.contains("Compose cannot record commands"), "{}", emitted.stderr);
    scene.assert_is_reviewed("emit-compose", "out/compose.yaml");
    project.write("out/compose.override.yaml", TRUSTING_GATEWAY);
    let compose = |arguments: &str| {
        project.shell(&format!("cd out; docker-compose --progress quiet {arguments}"))
    };
    compose("up --detach; docker wait project-agent-agent-1").succeeds();

    let inside = r#"run --rm -T agent sh -c "$REACH"'; ls; echo $KEY; cat /tmp/set-up; id -un
        cat "/read: only/a"; touch "/read: only/new" 2>&1 | grep -o "Read-only file system"
        (cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes pids.max pids/pids.max cpu.max cpu/cpu.cfs_quota_us) 2>/dev/null | cut -d" " -f1
        df -k --output=size /dev/shm | tail -n 1 | tr -d " "
        echo two > src/b; git add -A src; git commit -qm second; mkdir target; touch target/built'"#;
    let output = compose(inside).succeeds().stdout;
    scene.assert_only_the_allowed_was_reached(&output);
    let rest = "The files that this task may see\nci\nenvc.kdl\nkey.asc\nodd\nsrc\nenvc-placeholder-key\nit's /home/agent\nagent\none\nRead-only file system\n268435456\n64\n150000\n1024\n";
    assert!(output.ends_with(rest), "{output}");
    assert_eq!(scene.allowed.requests()[0].header("x-key").unwrap(), SECRET);
    let log = compose("logs gateway").succeeds().stdout;
    assert!(
        log.contains(&format!(r#"{}","verdict":"denied""#, scene.other.port))
            && !log.contains(SECRET),
        "{log}"
    );

    let hand_off = "run --rm --no-deps -T workspace handoff > work.bundle";
    compose(&format!("{hand_off}; git fetch $PWD/work.bundle 'refs/heads/*:refs/heads/*'"))
        .succeeds();
    let back = project
        .shell("git diff --name-only main agent/project-agent; git show agent/project-agent:odd");
    assert_eq!(back.succeeds().stdout, format!("odd\nsrc/b\n{ODD}"));

    compose("run --rm -T agent sh -c 'echo x > ci/job; mkdir out; echo x > out/docker-compose.override.yml'")
        .succeeds();
    compose(hand_off).fails(
        125,
        &["`ci/job`, which is protected", "`out/docker-compose.override.yml`, which is protected"],
    );
    compose("run --rm -T agent git stash -qu").succeeds();
    assert_eq!(compose(hand_off).code, 125, "a stash is work that is left behind");
    compose(&format!("-p other {hand_off}")).fails(125, &["never been started"]);
    compose("down --volumes").succeeds();

    // All of this holds for a devcontainer too, since only the command differs.
    let settings = "grep -vE '^ *#|^    command:' out/compose.yaml";
    let of_compose = project.output(settings);
    emit(project, "--for devcontainer --out out --task project-agent").succeeds();
    assert_eq!(project.output(settings), of_compose);
    tried("compose devcontainer", "process network credential workspace mount setup");
    tried("compose devcontainer", "connections memory processes shm");
}

#[test]
#[ignore = "needs root, Docker, docker-compose, the devcontainer CLI and the Debian archive"]
fn devcontainer_up_starts_an_agent_behind_the_gateway() {
    let scene = Scene::new(
        r#"credential token { from command="cat key"; expose file="~/a b/token"; expose env=TOKEN; scope read }
        user root; waive agent-is-root reason=Test
        waive secret-env-passthrough reason="The tool reads it\nitself"
        waive secret-exfiltration-path reason="The server is ours""#,
    );
    let project = &scene.project;
    emit(project, "--for devcontainer --out .devcontainer --task editor").succeeds();
    assert_emitted(
        "emit-devcontainer-compose",
        &project.read(".devcontainer/compose.yaml"),
        &[scene.allowed.port],
    );
    scene.assert_is_reviewed("emit-devcontainer", ".devcontainer/devcontainer.json");
    project.write(".devcontainer/roots.yaml", TRUSTING_GATEWAY);
    let files = r#"["compose.yaml", "roots.yaml"]"#;
    project.edit(".devcontainer/devcontainer.json", r#""compose.yaml""#, files);
    let script = r#"export ENVC_TOKEN_1="$ODD"; devcontainer up --workspace-folder . >&2
        devcontainer exec --workspace-folder . sh -c "$REACH; pwd; id -u; cat ~/a*/token"
        docker-compose -f .devcontainer/compose.yaml down --volumes --timeout 1"#;
    let output = project.output(script);
    scene.assert_only_the_allowed_was_reached(&output);
    assert!(output.ends_with(&format!("start\nfirst\n/workspace\n0\n{ODD}")), "{output}");
    // The devcontainer CLI has started it with Compose.
    starts_under("compose");
    tried("compose devcontainer", "root");
}
