//! `--since`, `--policy-from` and `envc diff`, on real git repositories.

use super::*;

const AWS: &str = r#"mount "~/.aws" at="/aws""#;

impl Project {
    pub(crate) fn committed(body: &str) -> Self {
        let project = Self::new(body);
        project.commit();
        project
    }

    /// Each change as `direction file:line message`.
    pub(crate) fn changes(&self, sides: &[&str]) -> Vec<String> {
        let report = self.run(&[&["diff", "--format", "json"], sides].concat()).succeeds().json();
        assert_eq!(report["version"], 1);
        let brief = |c: &Value| {
            format!("{} {}:{} {}", c["direction"], c["file"], c["line"], c["message"])
                .replace('"', "")
        };
        report["changes"].as_array().unwrap().iter().map(brief).collect()
    }

    /// What fails a check, as for [`Ran::findings`].
    pub(crate) fn errors(&self, arguments: &[&str]) -> Vec<String> {
        let run = self.json(arguments);
        let all = run.findings().into_iter().zip(run.diagnostics());
        all.filter(|(_, found)| found["severity"] == "error").map(|(brief, _)| brief).collect()
    }
}

#[test]
fn since_reports_only_what_is_new() {
    let project = Project::committed(SOCKET);
    project.define(&format!("// moved down\n{SOCKET}"));
    assert_eq!((project.json(&["--since", "HEAD"]).code, project.json(&[]).code), (0, 1));

    project.define(&format!("{AWS}\n{SOCKET}"));
    project.write("new.envc.kdl", definition(SOCKET));
    let new = ["credential-file-mounted envc.kdl:4", "runtime-socket new.envc.kdl:4"];
    assert_eq!(project.errors(&["--since", "HEAD"]), new);
}

#[test]
fn since_sees_through_templates_and_past_ignored_files() {
    let project = Project::committed("");
    let text = "envc 1\nimport \"lib/t.kdl\"\nenvironment agent { use t; workspace mode=bind }";
    project.write("envc.kdl", text);
    project.write("lib/t.kdl", "envc 1\ntemplate t { }");
    project.write(".gitignore", ".env\n.venv\n");
    project.write(".env", "API_TOKEN=f8a2c41d09be77350c1e\n");
    project.write(".venv/pyvenv.cfg", "");
    project.commit();
    assert_eq!(project.json(&["--since", "HEAD"]).findings(), [""; 0]);
    project.write("lib/t.kdl", format!("envc 1\ntemplate t {{ {SOCKET} }}"));
    assert_eq!(project.errors(&["--since", "HEAD"]), ["runtime-socket lib/t.kdl:2"]);
}

#[test]
fn a_change_cannot_relax_the_policy_that_judges_it() {
    let project = Project::committed("");
    project.write("envc.policy.kdl", "envc 1\npolicy { forbid runtime-socket }");
    project.commit();
    fs::remove_file(project.path("envc.policy.kdl")).unwrap();
    project.define(&format!("{SOCKET}\nwaive runtime-socket reason=\"Trust me\""));
    assert_eq!(project.json(&[]).code, 0);
    for flag in ["--since", "--policy-from"] {
        assert_eq!(project.errors(&[flag, "HEAD"]), ["runtime-socket envc.kdl:4"]);
    }
}

#[test]
fn an_unknown_revision_is_an_error_and_never_an_option() {
    let project = Project::committed("");
    for arguments in [
        &["check", "--since", "nowhere"][..],
        &["check", "--policy-from=--all"],
        &["diff", "nowhere"],
        &["diff", "origin/main...HEAD"],
    ] {
        let run = project.run(arguments);
        assert_eq!(run.code, 2, "{arguments:?}");
        assert!((run.stdout + &run.stderr).contains("there is no git revision"), "{arguments:?}");
    }
}

#[test]
fn diff_compares_revisions_the_working_tree_and_files() {
    let project = Project::committed("");
    assert_eq!(project.changes(&[]), [""; 0]);
    project.define(SOCKET);
    let widened =
        ["widens envc.kdl:4 `agent` can now connect to `/var/run/docker.sock` on the host"];
    assert_eq!(project.changes(&[]), widened);
    assert_eq!(project.changes(&["HEAD", "envc.kdl"]), widened);
    assert_eq!(project.run(&["diff", "--fail-on", "widen"]).code, 1);
    project.commit();
    assert_eq!(project.changes(&["HEAD~", "HEAD"]), widened);
    assert_eq!(project.run(&["diff", "--fail-on", "widen", "HEAD", "HEAD~"]).code, 0);

    project.write("../before.kdl", definition(""));
    assert_eq!(project.changes(&["../before.kdl", "envc.kdl"]), widened);
    project.output("git mv envc.kdl moved.envc.kdl");
    assert_eq!(project.changes(&[]), [""; 0]);
}

#[test]
fn diff_finds_compose_files_and_follows_links_and_submodules() {
    let project = Project::committed("");
    project.write("../shared/t.kdl", "envc 1\ntemplate t { }");
    project.write("envc.kdl", "envc 1\nimport \"link/t.kdl\"\nenvironment agent { use t }");
    project.write("deploy/compose.yaml", "services:\n  app:\n    image: app\n");
    project.write("deploy/compose.broken.yaml", "services: [");
    project.output(
        "(cd ../shared && git init -q && git add . && git commit -qm t)
        git -c protocol.file.allow=always submodule -q add ../shared shared && ln -s shared link",
    );
    project.commit();
    project.write("shared/t.kdl", "envc 1\ntemplate t { user root }");
    project.write("deploy/compose.override.yaml", "services:\n  app:\n    privileged: true\n");
    project.output("cd shared && git commit -qam root");
    project.commit();
    let changes = project.changes(&["HEAD~", "HEAD"]);
    let widening = Vec::from_iter(changes.iter().filter(|change| change.starts_with("widens")));
    assert_eq!(
        widening,
        [
            "widens deploy/compose.override.yaml:3 `app` can now use every privilege",
            "widens shared/t.kdl:2 `agent` can now run as root",
        ]
    );
}

#[test]
fn diff_tells_an_update_of_the_lock_from_a_swap() {
    let lock = |packages: [(&str, &str); 3]| {
        let line = |(name, (version, hash)): (&str, (&str, &str))| {
            format!(
                "deb \"{name}\" version=\"{version}\" archive=\"main\" path=\"p\" size=1 sha256=\"{}\"\n",
                hash.repeat(64)
            )
        };
        let lines: String = ["a", "b", "c"].into_iter().zip(packages).map(line).collect();
        let head =
            r#"environment "agent" file="envc.kdl" platform="linux/amd64" packages=3 inputs="x" {"#;
        format!("format 1\n{head}\narchive \"main\" date=\"2026-01-01T00:00:00Z\"\n{lines}}}\n")
    };
    let project = Project::committed("");
    project.write("envc.lock", lock([("2", "0"); 3]));
    project.commit();
    project.write("envc.lock", lock([("3", "1"), ("2", "1"), ("1", "1")]));
    assert_eq!(
        project.changes(&[]),
        [
            "widens envc.lock:5 `agent` now locks a different file for the same `b` 2",
            "widens envc.lock:6 `agent` downgrades `c` from 2 to 1",
            "neutral envc.lock:4 `agent` updates `a` from 2 to 3",
        ]
    );
}

#[test]
fn diff_reads_the_base_and_the_tools_of_a_lock() {
    let lock = |month: u8, hash: &str| {
        let hashed = format!("size=1 sha256=\"{}\"", hash.repeat(64));
        format!(
            r#"format 1
environment "agent" file="envc.kdl" platform="linux/amd64" packages=1 inputs="x" {{
base "registry.example/b" date="2026-0{month}-01T00:00:00Z" {hashed}
source "npm" inputs="x"
npm "a" version="1" archive="a" path="p" {hashed}
}}"#
        )
    };
    let project = Project::committed("");
    project.write("envc.lock", lock(2, "0"));
    project.commit();
    project.write("envc.lock", lock(1, "1"));
    assert_eq!(
        project.changes(&[]),
        [
            "widens envc.lock:3 `agent` downgrades `registry.example/b` from the image of 2026-02-01 to that of 2026-01-01",
            "widens envc.lock:5 `agent` now locks a different file for the same `a` 1",
        ]
    );
}

#[test]
fn a_broken_new_side_is_an_error_and_a_broken_old_one_is_said() {
    let project = Project::committed("");
    project.define("mont x");
    let run = project.run(&["diff"]);
    assert_eq!((run.code, &*run.stdout), (2, ""));
    project.commit();
    project.define(SOCKET);
    let changes = project.changes(&[]).join("\n");
    assert!(changes.starts_with("widens"), "{changes}");
    assert!(changes.contains("the old version of this file has mistakes"), "{changes}");
}

#[test]
fn reading_history_runs_nothing_that_the_repository_names() {
    let project = Project::committed("workspace mode=bind");
    project.write(".gitattributes", "* filter=x diff=x\n");
    project.write(".gitignore", "ignored\n");
    project.write("ignored", "");
    project.commit();
    project.define(SOCKET);
    project.output("for key in core.fsmonitor core.pager filter.x.clean filter.x.smudge diff.x.textconv remote.origin.uploadpack; do
            git config $key \"touch '$PWD/../ran'; false\"; done
        git config remote.origin.url . && git config remote.origin.promisor true");
    assert_eq!(project.run(&["diff"]).code, 0);
    assert_eq!(project.run(&["check", "--since", "HEAD"]).code, 1);

    // With the old file's object gone, git would fetch it from the promisor.
    project.output("rm -f .git/objects/$(git rev-parse HEAD:envc.kdl | sed 's|..|&/|')");
    assert_eq!(project.run(&["check", "--since", "HEAD"]).code, 1);
    assert!(!project.path("../ran").exists());
}

#[test]
fn diff_reads_well() {
    let project = Project::committed(
        "network { allow \"api.example\"; allow \"*.corp.example\" }\nmount \"~/data\" at=\"/data\"",
    );
    let body = format!(
        "image {{ apt jq }}\nnetwork {{ allow \"api.example\"; allow \"wiki.corp.example\"; allow \"docs.example\" methods=GET }}\n\
         mount \"~/data\" at=\"/data\"\n{SOCKET}\nwaive runtime-socket reason=\"Tests\"\nmount \"/srv/a|b\\\"]<i>@team`\" at=\"/odd\""
    );
    project.define(&body);
    for format in ["human", "markdown"] {
        let shown = project.run(&["diff", "--format", format]).stdout;
        assert_snapshot(&format!("diff-{format}"), &shown);
    }
}

#[test]
fn before_the_first_commit_everything_is_new() {
    let project = Project::new(SOCKET);
    project.output("git init -q .");
    assert!(project.changes(&[])[0].starts_with("widens envc.kdl:4"));
    assert_eq!(project.run(&["check", "--since", "HEAD"]).code, 1);
    assert_eq!(project.run(&["check", "--since", "main"]).code, 2);
}

#[test]
fn a_range_is_read_as_git_reads_it() {
    let project = Project::committed(AWS);
    project.output("git branch -m trunk && git branch topic");
    project.define("");
    project.commit();
    project.output("git checkout -q topic");
    project.define(&format!("{AWS}\n{SOCKET}"));
    project.commit();
    assert_eq!(project.changes(&["trunk..topic"]), project.changes(&["trunk", "topic"]));
    assert_eq!(project.changes(&["trunk..."]), project.changes(&["HEAD~", "HEAD"]));
    assert_eq!(project.run(&["diff", "absent...topic"]).code, 2);
}
