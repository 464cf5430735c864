//! What reaches the branch, and what stays off it.

use super::*;
use crate::Saved;

#[test]
fn what_a_branch_can_hold_is_on_it() {
    let mut machine = Machine::new("");
    machine.output("echo notes | tee -a .gitignore > .git/info/exclude");
    for (number, (script, place)) in [
        ("echo WORK > src/a; git add src/a; echo one > src/a", "~:src/a"),
        ("echo WORK > new; git add new; rm new", "~:new"),
        ("git update-index --split-index; echo WORK > new; git add new; rm new", "~:new"),
        (": > .gitignore; mkdir target; echo WORK > target/x", ":target/x"),
        ("mkdir notes; echo WORK > notes/plan", ":notes/plan"),
        ("git update-index --assume-unchanged src/a; echo WORK > src/a", ":src/a"),
        ("echo WORK > src/a; git commit -qam a; git tag light; git branch copy", ":src/a"),
        ("rm -rf .git; echo WORK > src/a", ":src/a"),
    ]
    .into_iter()
    .enumerate()
    {
        assert!(!machine.task(&format!("s{number}"), script).is_kept(), "{script}");
        assert_eq!(machine.output(&format!("git show agent/s{number}{place}")), "WORK\n");
    }
    assert_eq!(machine.output("git diff main agent/s0"), "");

    machine.output("printf '/build\\n/src/out\\n*.o\\n' > .gitignore; git commit -qam ignore");
    machine.body = "workspace src".into();
    let script = "mkdir build out; touch build/rules out/x x.o; git status --short";
    assert_eq!(machine.task("t", script).stdout, "?? build/\n");
    assert_eq!(machine.output("git diff --name-only main agent/t"), "src/build/rules\n");
}

#[test]
fn the_last_commit_tracks_what_the_guest_staged() {
    let machine = Machine::new("");
    let script = "mkdir target; echo edit >> src/a; git mv src/a target/a; touch target/product
        git rm -q --cached src/b; echo src/b >> .gitignore";
    machine.task("t", script);
    let changes = "git diff --no-renames --name-status main agent/t; git show agent/t:target/a";
    let expected = "M\t.gitignore\nD\tsrc/a\nD\tsrc/b\nA\ttarget/a\none\nedit\n";
    assert_eq!(machine.output(changes), expected);

    // The commit that is amended made envc.kdl, which is no edit of it.
    machine.task("amend", "touch new; git add new; git commit -q --amend -m x");
    assert_eq!(machine.output("git diff --name-only main agent/amend"), "new\n");
}

#[test]
fn a_whole_clone_shares_no_file_with_the_checkout_and_no_hook_runs() {
    let machine = Machine::new("");
    let hooks = "mkdir -p .git/hooks; cd .git/hooks; printf '#!/bin/sh\\ntouch %s/ran' ~ |
        tee reference-transaction > post-index-change; chmod +x *";
    machine.output(hooks);
    machine.task("t", &format!("test -z \"$(find . -type f -links +1)\"; touch new; {hooks}"));
    assert_eq!(machine.output(ON_BRANCH), "Changes that the task left uncommitted\nA\tnew\n");
    assert!(!machine.path("ran").exists());
}

#[test]
fn hidden_files_are_in_no_object_and_survive_the_hand_off() {
    let machine = Machine::new("workspace { only src secret; hide \"secret/key\" }");
    let script = "git cat-file --batch-all-objects --batch | grep -ac 'treasure\\|job' || true
        git rev-list --count --all; ls
        echo changed > src/a; git commit -qam first; git rm -q src/b; git commit -qm second";
    assert_eq!(machine.task("t", script).stdout, "0\n1\nsrc\n");
    assert_eq!(machine.output(ON_BRANCH), "second\nfirst\nM\tsrc/a\nD\tsrc/b\n");
    machine.refuses("a", "mkdir secret; echo x > secret/key", &["is hidden"]);
    machine.refuses("b", "echo x > secret", &["is hidden"]);
    machine.refuses("c", "echo x > notes", &["is outside `only`"]);
}

#[test]
fn ignored_files_are_named_and_small_ones_stay_with_the_task() {
    let machine = Machine::new("");
    machine.output("printf '*.local\\n*.iso\\n/target\\n' > .gitignore; git commit -qam ignore");
    let script = "echo plan > src/plan.local; truncate -s 5M big.iso; mkdir -p target/deps
        touch target/deps/{1..1001}; echo note > target/note; echo hidden > .git/todo.md";
    let finished = machine.task("t", script);
    for (saved, names) in [
        (Saved::Whole, &["src/plan.local", ".git/todo.md"][..]),
        (Saved::Partly, &["target/"]),
        (Saved::No, &["big.iso"]),
    ] {
        let places = finished.outcome().ignored.iter().filter(|place| place.saved == saved);
        assert_eq!(Vec::from_iter(places.map(|place| &place.name)), names);
    }
    let saved = "cd ../state/v1/tasks/t/ignored; find . -type f | sort | xargs cat";
    assert_eq!(machine.output(saved), "hidden\nplan\nnote\n");
    let again =
        "cat src/plan.local; mkdir target; touch target/new own; echo own > .git/info/exclude";
    assert_eq!(machine.task("t --resume", again).stdout, "plan\n");
    assert_eq!(machine.output("cat ../state/v1/tasks/t/ignored/target/note"), "note\n");
    machine.task("t --resume", "test -e own");
    assert_eq!(machine.output(BRANCHES), "");
}

#[test]
fn what_setup_made_stays_off_the_branch_until_the_agent_touches_it() {
    let machine = Machine::new(
        r#"setup "echo gen | tee gen other > src/b; rm -f ci/job; mkdir -p target .git/hooks; tee target/x .git/hooks/h""#,
    );
    machine.task("idle", "true");
    assert_eq!(machine.output(BRANCHES), "");
    let finished = machine.task("first", "echo mine >> other; echo mine > src/a");
    assert_eq!(Vec::from_iter(&finished.outcome().from_setup), ["ci/job", "gen", "src/b"]);
    assert!(finished.outcome().ignored.is_empty());
    assert_eq!(machine.output("git diff --name-only main agent/first"), "other\nsrc/a\n");

    // The kept clone's work is older than the second `setup`, and still the agent's.
    machine.refuses("t", "echo mine > mine; rm src/a; echo >> envc.kdl", &["envc.kdl"]);
    machine.task("t --resume", "git checkout -q envc.kdl");
    assert_eq!(machine.output("git diff --name-status main agent/t"), "A\tmine\nD\tsrc/a\n");

    // The agent's edit of such a file outlasts the next `setup`: kept, handed off or ignored.
    let edit = "echo mine | tee -a gen src/b > target/x; echo >> envc.kdl";
    machine.refuses("again", edit, &["envc.kdl"]);
    for _ in 0..2 {
        let look = "git checkout -q envc.kdl; cat gen src/b target/x";
        assert_eq!(machine.task("again --resume", look).stdout, "gen\nmine\ngen\nmine\nmine\n");
    }
    machine.task("moved", "mv secret kept; git add gen");
    assert_eq!(machine.output("git diff --name-only main agent/moved"), "gen\nkept/key\n");
}
