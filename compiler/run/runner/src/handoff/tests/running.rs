//! Diffs, hand-offs and syncs while the task runs.

use super::*;
use crate::control::work;

const SHAPES: [&str; 2] = ["workspace { protect ci }", "workspace { protect ci; hide \"secret\" }"];
const LOG: &str = "git log --no-merges --format=%s main..agent/t | grep -v uncommitted | sort";

impl Machine {
    /// Runs `script` as the guest of a task that goes on.
    #[track_caller]
    fn agent(&self, task: &Task, script: &str) -> String {
        run(&mut self.shell(&task.work(), script)).succeeds().stdout
    }

    fn during(&self, act: impl FnOnce(&mut Task)) -> Finished {
        self.try_task_with("t", "true", act).unwrap()
    }
}

fn patch(task: &Task) -> String {
    let crate::Record { plan, outcome, .. } = &task.record;
    let patch = so_far::patch(plan.clone.as_ref().unwrap(), plan, outcome, false);
    String::from_utf8(patch.unwrap()).unwrap()
}

#[track_caller]
fn hand_off_now(task: &mut Task) -> String {
    let outcome = work::hand_off_now(task, false).unwrap();
    assert_eq!(outcome.refusals, [""; 0]);
    outcome.branch.unwrap().1
}

fn bring_in(task: &Task) -> Result<usize> {
    sync::bring_in(task.record.plan.clone.as_ref().unwrap(), &task.record.plan)
}

#[test]
fn the_patch_is_the_same_while_the_task_runs_and_after_it() {
    for body in ["", SHAPES[1], "workspace src"] {
        let (machine, mut during) = (Machine::new(body), String::new());
        let finished = machine.during(|task| {
            let script = "echo committed > c; git add c; git commit -qm c; echo loose > l
                echo '* -diff' > .gitattributes; ln -s ~/.gitconfig link; mkfifo pipe
                echo /out > .gitignore; mkdir out; echo junk > out/x; echo forced > out/y
                git add -f out/y";
            machine.agent(task, script);
            during = patch(task);
            machine.agent(task, "test -p pipe");
        });
        assert!(
            ["+committed", "+loose", "+forced"].iter().all(|it| during.contains(it)),
            "{during}"
        );
        assert!(!during.contains("junk") && !during.contains("Tester"), "{during}");
        assert_eq!(work::diff(&finished.task, false).unwrap(), during.as_bytes());
    }
}

#[test]
fn a_kept_task_has_a_patch_with_its_secrets_masked() {
    let machine = Machine::new("");
    let finished = machine.during(|task| {
        task.record.plan.secrets.learn(b"not-a-real-key");
        machine.agent(task, "echo key=not-a-real-key > src/a");
        assert!(!work::hand_off_now(task, false).unwrap().refusals.is_empty());
    });
    assert!(finished.is_kept() && machine.output(BRANCHES).is_empty());
    let patch = String::from_utf8(work::diff(&finished.task, false).unwrap()).unwrap();
    assert!(patch.contains("+key=**************\n"), "{patch}");
}

#[test]
fn later_hand_offs_build_on_the_branch_and_on_what_the_user_added() {
    for body in SHAPES {
        let (machine, mut first) = (Machine::new(body), String::new());
        machine.during(|task| {
            machine.agent(task, "echo 1 > one; git add one; git commit -qm one; echo x | tee two gone");
            let look = "cksum .git/index; git rev-parse HEAD; ls";
            let before = machine.agent(task, look);
            first = hand_off_now(task);
            assert_eq!((hand_off_now(task), machine.agent(task, look)), (first.clone(), before));
            machine.output("git switch -q agent/t; echo r > r; git add r; git commit -qm review; git switch -q main");
            machine.agent(task, "rm gone; echo 2 > two; git add two; git commit -qm two; echo 3 > three");
            // As if envc had been killed before it wrote the record.
            task.record.outcome.branch = None;
        });
        machine.output(&format!("git merge-base --is-ancestor {first} agent/t"));
        assert_eq!(machine.output(BRANCHES), "  agent/t\n");
        assert_eq!(machine.output(LOG), "one\nreview\ntwo\n");
        assert_eq!(machine.output("git diff --name-only main agent/t"), "one\nr\nthree\ntwo\n");
    }
}

#[test]
fn work_that_is_undone_leaves_the_branch_and_a_conflict_makes_another() {
    let machine = Machine::new("");
    machine.during(|task| {
        machine.agent(task, "echo early > src/a");
        hand_off_now(task);
        machine.agent(task, "git checkout -q src/a");
        hand_off_now(task);
        assert_eq!(machine.output("git diff main agent/t"), "");
        machine.output(
            "git switch -q agent/t; echo user > src/a; git commit -qam r; git switch -q main",
        );
        machine.agent(task, "echo agent > src/a");
    });
    assert_eq!(machine.output("git show agent/t:src/a agent/t-2:src/a"), "user\nagent\n");
}

#[test]
fn synced_commits_are_the_users_and_bring_nothing_hidden() {
    for (body, how) in SHAPES.into_iter().flat_map(|it| [(it, "merge --no-edit"), (it, "rebase")]) {
        let machine = Machine::new(body);
        let finished = machine.during(|task| {
            machine.agent(task, "echo mine > src/a; git commit -qam mine");
            machine.output("echo new > ci/job; echo jewel > secret/key; git commit -qam jewel");
            assert_eq!((bring_in(task).unwrap(), bring_in(task).unwrap()), (1, 0));
            let objects =
                machine.agent(task, "git cat-file --batch-all-objects --batch | tr -cd a-z");
            assert_eq!(objects.contains("jewel"), !body.contains("hide"));
            machine.agent(task, &format!("git {how} envc/upstream; grep new ci/job"));
            assert!(!patch(task).contains("ci/job"));
        });
        assert!(!finished.is_kept(), "{:?}", finished.outcome().refusals);
        assert_eq!(machine.output(LOG), "mine\n");
        assert_eq!(machine.output("git diff --name-only main agent/t"), "src/a\n");
    }
}

#[test]
fn a_sync_makes_no_branch_and_cannot_be_used_to_undo_a_protected_change() {
    let undo = "git commit -q --allow-empty -m x; git merge --no-edit -s ours envc/upstream";
    for body in SHAPES {
        for (script, is_refused) in
            [("true", false), ("git merge envc/upstream", false), (undo, true)]
        {
            let machine = Machine::new(body);
            let finished = machine.during(|task| {
                machine.output("echo new > ci/job; git commit -qam stricter");
                bring_in(task).unwrap();
                machine.agent(task, script);
            });
            assert_eq!(finished.outcome().refusals.concat().contains("is protected"), is_refused);
            assert_eq!((finished.is_kept(), machine.output(BRANCHES)), (is_refused, String::new()));
        }
    }
}

#[test]
fn a_sync_writes_through_no_link() {
    let machine = Machine::new("");
    machine.during(|task| {
        machine.output("mkdir ~/outside; git commit -q --allow-empty -m new");
        machine.agent(task, "ln -s ~/outside .git/refs/remotes");
        assert!(bring_in(task).is_err());
    });
    assert_eq!(machine.output("ls ~/outside"), "");
}

#[test]
fn the_summary_counts_changes_and_names_what_would_run() {
    let script = r#"echo new > src/a; mkdir .husky web; touch .husky/pre-commit; ln -s src link
        echo '{"scripts":{"test":"x"}}' > package.json
        echo '{"scripts":{"postinstall":"x"}}' > web/package.json"#;
    let summary = Machine::new("").task("t", script).outcome().summary.clone().unwrap();
    assert_eq!((summary.files, summary.added, summary.removed), (5, 4, 1));
    let paths = Vec::from_iter(summary.runs_on_host.iter().map(|(_, path)| path));
    assert_eq!(paths, [".husky/pre-commit", "link", "web/package.json"]);
}

#[test]
fn the_summary_names_hooks_wherever_the_repository_keeps_them() {
    let machine = Machine::new("");
    machine.output(
        r#"git config core.hooksPath tools/own/_; mkdir -p .git/hooks; ln -s ../../src/b .git/hooks/pre-push
        printf 'source_dir: "./left/"\nrun: ci/job src\n' > lefthook.yml
        echo '{"scripts":{"prepare":"husky install dog"}}' > package.json; git add -A; git commit -qm hooks"#,
    );
    let script = "mkdir -p tools/own left dog; echo new | tee src/a src/b ci/job dog/a left/a tools/own/a tools/a";
    let summary = machine.task("t", script).outcome().summary.clone().unwrap();
    let paths = Vec::from_iter(summary.runs_on_host.iter().map(|(_, path)| path));
    assert_eq!(paths, ["ci/job", "dog/a", "left/a", "src/b", "tools/own/a"]);
}

#[test]
fn a_commit_that_is_amended_after_its_hand_off_is_on_no_branch_twice() {
    let machine = Machine::new("");
    machine.during(|task| {
        machine.agent(task, "echo early > src/a; git commit -qam one");
        hand_off_now(task);
        machine.agent(task, "echo late > src/a; git commit -qa --amend --no-edit");
    });
    assert_eq!(machine.output("git log --format=%s main..agent/t-2"), "one\n");
}
