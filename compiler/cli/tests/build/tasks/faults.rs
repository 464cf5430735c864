//! `run` is killed at many points, or its disk fills.

use super::*;
use crate::faults::kills::at_each;

/// One commit and one file that is not committed. Each task does other work.
const WORK: &str = "echo $1 > src/a; git commit -qam one; echo $1 > src/b; echo worked";

impl Host {
    /// With no step but those that envc itself names, any work is on one branch and all else is gone.
    fn assert_recovers(&self, name: &str, stopped: &Ran) {
        let listed = self.list_once_none_runs().stdout;
        if listed.contains("kept") {
            self.shell(&format!("$RUN --resume --task {name} -- true")).succeeds();
        }
        if stopped.stdout.contains("worked") {
            let branches = format!("$(git branch --list --format='%(refname)' 'agent/{name}*')");
            let work = self
                .output(&format!("for it in {branches}; do git show $it:src/a $it:src/b; done"));
            assert_eq!(work, format!("{name}\n{name}\n"), "{}", stopped.stderr);
        }
        let left = "git status --porcelain; find ../state -name spares -prune -o \\( -name work -o -path '*/running/*' \\) -print";
        assert_eq!(self.output(left), "");
        if listed.contains(name) {
            self.envc(&format!("log {name}")).succeeds();
            self.envc(&format!("rm {name}")).succeeds();
        }
        self.output("git fsck --no-dangling");
        assert_eq!(self.output(&format!("find ../state -path '*/tasks/*{name}*'")), "");
    }
}

#[test]
#[ignore = "needs root, runtimes, strace and the Debian archive"]
fn wherever_envc_is_killed_the_work_comes_back() {
    in_places("root:runc", "", |host| {
        let mut number = 0;
        let calls = ["/^rename", "/^mkdir", "/^unlink", "wait4"];
        let kills = at_each(&calls, "-o ../trace", |strace| {
            number += 1;
            let name = format!("t{number}x");
            let script = format!("exec {strace} $RUN --task {name} -- sh -c \"$WORK\" - {name}");
            let ran = run(host.script(&script).env("WORK", WORK));
            host.assert_recovers(&name, &ran);
            ran.code < 0
        });
        assert!(kills > 20, "{kills} kills");
    });
}

#[test]
#[ignore = "needs root, runtimes, strace and the Debian archive"]
fn so_it_does_if_git_dies_with_envc_while_it_holds_a_lock() {
    in_places("root:runc", "", |host| {
        for step in ["read-tree", "update-index", "index-pack", "update-ref"] {
            let git = format!(
                "[[ \" $* \" = *' {step} '* && -e $HOME/worked ]] || exec $REAL \"$@\"
                strace -o /dev/null -e 'inject=/^(rename|link):signal=KILL' $REAL \"$@\"; kill -9 $PPID"
            );
            let name = step.replace('-', "");
            let command = format!(
                "rm -f ../worked; mkdir -p ../state/v1; $RUN --task {name} -- sh -c '{WORK}; sleep 0.3' - {name} |
                while read -r line; do touch ../worked; echo $line; done"
            );
            let ran = host.with_stand_in("git", &git, &command);
            assert!(!ran.stderr.contains("Finished"), "{step} was not reached");
            host.assert_recovers(&name, &ran);
        }
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_guest_that_fills_the_disk_loses_no_work() {
    in_places("root:runc", "", |host| {
        let script = r#"mkdir ../state; mount -t tmpfs -o size=4m disk ../state
            $RUN --task t -- sh -c "$WORK; mkdir target; cat /dev/zero > target/all" - t && exit 1
            mount -o remount,size=64m ../state; $ENVC ls; $RUN --resume --task t -- true"#;
        let mut command = host.script("exec unshare -m sh -ec \"$SCRIPT\"");
        let said = run(command.env("SCRIPT", script).env("WORK", WORK)).succeeds().stderr;
        // envc's own watch on the disk may come first.
        assert!(said.contains("No space left") || said.contains("`disk` limit"), "{said}");
        assert_eq!(host.output("git show agent/t:src/a agent/t:src/b"), "t\nt\n");
    });
}

/// The suite of machines cuts a real VM's power. This plays the next boot.
#[test]
#[ignore = "needs root, runc and the Debian archive"]
fn after_a_restart_nothing_that_may_be_incomplete_is_used() {
    in_places("root:runc", "", |host| {
        // An image of its own, since its tree is spoilt.
        host.edit(
            "envc.kdl",
            "step folders",
            r#"step own { run "echo whole > /own" }; step folders"#,
        );
        host.commit();
        let mut task =
            host.start("echo 1 > src/a; git commit -qam one; : > src/b; echo up; sleep 600");
        task.kill().and_then(|()| task.wait()).unwrap();
        host.output(
            r#"sed -i 's/"boot_id": ".*"/"boot_id": "earlier"/' ../state/v1/tasks/t/task.json
            for own in $ENVC_STORE/v1/artifacts/root-*/*/own; do : > $own; ln -sfn earlier ${own%/own}.unsynced; done"#,
        );
        host.output("flock ../state/v1/tasks/t/lock true");
        host.task_with("--resume", "echo began")
            .fails(125, &["`src/b` is empty", "may be damaged"]);
        assert_eq!(host.output("git show agent/t:src/a agent/t:src/b"), "1\ntwo\n");

        let resumed = host.task_with("--task t --resume", "cat /own; echo 2 > src/b").succeeds();
        assert_eq!(resumed.stdout, "whole\n");
        assert_eq!(host.output("git show agent/t:src/b"), "2\n");
    });
}
