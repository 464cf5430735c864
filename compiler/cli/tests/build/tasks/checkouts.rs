//! A task belongs to one repository, whatever becomes of its checkout.

use super::*;

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn one_name_in_two_repositories_is_two_tasks() {
    in_places("user:runc", "", |host| {
        host.output("git clone -q . ../other");
        host.task("echo first > src/a; git stash -q").succeeds();
        let other = |line: &str| host.shell(&format!("cd ../other; {line}"));
        other("$RUN --resume --task t -- true").fails(125, &["this repository has no task `t`"]);
        other("$RUN --resume -- true").fails(125, &["no task to resume"]);
        other("$ENVC rm --force t").fails(2, &["this repository has no task `t`"]);
        other("$RUN --task t -- sh -c 'echo second > src/a; exit 7'").fails(7, &["agent/t"]);
        other("$ENVC log t").succeeds().prints(&["exited with 7"]);
        host.envc("log t").succeeds().prints(&["exited with 0"]);
        host.shell("cd; $ENVC log t").fails(2, &["t.1 belongs to", "t.2 belongs to"]);
        other("$ENVC rm t").succeeds();

        let moved = "cd; mv shop moved; mkdir shop; cd moved; $RUN --resume -- git stash pop -q; git show agent/t:src/a";
        assert_eq!(host.output(moved), "first\n");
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
            host.output(&format!("cd ../state/v1/tasks/t; {damage}; touch ../../running/t"));
            assert!(host.envc("ls").succeeds().stdout.contains("unreadable"), "{damage}");
            host.task("true").fails(125, &["task.json", "envc rm --force"]);
            host.envc("rm t").fails(3, &["task.json"]);
            assert_eq!(host.output("cat ../state/v1/tasks/t/work/src/a"), "WORK\n");
        }
        host.envc("rm --force t").succeeds();
        host.task("true").succeeds();
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn uncommitted_changes_are_named_or_included() {
    in_places("user:runc", "workspace { hide secret }", |host| {
        assert!(!host.task_with("", "true").succeeds().stderr.contains("Leaving out"));
        host.output(
            "echo edit > src/a; mkdir target; touch new target/x secret/new; git init -q nested",
        );
        let said = host.task_with("", "test ! -e new").succeeds().stderr;
        let left_out = "2 uncommitted changes, which --dirty would include: src/a, new\n";
        assert!(said.contains(left_out), "{said}");
        let ran = host.task_with("--dirty --task t", "rm new; ! ls target nested").succeeds();
        assert!(!ran.says(&["in other repositories: nested"]).stderr.contains("--dirty"));
        assert_eq!(host.output("git diff --name-only main agent/t~"), "new\nsrc/a\n");
    });
    in_places("root:runc", "", |host| {
        host.output("chown -R 1234 .");
        host.task("true").fails(125, &["safe.directory"]);
    });
}
