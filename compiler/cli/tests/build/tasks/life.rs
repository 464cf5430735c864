//! Signals, terminals, time limits and faults.

use super::*;

const WORK_THEN_WAIT: &str = "echo saved > src/a; echo ready; sleep 600";
const SAVED: &str = "git show agent/t:src/a";

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_signal_or_the_time_limit_stops_the_guest_and_the_work_comes_back() {
    everywhere("", |host| {
        let mut task = host.start(WORK_THEN_WAIT);
        assert!(host.envc("ls").stdout.contains("running"));
        assert_eq!(
            host.envc("exec t -- sh -c 'id -u; cat src/a; exit 3'").stdout,
            format!("{}\nsaved\n", host.guest_uid())
        );
        host.shell(&format!("kill -TERM {}", task.id()));
        assert_eq!((task.wait().unwrap().code(), &*host.shell(SAVED)), (Some(143), "saved\n"));
        assert!(host.logged("t", "exec").contains(&"allowed /usr/bin/id".into()));

        host.define("resources timeout=\"3s\"");
        let ran = run(&mut host.guest("--task slow", &format!("trap '' TERM; {WORK_THEN_WAIT}")));
        assert_eq!((ran.code, &*host.shell("git show agent/slow:src/a")), (124, "saved\n"));
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn if_envc_is_killed_the_guest_dies_and_the_next_command_salvages_its_work() {
    everywhere("resources processes=100", |host| {
        let mut task = host.start("echo saved > src/a; echo ready; sleep 60; echo survived");
        let output = task.stdout.take().unwrap();
        task.kill().unwrap();
        task.wait().unwrap();
        // The pipe closes when the last process that has it is gone.
        assert_eq!(std::io::read_to_string(output).unwrap(), "");
        let listed = (0..100)
            .map(|_| host.envc("ls"))
            .find(|listed| !listed.stdout.contains("running"))
            .unwrap();
        assert!(
            listed.stdout.contains("salvaged") && listed.stderr.contains("on the branch agent/t"),
            "{}",
            listed.stderr
        );
        assert_eq!(host.shell(SAVED), "saved\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_log_that_cannot_be_written_stops_the_task_and_one_that_is_altered_is_refused() {
    everywhere("", |host| {
        let mut task = host
            .start("echo saved > src/a; echo ready; while /bin/sleep 0.05; do :; done; sleep 600");
        // Past this size, writes by envc fail as on a full disk.
        let limit = fs::metadata(host.path("state/v1/tasks/t/log")).unwrap().len() + 8000;
        host.shell(&format!("prlimit --pid {} --fsize={limit}", task.id()));
        assert_eq!((task.wait().unwrap().code(), &*host.shell(SAVED)), (Some(125), "saved\n"));

        host.envc("log t").succeeds();
        for (edit, phrase) in
            [("$d", "altered at its end"), ("3s/allowed/denied/", "just before line 4")]
        {
            host.shell(&format!("sed -i '{edit}' ../state/v1/tasks/t/log"));
            host.envc("log t").fails(2, &[phrase]);
        }
    });
}

#[test]
#[ignore = "needs root, runtimes, tmux and the Debian archive"]
fn a_terminal_resizes_and_takes_ctrl_c() {
    everywhere("", |host| {
        host.shell(
            r#"t() { tmux -S ../tmux "$@"; }; trap 't kill-server' EXIT
            see() { for _ in $(seq 300); do t capture-pane -p | grep -q "$1" && return; sleep 0.1; done; t capture-pane -p >&2; exit 1; }
            SHELL=/bin/sh t new-session -d -x 100 -y 30 '$RUN; echo "ended with $?"; sleep 60'
            see 'agent@envc'
            t send-keys 'stty size' Enter; see '^30 100'
            t resize-window -x 90 -y 25
            t send-keys 'until [ "$(stty size)" = "25 90" ]; do sleep 0.1; done; echo re$((1+1))sized; sleep 600' Enter; see re2sized
            t send-keys C-c; t send-keys 'exit 5' Enter; see 'ended with 5'"#,
        );
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn what_cannot_start_says_why_and_leaves_no_task() {
    everywhere("service db { run \"echo no disk; exit 1\"; ready \"false\" }", |host| {
        host.task("echo reached").fails(125, &["no disk", "the service `db` did not become ready"]);
    });
    in_places("root:runc user:runc", "", |host| {
        let with_broken_runc = |flags: &str| {
            host.with_stand_in(
                "runc",
                "echo broken >&2; exit 1",
                &format!("$ENVC run {flags} -- echo reached"),
            )
        };
        with_broken_runc("--runtime runc").fails(125, &["could not start the guest"]);
        assert_eq!(host.envc("ls").stdout.lines().count(), 1);
        assert_eq!(with_broken_runc("").succeeds().stdout, "reached\n");

        let report = host.envc("doctor").succeeds().stdout;
        assert_eq!(report.contains("absent  cpus"), host.uid != 0, "{report}");
        host.envc("run -- absent").fails(127, &["what its `image` installs", "with exit code 127"]);
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn collecting_the_store_leaves_a_running_tasks_root() {
    let host = Host::new("root:runc", "", common());
    let own = "export ENVC_STORE=$PWD/../store";
    host.shell(&format!("{own}; mkdir -p $ENVC_STORE/v1; cp -a ../common/store/v1/blobs ../common/store/v1/records $ENVC_STORE/v1"));
    let mut task = host.guest("--task t", "echo up; read -r _; git --version");
    let task = task.env("ENVC_STORE", host.path("store")).stdin(Stdio::piped());
    let mut task = task.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(task.stdout.take().unwrap()));
    assert_eq!(lines.next().unwrap().unwrap(), "up");
    assert!(host.shell(&format!("{own}; $ENVC gc --all 2>&1")).contains("what running tasks use"));
    drop(task.stdin.take());
    assert!(lines.next().unwrap().unwrap().starts_with("git version"));
    task.wait().unwrap();
    assert!(host.shell(&format!("{own}; $ENVC gc --all")).contains("1 artifact"));
}
