use super::*;
use crate::formats::starts_an_agent;

#[test]
fn flags_are_gathered_from_arrays_branches_and_loops() {
    let script = r#"#!/bin/bash
start() {
  local flags=(--rm -v "$ROOT:/src") # it's the checkout
  if [ -n "$KEYS" ]; then flags+=(-v "${HOME}/.ssh":/keys:ro); fi
  for name in GH_TOKEN TZ; do flags+=(-e "$name"); done
  cat <<END
docker run --privileged claude
END
  id=$("$ENGINE" run -d "${flags[@]}" ${PAT:+-e PAT} $MORE_FLAGS "$@" \
    --network "${NET:-host}" tools:1 claude 2>/dev/null)
}
ROOT="$(cd "$(dirname "$0")/.." && pwd)"
docker run --privileged postgres
"#;
    let loaded = load(&[("bin/start", script)]);
    assert_eq!(loaded.definition.environments.len(), 1);
    assert_eq!(
        facts(loaded.environment("container")),
        [
            "bind . /src rw",
            "bind ~/.ssh /keys ro",
            "command claude",
            "image tools:1",
            "passed GH_TOKEN<GH_TOKEN",
            "passed PAT<PAT",
            "passed TZ<TZ",
            "privilege HostNamespace(Network)",
            "unread MORE_FLAGS",
        ]
    );
    let mount = &loaded.environment("container").mounts[1];
    assert_eq!(loaded.place(mount), r#"bin/start: "${HOME}/.ssh":/keys:ro"#);
}

#[test]
fn make_and_just_have_their_own_variables() {
    let make = "RUN = podman run $(FLAGS)\nFLAGS := -v $(CURDIR):/src\nFLAGS += -e KEY=$$KEY\n\
        image:\n\tpodman build -t box .\nagent: image\n\t@$(RUN) \\\n\t  box codex\n";
    let just = "src := justfile_directory()\nimage:\n  podman build -t box .\nagent:\n  \
        podman create -v \"{{ src }}:/src\" -e KEY=$KEY box codex\n";
    for (path, text) in [("Makefile", make), ("justfile", just)] {
        let text = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
        let loaded = load(&[(path, &text), ("Dockerfile", "FROM base\nUSER dev")]);
        assert_eq!(
            loaded.facts("container", "bind passed image user"),
            ["bind . /src rw", "image base", "passed KEY<KEY", "user dev"],
            "{path}"
        );
        assert!(starts_an_agent(Path::new(path), &text), "{path}");
    }
    assert_refused(&[("a.sh", "echo docker run claude")], "finds no `docker run`");
}

const POD: &str = "apiVersion: batch/v1\nkind: Job\nmetadata: { name: task }\nspec:\n  template:
    metadata: { labels: { app: agent } }
    spec:
      securityContext: { runAsUser: 1000 }
      volumes: [{ name: node, hostPath: { path: /var/run } }]
      containers:
      - { name: dind, image: docker, securityContext: { privileged: true, runAsUser: 0 } }
      - name: main
        image: claude-code
        env: [{ name: GH_TOKEN, valueFrom: { secretKeyRef: { name: a, key: b } } }]
        volumeMounts: [{ name: node, mountPath: /s, subPath: docker.sock, readOnly: true }]
";

#[test]
fn a_pod_is_lowered_with_its_neighbours() {
    let loaded = load(&[("job.yaml", POD)]);
    assert_eq!(
        loaded.facts("task/main", "bind passed user network"),
        [
            "bind /var/run/docker.sock /s ro",
            "network default",
            "passed GH_TOKEN<GH_TOKEN",
            "user 1000"
        ]
    );
    assert_eq!(
        loaded.facts("task/dind", "privilege user joined"),
        ["joined network task/main", "privilege Privileged", "user root"]
    );
}

#[test]
fn only_a_policy_that_selects_the_pod_and_limits_egress_closes_its_network() {
    for (spec, is_open) in [
        ("{ podSelector: {}, policyTypes: [Egress] }", false),
        (
            "{ podSelector: { matchLabels: { app: agent } }, egress: [{ ports: [{ port: 53 }] }] }",
            false,
        ),
        ("{ podSelector: { matchLabels: { app: shop } }, policyTypes: [Egress] }", true),
        ("{ podSelector: {}, egress: [] }", true),
        ("{ podSelector: {}, egress: [{ ports: [{ port: 443 }] }] }", true),
        ("{ podSelector: {}, egress: [{ to: [{ ipBlock: { cidr: 0.0.0.0/0 } }] }] }", true),
    ] {
        let policy =
            format!("apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nspec: {spec}\n");
        let both = format!("{policy}---\n{POD}");
        for loaded in [load(&[("a.yaml", POD), ("b.yaml", &policy)]), load(&[("a.yaml", &both)])] {
            assert_eq!(!loaded.facts("task/main", "network").is_empty(), is_open, "{spec}");
        }
    }
}

#[test]
fn a_sandbox_of_dockers_has_its_folders_and_host_commands() {
    let text = "schemaVersion: '1'\nagent: claude\nargs: { keys: { default: ~/.aws } }
workspace: { path: .., clone: true }
additionalWorkspaces: [{ path: '${{ env.args.keys }}', readOnly: true }]
secrets: { github: { command: gh auth token } }\nports: [{ sandbox: 3000 }]";
    assert_eq!(
        load(&[("env/sbxenv.yaml", text)]).facts("sandbox", "bind host-command port network"),
        [
            "bind . /run/sandbox/source ro",
            "bind ~/.aws /~/.aws ro",
            "host-command gh auth token",
            "port 127.0.0.1 3000",
        ]
    );
}

#[test]
fn only_files_that_give_an_agent_a_container_are_discovered() {
    for (path, text, expected) in [
        ("Dockerfile", "FROM node\nRUN npm i -g @openai/codex", true),
        ("Dockerfile", "FROM node\n# npm i -g @openai/codex\nCMD serve --model claude", false),
        ("compose.yaml", "services:\n  a:\n    command: [\"claude\", \"-p\"]", true),
        ("compose.yaml", "services:\n  a:\n    image: shop/claude-proxy", false),
        ("ci.yml", "jobs:\n  a:\n    run: npm i -g @openai/codex", false),
        ("job.yaml", POD, true),
        ("setup.sh", "npm i -g @openai/codex\ndocker run postgres", false),
        ("box", "#!/bin/sh\ndocker run -d box\ndocker exec -it box claude", true),
    ] {
        assert_eq!(starts_an_agent(Path::new(path), text), expected, "{text}");
    }
}

#[test]
fn damaged_launchers_do_not_panic() {
    let text = "é=(\"$(a \\é `b` <<E\né\nE\n)\" ${c:-'é'}) {{ d(é) }} $$(é); docker run -é $é x\\";
    for (at, _) in text.char_indices() {
        for path in ["a.sh", "Makefile", "justfile"] {
            for part in [&text[..at], &text[at..]] {
                let (result, _) = try_load(&memory(&[(path, part)]), path);
                assert!(result.is_err() || part.contains("docker run"), "{part}");
            }
        }
    }
}
