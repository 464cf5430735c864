//! A clone is deleted only when all that the agent made is on a branch.

use super::*;

const SUBMODULE: &str =
    "git init -q ../lib; echo v1 > ../lib/file; git -C ../lib add .; git -C ../lib commit -qm lib
    git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib";

#[test]
fn whatever_no_branch_holds_is_named_and_keeps_the_clone() {
    let machine = Machine::new("");
    machine.output(SUBMODULE);
    let helpers =
        "aside() { echo x > src/a; git commit -qam x; }; back() { git reset -q --hard HEAD~; }";
    for (number, (script, phrase)) in [
        ("aside; git tag try; back", "`refs/tags/try` has commits"),
        ("aside; git tag try; git pack-refs --all; back", "`refs/tags/try` has commits"),
        ("aside; git update-ref refs/remotes/o/x HEAD; back", "`refs/remotes/o/x` has"),
        ("git tag -a v1 -m notes", "`refs/tags/v1` has a message"),
        ("git tag b $(echo x | git hash-object -w --stdin)", "`refs/tags/b` has a message or a file"),
        ("git notes add -m why", "`refs/notes/commits` has commits"),
        ("echo x > lib/fix.c", "there are files in the submodule `lib`"),
        ("rmdir lib; echo x > lib", "there are files in the submodule `lib`"),
        ("git init -q src", "`src/` is a repository of its own"),
        ("git init -q target/x; git -C target/x commit -qm x --allow-empty", "`target/x/` is a repository"),
        ("mv .git ~/g; echo gitdir: ~/g > .git", "`.git` cannot be read"),
        ("echo y > src/a; git stash -q; aside; ! git stash pop -q", "a conflict is unresolved"),
        ("git switch -q --detach; aside; git switch -q -", "the detached"),
        (
            "git switch -qc o; echo o > src/a; git commit -qam o; git switch -q -; aside; ! git rebase o",
            "a rebase is unfinished",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        machine.task(&format!("k{number}"), &format!("{helpers}; {script}")).is_kept_for(&[phrase]);
    }
}

#[test]
fn a_stash_and_the_work_in_other_repositories_are_kept_beside_the_branch() {
    let mut machine = Machine::new("workspace { submodules #true }");
    machine.output(SUBMODULE);
    assert_eq!(machine.task("look", "cat lib/file; git status --short").stdout, "v1\n");
    let script = "echo aside > src/b; git stash -q; echo v2 > lib/file; git init -q nested; touch nested/x; echo done > src/a";
    machine.task("t", script).is_kept_for(&[
        "`refs/stash` has commits",
        "the submodule `lib` has changes",
        "`nested/` is a repository",
    ]);
    let work = machine.output("git show agent/t:src/a; cat ../state/v1/tasks/t/work/lib/file");
    assert_eq!(work, "done\nv2\n");
    let committed = "git init -q inner; git -C inner commit -qm x --allow-empty; git add -A; git commit -qm inner";
    machine.task("inner", committed).is_kept_for(&["`inner/` is a repository"]);

    machine.body = "workspace { submodules #true; hide secret }".into();
    machine.does_not_start("t --resume", "`only` or `hide` has changed");
    let tasks = Tasks::open(&machine.path("state")).unwrap();
    tasks.remove("t", &machine.path("shop"), true).unwrap();
    assert!(!machine.path("state/v1/tasks/t").exists());
}

#[test]
fn a_kept_clone_is_harmless_to_look_at_and_whole_on_resume() {
    let machine = Machine::new("");
    let script = "git init -q ~/s; git -C ~/s commit -qm start --allow-empty
        git -c protocol.file.allow=always submodule -q add ~/s lib; git -C lib commit -qm inner --allow-empty
        git worktree add -q target/w -b w; git remote add up https://git.example/up
        git init -q --bare target/b; git -C target/b config core.bare false
        for it in . lib target/b; do git -C $it config core.fsmonitor 'touch ~/ran'; done
        mkdir trap; echo gitdir: ../target/b > trap/.git";
    machine.task("t", script);
    let look = "cd ../state/v1/tasks/t/work; for it in . lib trap; do git -C $it status >&2; done; git -C lib log -1 --format=%s";
    assert_eq!(machine.output(look), "inner\n");
    assert!(!machine.path("ran").exists());
    let again = "git -C lib log -1 --format=%s; git -C target/w branch --show-current; git remote";
    assert_eq!(machine.task("t --resume", again).stdout, "inner\nw\nup\n");
}
