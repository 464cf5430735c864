//! A task belongs to one repository, whatever becomes of its checkout.

use std::io::Write;

use super::*;

impl Host {
    /// Runs `meanwhile` on the host between the guest's work and its end.
    fn task_during(&self, flags: &str, meanwhile: &str) -> Ran {
        let script = "echo WORK > src/a; git commit -qam work; echo MORE > src/b; echo; read -r _";
        let mut guest = self.guest(&format!("--task t {flags}"), script);
        let piped = guest.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        self.shell(meanwhile);
        child.stdin.take().unwrap().write_all(b"\n").unwrap();
        let output = child.wait_with_output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into();
        Ran { code: output.status.code().unwrap(), stdout: String::new(), stderr }
    }

    #[track_caller]
    fn assert_has_work(&self, repository: &str) {
        let look = format!(
            "cd {repository}; git fsck --no-dangling >&2; git show agent/t:src/a agent/t:src/b agent/t:secret/key"
        );
        assert_eq!(self.shell(&look), "WORK\nMORE\ntreasure\n");
    }
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn work_is_handed_off_whatever_became_of_the_checkout() {
    let prune = "git reset -q --hard; git rm -qr secret src; git commit -q --amend -m other
        git reflog expire --expire=now --all; git gc -q --prune=now";
    for body in ["", "workspace { hide secret }"] {
        in_places("user:runc", body, |host| {
            host.shell("echo dirty > ci/job");
            host.task_during("--dirty", prune).succeeds();
            host.assert_has_work(".");
        });
        in_places("user:runc", body, |host| {
            let said =
                host.task_during("", "cd ..; mv repo moved; git init -q repo").succeeds().stderr;
            assert!(said.contains("moved/.git"), "{said}");
            host.assert_has_work("../moved");
            assert_eq!(host.shell("git branch"), "");
        });
        in_places("user:runc", body, |host| {
            let removal = "cd ..; git clone -q repo again; rm -rf repo; mkdir repo";
            host.task_during("", removal).fails(125, &["no longer at", "work.bundle"]);
            host.shell("git init -q; git fetch -q ../state/v1/tasks/t/work.bundle agent/t:agent/t");
            host.assert_has_work(".");
            host.shell("cd ../again; $RUN --resume --task t -- true");
            host.assert_has_work("../again");
        });
    }
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn one_name_in_two_repositories_is_two_tasks() {
    in_places("user:runc", "", |host| {
        host.shell("git clone -q . ../other");
        host.task("echo first > src/a; git stash -q").succeeds();
        let other = |line: &str| run(&mut host.command(&format!("cd ../other; {line}")));
        other("$RUN --resume --task t -- true").fails(125, &["this repository has no task `t`"]);
        other("$RUN --resume -- true").fails(125, &["no task to resume"]);
        other("$ENVC rm --force t").fails(2, &["this repository has no task `t`"]);
        other("$RUN --task t -- sh -c 'echo second > src/a; exit 7'").fails(7, &["agent/t"]);
        assert!(other("$ENVC log t").succeeds().stdout.contains("exited with 7"));
        assert!(host.envc("log t").succeeds().stdout.contains("exited with 0"));
        run(&mut host.command("cd; $ENVC log t")).fails(2, &["t.1 belongs to", "t.2 belongs to"]);
        other("$ENVC rm t").succeeds();

        let moved = "cd; mv repo moved; mkdir repo; cd moved; $RUN --resume -- git stash pop -q; git show agent/t:src/a";
        assert_eq!(host.shell(moved), "first\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_task_whose_record_cannot_be_read_keeps_its_name_and_its_work() {
    in_places("user:runc", "", |host| {
        host.task("echo WORK > src/a; echo >> envc.kdl").fails(125, &["Kept"]);
        for damage in
            ["sed -i 's/\"version\": 1/\"version\": 2/' task.json", ": > task.json", "rm task.json"]
        {
            host.shell(&format!("cd ../state/v1/tasks/t; {damage}; touch ../../running/t"));
            assert!(host.envc("ls").succeeds().stdout.contains("unreadable"), "{damage}");
            host.task("true").fails(125, &["task.json", "envc rm --force"]);
            host.envc("rm t").fails(3, &["task.json"]);
            assert_eq!(host.shell("cat ../state/v1/tasks/t/work/src/a"), "WORK\n");
        }
        host.envc("rm --force t").succeeds();
        host.task("true").succeeds();
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn uncommitted_changes_are_named_or_included() {
    in_places("user:runc", "workspace { hide secret }", |host| {
        assert!(!run(&mut host.guest("", "true")).succeeds().stderr.contains("Leaving out"));
        host.shell(
            "echo edit > src/a; mkdir target; touch new target/x secret/new; git init -q nested",
        );
        let said = run(&mut host.guest("", "test ! -e new")).succeeds().stderr;
        assert!(
            said.contains("2 uncommitted changes, which --dirty would include: src/a, new\n"),
            "{said}"
        );
        let said = run(&mut host.guest("--dirty --task t", "rm new; ! ls target nested"))
            .succeeds()
            .stderr;
        assert!(
            said.contains("in other repositories: nested") && !said.contains("--dirty"),
            "{said}"
        );
        assert_eq!(host.shell("git diff --name-only main agent/t~"), "new\nsrc/a\n");
    });
    in_places("root:runc", "", |host| {
        host.shell("chown -R 1234 .");
        host.task("true").fails(125, &["safe.directory"]);
    });
}

#[test]
#[ignore = "needs root, runtimes, jq and the Debian archive"]
fn a_clone_that_the_first_release_kept_is_resumed() {
    in_places("user:runc", "", |host| {
        host.task("echo WORK > src/a; echo MORE > src/b; echo >> envc.kdl").fails(125, &["Kept"]);
        // Leaves only what that release stored.
        let fields = ".repository, .plan.secrets, .plan.mount_points, .plan.clone.origin.common_id, \
            .outcome.advice, .outcome.moved_to, .outcome.ignored, .outcome.from_setup";
        host.shell(&format!(
            "cd ../state/v1/tasks/t; jq 'del({fields})' task.json > old; mv old task.json
            rm -rf git/history git/aside; printf %s ~/repo/.git/objects > git/objects/info/alternates"
        ));
        run(&mut host.guest("--resume", "git checkout -q envc.kdl")).succeeds();
        host.assert_has_work(".");
    });
}
