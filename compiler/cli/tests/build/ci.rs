//! The action and the CI recipes: linted, and their shell run against stand-ins for the code host.

use std::sync::mpsc::{Receiver, channel};

use envc_schema::Data;

use crate::*;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const SOCKET: &str = r#"mount "/var/run/docker.sock" at="/var/run/docker.sock""#;

fn recipe(path: &str) -> Data {
    Data::yaml(&fs::read_to_string(Path::new(CHECKOUT).join(path)).unwrap()).unwrap().remove(0)
}

fn workflow(name: &str) -> Vec<Data> {
    recipe(&format!("examples/ci/github/{name}.yml")).get("jobs").get(name).get("steps").items()
}

fn only_request(written: &Receiver<(String, Value)>) -> (String, Value) {
    let mut all = Vec::from_iter(written.try_iter());
    assert_eq!(all.len(), 1);
    all.remove(0)
}

/// A locked project with a first commit, on a runner that has envc.
fn runner() -> Project {
    let mut project = crate::sharing::project();
    let script = "$ENVC lock; git init -q; git add -A; git commit -qm first; git tag base; git init -q --bare ../origin; git remote add origin ../origin
        mkdir -p ../temp ../stand-ins ../packed/envc/bin; ln -s $ENVC ../packed/envc/bin
        tar -C ../packed -czf ../served/envc.tar.gz envc";
    project.output(script);
    let [stand_ins, envc] = ["../stand-ins", "../packed/envc/bin"].map(|name| project.path(name));
    let path =
        format!("{}:{}:{}", stand_ins.display(), envc.display(), std::env::var("PATH").unwrap());
    for (name, file) in [
        ("RUNNER_TEMP", "temp"),
        ("TMPDIR", "temp"),
        ("GITHUB_STEP_SUMMARY", "summary"),
        ("GITHUB_OUTPUT", "output"),
        ("GITHUB_PATH", "path"),
    ] {
        project.point(name, &format!("../{file}"));
    }
    project.variables.extend([
        ("PATH", path),
        ("GITHUB_ACTION_PATH", CHECKOUT.into()),
        ("GITHUB_REPOSITORY", "acme/shop".into()),
        ("GITHUB_REPOSITORY_OWNER", "acme".into()),
        ("GITHUB_REF_NAME", "main".into()),
    ]);
    project
}

impl Project {
    /// Runs the steps that are scripts, until one fails. `values` stand for their variables.
    fn run_steps(&self, steps: &[Data], values: &[(&str, &str)]) -> Ran {
        let mut last = None;
        for (step, script) in steps.iter().filter_map(|step| Some((step, step.get("run").text()?)))
        {
            let variables = step.get("env");
            let value =
                |(name, _): (&str, Data)| *values.iter().find(|(it, _)| *it == name).expect(name);
            let mut bash = self.program("bash");
            bash.args(["-eo", "pipefail", "-c", &script]);
            let ran =
                run(bash.envs(variables.entries().unwrap_or_default().into_iter().map(value)));
            if last.insert(ran).code != 0 {
                break;
            }
        }
        last.unwrap()
    }

    fn stand_in(&self, program: &str, script: &str) {
        self.write(&format!("../stand-ins/{program}"), format!("#!/bin/sh\n{script}\n"));
        self.output("chmod +x ../stand-ins/*");
    }

    fn commit_with(&self, lines: &str) {
        let image = "image {\n    debian trixie key=\"key.asc\"\n    apt tool\n}";
        self.define(&format!("{image}\n{lines}"));
        self.commit();
    }

    /// A code host that answers every GET with `listed`, and passes on the other requests.
    fn code_host(&mut self, listed: &'static str) -> Receiver<(String, Value)> {
        let (host, (note, written)) = (Mock::start(), channel());
        host.behave(move |seen, _| {
            assert_eq!(seen.header("authorization").as_deref(), Some("Bearer secret"));
            if seen.method != "GET" {
                let request =
                    format!("{} {}", seen.method, seen.path.replace("/repos/acme/shop/", ""));
                note.send((request, serde_json::from_slice(&seen.body).unwrap())).unwrap();
            }
            answer(200, "", listed)
        });
        self.set("GITHUB_API_URL", format!("http://{}", host.host));
        written
    }

    fn tarball(&self) -> (String, String) {
        let hash = Digest::of(fs::read(self.path("../served/envc.tar.gz")).unwrap()).hex();
        (format!("{}/envc.tar.gz", self.server.url), hash)
    }
}

#[test]
#[ignore = "needs git, curl and jq"]
fn the_action_installs_only_the_named_tarball_or_compiles_once() {
    let project = runner();
    project.commit_with(SOCKET);
    let steps = |unwanted: &str| {
        let mut all = recipe("action.yml").get("runs").get("steps").items();
        all.retain(|step| step.get("if").text().is_none_or(|condition| condition != unwanted));
        all
    };
    project.stand_in("sysctl", "echo 1");
    project.stand_in("sudo", "cat > ../profile");
    let (url, hash) = project.tarball();
    let download = |hash| {
        let values = [("TARBALL", &*url), ("SHA256", hash), ("ARGS", "check\n--format github")];
        project.run_steps(&steps("inputs.tarball == ''"), &values)
    };
    assert!(download("").stdout.starts_with("::error::") && !project.path("../temp/envc").exists());
    let checked = download(&hash);
    assert!(checked.code == 1 && checked.stdout.starts_with("::error title=envc runtime-socket"));
    let program = project.path("../temp/envc/bin/envc");
    assert!(project.read("../profile").contains(&format!("profile envc {} ", program.display())));

    fs::remove_file(program).unwrap();
    let cargo =
        format!("test -f Cargo.toml && ln -s {ENVC} \"$6/bin\" && echo \"$@\" > \"$6/flags\"");
    project.stand_in("cargo", &cargo);
    for (full, sandbox, arguments, build) in [
        ("auto", "false", "explain\nruntime-socket", "small"),
        ("auto", "true", "explain", "full"),
        ("auto", "false", "", "full"),
        ("false", "false", "", "small"),
        ("true", "false", "explain", "full"),
    ] {
        project.write("../output", "");
        let values = [("FULL", full), ("SANDBOX", sandbox), ("ARGS", arguments), ("BUILD", build)];
        project.run_steps(&steps("inputs.tarball != ''"), &values).succeeds();
        assert!(project.read("../output").starts_with(&format!("build={build}\nhash=")));
    }
    let flags = project.read("../temp/envc/flags");
    assert!(flags.ends_with("--no-default-features --profile small\n"));
}

#[test]
#[ignore = "needs git, curl and jq"]
fn a_pull_request_is_judged_by_its_base_and_gets_one_comment() {
    let mut project = runner();
    project.write("envc.policy.kdl", "envc 1\npolicy { waive runtime-socket reason=mine }");
    project.commit_with(&format!("{SOCKET}\nuser root\nwaive agent-is-root reason=Installer"));
    let values = [("BASE", "base"), ("TOKEN", "secret"), ("NUMBER", "7")];
    let checked = project.run_steps(&workflow("check"), &values);
    assert!(checked.code == 1 && checked.stdout.contains("runtime-socket"));
    // These run after a failed check too.
    project.run_steps(&workflow("check")[3..], &values).succeeds();
    let has = |file, rule| {
        project.read(&format!("../temp/{file}")).contains(&format!(r#""ruleId": "{rule}""#))
    };
    assert!(has("envc.sarif", "agent-is-root") && !has("alerts.sarif", "agent-is-root"));
    assert!(has("alerts.sarif", "runtime-socket"));

    let theirs = r#"[{"id": 1, "user": {"login": "guest"}, "body": "<!-- envc diff -->"}]"#;
    let ours =
        r#"[{"id": 2, "user": {"login": "github-actions[bot]"}, "body": "<!-- envc diff -->"}]"#;
    for (listed, request) in [(theirs, "POST issues/7/comments"), (ours, "PATCH issues/comments/2")]
    {
        let written = project.code_host(listed);
        project.run_steps(&workflow("diff"), &values).succeeds();
        project.run_steps(&workflow("diff")[..3], &values).prints(&["docker.sock"]);
        let (sent, body) = only_request(&written);
        assert_eq!((&*sent, &body["body"]), (request, &project.read("../temp/envc.md").into()));
    }
    assert!(project.read("../summary").starts_with("<!-- envc diff -->"));
}

#[test]
#[ignore = "needs git, curl and jq"]
fn a_changed_lock_is_proposed() {
    let mut project = runner();
    project.output("mkdir api; cp envc.kdl envc.lock key.asc api");
    project.commit();
    let written = project.code_host("[]");
    project.run_steps(&workflow("update"), &[("TOKEN", "secret")]).succeeds();
    assert!(Vec::from_iter(written.try_iter()).is_empty());
    project.publish("debian", &Release::new("trixie", &tool_and_library("2")));
    project.run_steps(&workflow("update"), &[("TOKEN", "secret")]).succeeds();
    let (sent, proposal) = only_request(&written);
    assert!(sent == "POST pulls" && proposal["body"].as_str().unwrap().contains("tool"));
    assert_eq!(project.shell("git -C ../origin show envc-update:envc.lock").stdout, project.lock());
    assert_eq!(project.output("git -C ../origin show envc-update:api/envc.lock"), project.lock());
}

#[test]
#[ignore = "needs git, curl and jq"]
fn both_hosts_push_a_signed_image_with_the_login() {
    let (mut project, registry) = (runner(), Mock::start());
    registry.behave(|seen, plain| match seen.header("authorization").as_deref() {
        // The login is `ci:pass`.
        Some("Basic Y2k6cGFzcw==") => plain(),
        _ if seen.method == "GET" && seen.path != "/v2/" => plain(),
        _ => answer(401, "WWW-Authenticate: Basic realm=\"test\"", ""),
    });
    let (image, key) = (registry.image(), project.read("ours.key"));
    let values =
        [("IMAGE", &*image), ("LOGIN", "ci:pass"), ("COSIGN_KEY", &key), ("COSIGN_PASSWORD", "")];
    project.run_steps(&workflow("build"), &values).succeeds();
    assert_eq!(project.shell("ls ../temp").stdout, "");
    registry.behave(|_, plain| plain());
    let digest = project.pull(&format!("{image} --key ours.pub"));

    registry.contents().clear();
    let (url, hash) = project.tarball();
    project.variables.extend([
        ("ENVC_TARBALL", url),
        ("ENVC_SHA256", hash),
        ("CI_PROJECT_DIR", ".".into()),
        ("CI_REGISTRY", registry.host.clone()),
        ("CI_REGISTRY_IMAGE", image.clone()),
        ("CI_MERGE_REQUEST_DIFF_BASE_SHA", "base".into()),
        ("COSIGN_KEY", "ours.key".into()),
    ]);
    let job = |name| {
        let all = recipe("examples/ci/gitlab-ci.yml");
        let lines = [all.get(".envc").get("before_script"), all.get(name).get("script")];
        project.shell(&lines.map(|lines| lines.texts()).concat().join("\n"))
    };
    job("envc-build").succeeds();
    assert_eq!(project.pull(&format!("{image}/envs --key ours.pub")), digest);
    project.output("mkdir api; cp envc.kdl envc.lock key.asc api");
    job("envc-build").succeeds();
    project.run_steps(&workflow("build"), &values).succeeds();
    for reference in ["/envs:agent", "/envs:api-agent", ":agent", ":api-agent"] {
        project.pull(&format!("{image}{reference} --key ours.pub"));
    }
    project.commit_with(SOCKET);
    assert_eq!(job("envc-review").code, 1);
    assert!(project.read("envc-diff.md").contains("docker.sock"));
}

#[test]
#[ignore = "needs actionlint"]
fn actionlint_agrees() {
    let script = format!(
        "git init -q; mkdir -p .github/workflows; cp {CHECKOUT}/action.yml .
        for it in {CHECKOUT}/examples/ci/github/*; do sed 's|your-org/envc@.*|./|' $it > .github/workflows/${{it##*/}}; done
        cp {CHECKOUT}/.github/workflows/* .github/workflows; actionlint
        cd {CHECKOUT}; shellcheck compiler/dev/dist/files/p* .ci/run .github/as-root .github/smoke"
    );
    let project = crate::sharing::project();
    project.output(&script);
    // actionlint does not read an action's own scripts.
    for step in recipe("action.yml").get("runs").get("steps").items() {
        project.write("../step", step.get("run").text().unwrap_or_default());
        project.output("shellcheck --shell=bash --exclude=SC2164 ../step");
    }
}

#[test]
#[ignore = "needs zizmor"]
fn zizmor_agrees() {
    let audit =
        "zizmor --offline --strict-collection action.yml examples/ci/github/* .github/workflows/*";
    crate::sharing::project().output(&format!("cd {CHECKOUT}; {audit}"));
}
