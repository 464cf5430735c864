//! A task that starts from a spare sees what it would in a new clone, and nothing of the last task.

use super::*;
use crate::workspace::manifest::can_watch;

/// All that a guest can tell of its clone, but times and the layout of packs.
const LOOK: &str = "find . -path ./.git/objects/pack -prune -o -printf '%p %y %m %l\\n' | grep -v refs/heads | sort
    find . -name .git -prune -o -type f -exec md5sum {} + | sort; cat .git/config
    git cat-file --batch-all-objects --batch-check='%(objecttype) %(objectname)' | grep -v ^commit
    git log --format=%s; git tag; git diff-files --name-only; git status --short; git fsck 2>&1";

impl Machine {
    fn spares(&self) -> usize {
        crate::free_spares(&self.path("state"), true).unwrap()
    }

    /// Compares the next task's clone with a new one. With `is_reused`, it must be a spare.
    #[track_caller]
    fn assert_as_new(&self, name: &str, is_reused: bool) {
        let stamps = "stat -c '%i %z' state/v1/spares/*/work/envc.kdl 2>/dev/null || true";
        let before = self.output(&format!("cd; {stamps}"));
        let seen = self.task(name, &format!("stat -c '%i %z' envc.kdl; {LOOK}")).stdout;
        let (stamp, seen) = seen.split_once('\n').unwrap();
        assert_eq!(before.contains(stamp), is_reused && can_watch(self.home.path()), "{name}");
        crate::free_spares(&self.path("state"), false).unwrap();
        assert_eq!(seen, self.task(&format!("{name}-new"), LOOK).stdout, "{name}");
    }
}

#[test]
fn nothing_that_a_guest_did_reaches_the_next() {
    for body in ["", "workspace { hide secret }"] {
        let machine = Machine::new(body);
        for (number, script) in [
            "true",
            "echo TRACE > src/a; git commit -qam a; git tag t; git config a.b TRACE; chmod 700 . src; chmod +x src/b",
            "mkdir -p target/x; echo TRACE | tee target/x/y .git/objects/pack/z .git/objects/info/z",
            "mv src moved; ln -s moved src; rm -r ci; echo TRACE > ci",
            "mv src x; mv ci src; mv x ci; mkfifo pipe; mkdir empty",
            "for it in .git/objects/pack/*; do chmod +w $it; echo TRACE >> $it; done",
            "rm -rf .git",
        ]
        .into_iter()
        .enumerate()
        {
            assert!(!machine.task(&format!("t{number}"), script).is_kept(), "{script}");
            machine.output("! grep -rqs TRACE ../state/v1/spares");
            machine.assert_as_new(&format!("after{number}"), true);
        }
        assert_eq!(machine.output("git show agent/t4:ci/a agent/t3:moved/b"), "one\ntwo\n");
    }
}

#[test]
fn a_spare_follows_the_checkout_and_keeps_no_other_history() {
    for body in ["", "workspace { hide secret }"] {
        let machine = Machine::new(body);
        machine.task("first", "true");
        for (number, (script, is_reused)) in [
            ("echo more >> src/a; git rm -qr ci; echo file > ci; ln -s src link", true),
            ("git tag -am note v1; rm ci link; mkdir -p ci/x link; touch ci/x/y link/z", true),
            ("git tag -d v1; chmod +x src/b", true),
            ("git reset -q --hard HEAD~2; echo other > other", true),
            ("echo 'src/* text eol=crlf' > .gitattributes", false),
        ]
        .into_iter()
        .enumerate()
        {
            machine.output(&format!("{script}; git add -A; git commit -qm c{number}"));
            machine.assert_as_new(&format!("t{number}"), is_reused);
        }
        machine.output("echo private > draft");
        machine.task("dirty --dirty", "test -e draft");
        machine.assert_as_new("clean", true);
    }
}

#[test]
fn a_clone_in_doubt_is_no_spare() {
    let mut machine = Machine::new("");
    machine.refuses("kept", "echo >> envc.kdl", &["envc.kdl"]);
    assert_eq!(machine.spares(), 0);
    machine.task("kept --resume", "git checkout -q envc.kdl");
    assert_eq!(machine.spares(), 0);

    machine.task("first", "true");
    machine
        .output("for it in ../state/v1/spares/*/manifest; do [ ! -e $it ] || echo x > $it; done");
    machine.assert_as_new("damaged", false);
    machine.body = "workspace { hide secret }".into();
    machine.assert_as_new("hidden", false);
}

#[test]
fn a_file_that_only_the_index_or_a_commit_left_is_still_work() {
    let machine = Machine::new("");
    let empty = "$(git hash-object -w /dev/null)";
    for (number, script) in [
        "git rm -q --cached src/a; git commit -qm gone".to_owned(),
        format!("git update-index --cacheinfo 100644,{empty},src/a; git commit -qm emptied"),
    ]
    .into_iter()
    .enumerate()
    {
        machine.task(&format!("t{number}"), &script);
        let look =
            format!("git rev-list --count main..agent/t{number}; git diff main agent/t{number}");
        assert_eq!(machine.output(&look), "2\n", "{script}");
    }
}

#[test]
fn a_change_that_keeps_the_size_and_the_time_is_still_work() {
    for (body, script) in [
        ("", "cp -p src/b src/a"),
        ("", "touch -r src/a ~/time; echo two > src/a; touch -r ~/time src/a"),
        ("setup \"true\"", "cp -p src/b src/a"),
        ("setup \"true\"", "mv src/b src/a"),
    ] {
        let machine = Machine::new(body);
        // Only the record of ctimes shows a time that was put back.
        if script.starts_with("touch") && !can_watch(machine.home.path()) {
            continue;
        }
        machine.task("t", script);
        assert_eq!(machine.output("git show agent/t:src/a"), "two\n", "{body}: {script}");
    }
}
