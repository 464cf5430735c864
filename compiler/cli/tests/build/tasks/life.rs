//! Signals, time limits and faults.

use super::*;

const SAVED: &str = "git show agent/t:src/a";

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_guest_has_its_submodules_ends_at_a_ttl_and_its_work_comes_back() {
    let body = r#"credential key { from env=API_KEY; expose env=KEY; scope read; ttl "3s" }
        workspace { submodules #true }"#;
    everywhere(body, |host| {
        host.output(
            "git init -q ../library; echo saved > ../library/file; git -C ../library add file; git -C ../library commit -qm one
            git -c protocol.file.allow=always submodule add -q ../library; git commit -qm library",
        );
        let ran = host.task("trap '' TERM; cat library/file > src/a; sleep 600");
        assert_eq!((ran.code, &*host.output(SAVED)), (124, "saved\n"));
    });
    tried("runc docker qemu", "ttl submodules");
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn if_envc_is_killed_the_guest_dies_and_the_next_command_salvages_its_work() {
    everywhere("resources processes=100", |host| {
        let mut task = host.start("echo saved > src/a; mkfifo /tmp/f; exec 3<>/tmp/f; echo ready; read -t 60 <&3; echo survived");
        if host.is_vm() {
            vm::assert_qemu_and_its_helpers_have_none_of_the_users_files(task.id());
        }
        let output = task.stdout.take().unwrap();
        task.kill().unwrap();
        task.wait().unwrap();
        // The pipe closes when the last process that has it is gone.
        assert_eq!(std::io::read_to_string(output).unwrap(), "");
        host.list_once_none_runs().prints(&["salvaged"]).says(&["on the branch agent/t"]);
        assert_eq!(host.output(SAVED), "saved\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_log_that_cannot_be_written_stops_the_task_and_one_that_is_altered_is_refused() {
    everywhere("", |host| {
        let mut task = host
            .start("echo saved > src/a; echo ready; while /bin/sleep 0.05; do :; done; sleep 600");
        // Past this size, writes by envc fail as on a full disk.
        let limit = fs::metadata(host.path("../state/v1/tasks/t/log")).unwrap().len() + 8000;
        host.output(&format!("prlimit --pid {} --fsize={limit}", task.id()));
        assert_eq!((task.wait().unwrap().code(), &*host.output(SAVED)), (Some(125), "saved\n"));

        host.envc("log t").succeeds();
        for (edit, phrase) in
            [("$d", "altered at its end"), ("3s/allowed/denied/", "just before line 4")]
        {
            host.output(&format!("sed -i '{edit}' ../state/v1/tasks/t/log"));
            host.envc("log t").fails(2, &[phrase]);
        }
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn what_cannot_start_says_why_and_leaves_no_task() {
    let body = r#"user root; waive agent-is-root reason=Test
        service db { run "echo no disk for $(id -un) $(id -u); exit 1"; ready "false" }"#;
    in_places(&chosen_or("root:runc user:runc user:docker root:podman"), body, |host| {
        let uid = if host.runtime == "docker" { host.uid } else { 0 };
        let output = format!("no disk for root {uid} envc:");
        host.task("echo reached").fails(125, &[&output, "the service `db` did not become ready"]);
    });
    in_places("root:runc user:runc", "", |host| {
        let with_broken_runc = |flags: &str| {
            let command = format!("$ENVC run {flags} -- echo reached");
            host.with_stand_in("runc", "echo broken >&2; exit 1", &command)
        };
        with_broken_runc("--runtime runc").fails(125, &["could not start the guest"]);
        assert_eq!(host.envc("ls").stdout.lines().count(), 1);
        assert_eq!(with_broken_runc("").succeeds().stdout, "reached\n");

        let report = host.envc("doctor").succeeds().stdout;
        assert_eq!(report.contains("absent  cpus"), host.uid != 0, "{report}");
        host.envc("run -- absent").fails(127, &["what its `image` installs", "with exit code 127"]);
    });
    tried("runc podman", "root");
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn collecting_the_store_leaves_a_running_tasks_root() {
    let host = Host::new("root:runc", "", &COMMON);
    let own = "export ENVC_STORE=$PWD/../store";
    host.output(&format!("{own}; mkdir -p $ENVC_STORE/v1; cp -a {0}/store/v1/blobs {0}/store/v1/records $ENVC_STORE/v1", *COMMON));
    let mut task = host.guest("--task t", "echo up; read -r _; git --version");
    let task = task.env("ENVC_STORE", host.path("../store")).stdin(Stdio::piped());
    let mut task = task.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(task.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "up");
    assert!(host.output(&format!("{own}; $ENVC gc --all 2>&1")).contains("what running tasks use"));
    drop(task.stdin.take());
    assert!(lines.next().unwrap().unwrap().starts_with("git version"));
    task.wait().unwrap();
    assert!(host.output(&format!("{own}; $ENVC gc --all")).contains("1 artifact"));
}
