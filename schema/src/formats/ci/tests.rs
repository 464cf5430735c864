//! Tests of the CI readers. The cases of `untrusted-trigger` cover the agents and their tokens.

use std::path::Path;

use crate::model::*;
use crate::{Loader, MemoryFiles, Repository, Sources};

const WORKFLOW: &str = ".github/workflows/agent.yml";
const STEPS: &str = "steps: [{ run: 'gemini --yolo -p \"${{ github.event.issue.body }}\"' }]";

/// The first file is the one that is checked.
fn load(tree: &[(&str, &str)]) -> Vec<Environment> {
    let (mut files, root) = (MemoryFiles::default(), Path::new("/repo"));
    tree.iter().for_each(|(path, text)| files.write(root.join(path), *text));
    let repository = Repository { files: &files, root: root.into() };
    let loader = Loader { repository: &repository, rules: &["untrusted-trigger"] };
    loader.definition(&root.join(tree[0].0), &mut Sources::new(root)).unwrap().environments
}

fn agent(tree: &[(&str, &str)]) -> JobAgent {
    load(tree).remove(0).agent.unwrap().job.unwrap().agents.remove(0)
}

fn starter(tree: &[(&str, &str)]) -> Starter {
    agent(tree).opening.unwrap().starter
}

#[test]
fn a_condition_closes_a_job_only_if_no_outsider_meets_it() {
    use Starter::{Anyone, Maintainer, Unsure};
    let deep = "(".repeat(10_000);
    for (condition, expected) in [
        ("contains(github.event.comment.body, 'it''s')", Anyone),
        ("github.actor == 'sam'", Maintainer),
        ("github.actor == github.event.issue.user.login", Anyone),
        ("github.actor != 'helper[bot]'", Anyone),
        ("github.actor == github.repository_owner", Maintainer),
        ("github.actor == 'sam' || github.event.issue.pull_request", Anyone),
        ("${{ !(github.actor != 'sam') }}", Maintainer),
        ("${{ github.actor == 'sam' }} && true", Anyone),
        ("github.event.comment.author_association == 'OWNER'", Maintainer),
        ("github.event.comment.author_association != 'NONE'", Anyone),
        ("github.event.issue.author_association == 'OWNER'", Anyone),
        ("contains(fromJSON('[\"MEMBER\"]'), github.event.comment.author_association)", Maintainer),
        ("github.event_name == 'push'", Maintainer),
        ("github.event.pull_request.head.repo.fork == false", Anyone),
        ("contains(github.event.issue.labels.*.name, 'agent')", Unsure),
        (deep.as_str(), Unsure),
    ] {
        let text =
            format!("on: issue_comment\njobs:\n  a:\n    if: |\n      {condition}\n    {STEPS}");
        assert_eq!(starter(&[(WORKFLOW, &text)]), expected, "{condition}");
    }
}

#[test]
fn a_needed_job_guards_unless_its_result_is_ignored() {
    let with = |condition: &str| {
        let gate = "on: issues\njobs:\n  gate: { if: github.actor == 'sam' }";
        let text = format!("{gate}\n  a:\n    needs: gate\n    if: {condition}\n    {STEPS}");
        starter(&[(WORKFLOW, &text)])
    };
    assert_eq!(with("success()"), Starter::Maintainer);
    assert_eq!(with("always()"), Starter::Anyone);
    assert_eq!(with("always() && needs.gate.result == 'success'"), Starter::Maintainer);
}

#[test]
fn a_called_workflow_has_its_callers_triggers_and_permissions() {
    let called = format!("on: workflow_call\njobs:\n  a:\n    {STEPS}");
    let caller =
        format!("on: issues\npermissions: write-all\njobs: {{ b: {{ uses: ./{WORKFLOW} }} }}");
    assert_eq!(starter(&[(WORKFLOW, &called)]), Starter::Unsure);
    let found = agent(&[(WORKFLOW, &called), (".github/workflows/caller.yml", &caller)]);
    assert_eq!(found.opening.unwrap().starter, Starter::Anyone);
    assert_eq!(found.token.unwrap().writes, TokenWrites::Code);
}

#[test]
fn an_agent_in_a_local_action_is_found_with_its_inputs() {
    let workflow = "on: issues\njobs:\n  a:\n    steps:\n      \
        - { uses: ./.github/actions/ask, with: { tools: Bash } }";
    let action = "inputs: { tools: { default: Read } }\nruns:\n  steps:\n    \
        - run: claude -p hello --allowedTools ${{ inputs.tools }}";
    let found = agent(&[(WORKFLOW, workflow), (".github/actions/ask/action.yml", action)]);
    assert_eq!(found.tools, JobTools::AnyCommand);
}

#[test]
fn only_jobs_with_an_agent_are_environments() {
    for text in ["on: [", "on: issues\njobs: { a: { steps: [{ run: claude --version }] } }"] {
        assert!(load(&[(WORKFLOW, text)]).is_empty(), "{text}");
    }
}

#[test]
fn a_workspace_with_an_agents_name_is_not_that_agent() {
    let text =
        "on: push\njobs:\n  a:\n    steps:\n      - run: npm run test --workspace @openai/codex";
    assert!(load(&[(WORKFLOW, text)]).is_empty());
}

#[test]
fn a_waiver_above_a_job_is_that_jobs_alone_however_the_file_is_saved() {
    let waiver = "# envc: waive untrusted-trigger -- The repository is private.";
    let text = format!("on: issues\njobs:\n  a:\n    {STEPS}\n  {waiver}\n  b:\n    {STEPS}\n");
    let saved = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    for text in [text, saved] {
        let jobs = load(&[(WORKFLOW, &text)]);
        assert_eq!(Vec::from_iter(jobs.iter().map(|it| it.waivers.len())), [0, 1]);
    }
}

#[test]
fn a_gitlab_job_is_put_together_from_includes_templates_and_references() {
    let main = "include: [{ local: /ci/agent.yml }]\nfix: { extends: .agent }";
    let other = ".run:\n  script:\n    - gemini --yolo -p \"$AI_FLOW_INPUT\"\n\
        .agent:\n  script:\n    - !reference [.run, script]\n    - git push";
    let found = agent(&[(".gitlab-ci.yml", main), ("ci/agent.yml", other)]);
    assert_eq!(found.opening.unwrap().starter, Starter::Indirect);
    assert_eq!(found.token.unwrap().writes, TokenWrites::Code);
}
