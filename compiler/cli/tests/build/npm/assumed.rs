//! `envc run AGENT`, where no definition has that agent.

use super::*;

fn unprepared(mut project: Project) -> Project {
    project.set("ANTHROPIC_API_KEY", "");
    project.write("README.md", "A shop");
    project.commit();
    project
}

fn assumed_text(project: &Project) -> String {
    project.output("cat ../state/v1/assumed/*/claude/envc.kdl")
}

#[test]
fn a_missing_key_is_told_first_and_init_writes_what_was_assumed() {
    let project = unprepared(Project::empty());
    let ways = ["ANTHROPIC_API_KEY is not set", "envc run claude --login"];
    let ran = project.envc("run claude").fails(125, &ways).says(&["envc init --agent claude"]);
    assert!(!ran.stderr.contains("Resolving"));
    assert_eq!(project.output("git status --porcelain --ignored"), "");
    project.envc("run aider --login").fails(125, &["no login for aider"]);
    project.envc("run --login").fails(125, &["needs an agent's name"]);

    project.envc("init --agent claude").succeeds();
    assert!(assumed_text(&project).contains("MARKETPLACE_AUTOINSTALL"));
    assert_eq!(project.read("envc.kdl").trim(), assumed_text(&project).trim());
    assert!(!project.envc("run claude").fails(125, &ways).stderr.contains("Assumed"));
}

#[test]
fn both_policies_judge_what_is_assumed() {
    for file in ["envc.policy.kdl", "../machine.kdl"] {
        let project = unprepared(Project::empty());
        project.write(file, "envc 1\npolicy { egress { allow \"llm.corp.example\" } }");
        let ran = project.envc("run claude").says(&["policy-violation", "api.anthropic.com"]);
        assert_ne!(ran.code, 0);
    }
}

#[test]
fn a_definition_that_is_there_comes_first() {
    let project = unprepared(Project::empty());
    project.define("image { debian trixie; apt jq }");
    project.write("claude/notes.txt", "");
    project.envc("run claude").fails(125, &["`agent` of envc.kdl, with", "is not set"]);
    assert!(assumed_text(&project).contains("apt jq"));
    project.write("claude/envc.kdl", "envc 1\nenviroment a");
    project.envc("run claude").says(&["claude/envc.kdl", "enviroment"]);
}

#[test]
#[ignore = "needs root, runc and the package sources"]
fn a_task_is_resumed_before_and_after_its_definition_is_kept() {
    let mut project = unprepared(Project::online());
    project.set("ANTHROPIC_API_KEY", "not-a-real-key");
    project.write("../home/.claude/CLAUDE.md", "Be brief");
    project.envc("run claude").fails(125, &["not approved", "ANTHROPIC_API_KEY"]);
    project.envc("run claude --yes --task t -- --version").succeeds().prints(&["Claude Code"]);

    let script = "cat ~/.claude/CLAUDE.md; touch ~/.claude/kept; curl -s https://docs.example || :";
    let ran = project.run(&["run", "--yes", "--resume", "--", "sh", "-c", script]);
    assert!(!ran.succeeds().prints(&["Be brief"]).stderr.contains("Resolving"));
    assert_eq!(project.output("git status --porcelain --ignored"), "");

    project.define("image { debian trixie }\nnetwork {\n    allow \"mine.example\"\n}");
    let patch = project.envc("suggest t").succeeds().stdout;
    assert!(patch.contains("docs.example"), "{patch}");
    assert!(!patch.lines().skip(1).any(|line| line.starts_with('-')), "{patch}");
    project.output("rm envc.kdl");

    project.write("../patch", project.envc("suggest t").succeeds().stdout);
    project.output("git apply ../patch");
    assert_eq!(project.read("envc.kdl").matches("docs.example").count(), 1);
    project.envc("run claude --yes --resume -- ls /home/agent/.claude/kept").succeeds();
}
