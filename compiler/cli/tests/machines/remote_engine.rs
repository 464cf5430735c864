//! Tasks under a Docker Engine that does not share the files of this machine.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use envc_lints::{Cell, Target, enforcement_table};

use crate::harness::ENVC;
use crate::mirrors::{SYSTEM, shared_store};
use crate::*;

const SECRET: &str = "not-a-real-key-0f3a9c";

/// A repository, and an engine from which it is hidden, with the state, the store and envc.
struct Remote {
    project: Project,
    /// The engine ends when this one's standard input closes.
    keeper: Child,
    _folder: tempfile::TempDir,
}

impl std::ops::Deref for Remote {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        _ = self.keeper.wait();
    }
}

impl Remote {
    fn new() -> Self {
        let (mut project, folder) = (Project::on_system(SYSTEM), tempfile::tempdir().unwrap());
        project.output(
            "mkdir src ci ../data; echo one > src/a; echo two > src/b; echo test > ci/job; echo /out > .gitignore
            echo row > ../data/table; echo brief > ~/RULES.md",
        );
        project.commit();
        let script = r#"ip link set lo up
            for private in /run /etc/docker /opt/containerd "$@"; do mkdir -p "$private"; mount -t tmpfs t "$private"; done
            dockerd --data-root $PWD/data --bridge none --iptables=false -H unix://$PWD/socket > log 2>&1 & read -r _"#;
        let mut command = Command::new("unshare");
        command.args([
            "--mount",
            "--net",
            "--pid",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-ec",
            script,
            "sh",
        ]);
        command.args([project.path("../"), shared_store(), Path::new(ENVC).with_file_name("")]);
        let keeper = command.current_dir(&folder).stdin(Stdio::piped()).spawn().unwrap();
        project.set("DOCKER_HOST", format!("unix://{}/socket", folder.path().display()));
        project.set("RUN", format!("{ENVC} run --yes --runtime docker"));
        project.set("API_KEY", SECRET);
        let is_up = eventually(|| project.shell("docker version").code == 0);
        assert!(is_up, "{:?}", fs::read_to_string(folder.path().join("log")));
        Self { project, keeper, _folder: folder }
    }

    fn define(&self, body: &str) {
        self.project.define(&format!("image {{ {SYSTEM} }}\n{body}"));
        self.commit();
    }

    fn guest(&self, flags: &str, script: &str) -> Command {
        let mut command = self.script(&format!("exec $RUN {flags} -- bash -ec \"$SCRIPT\""));
        command.env("SCRIPT", script);
        command
    }

    fn task(&self, flags: &str, script: &str) -> Ran {
        let ran = run(&mut self.guest(flags, script));
        self.assert_no_container_is_left();
        ran
    }

    /// Returns once `script` has printed a line. Its messages go to `../messages`.
    fn start(&self, name: &str, script: &str) -> Child {
        let (mut guest, messages) =
            (self.guest(&format!("--task {name}"), script), self.path("../messages"));
        guest.stdout(Stdio::piped()).stderr(fs::File::create(messages).unwrap());
        let mut child = guest.spawn().unwrap();
        let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
        assert!(line.is_some(), "the task ended early: {}", self.read("../messages"));
        child
    }

    fn wait_until_saved(&self, task: &str, path: &str) {
        let saved = self.path(&format!("../state/v1/tasks/{task}/work/{path}"));
        assert!(eventually(|| saved.exists()), "{path} was not saved while the task ran");
    }

    fn assert_no_container_is_left(&self) {
        assert!(eventually(|| self.output("docker ps -aq").is_empty()), "a container is left");
    }
}

/// The build suite reads these calls, to check the table of targets against them.
fn tried(target: &str, topics: &str) {
    let column = Target::ALL.iter().position(|it| it.name.split(' ').any(|word| word == target));
    for topic in topics.split(' ') {
        let (_, cells) = enforcement_table().into_iter().find(|(it, _)| it.name == topic).unwrap();
        assert!(cells[column.unwrap()] <= Cell::HoldsInGuest, "{topic}");
    }
}

#[test]
#[ignore = "needs root, Docker and the Debian archive"]
fn a_task_gets_copies_and_its_work_comes_back() {
    let (host, server) = (Remote::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = server.local_addr().unwrap();
    std::thread::spawn(move || {
        server.incoming().for_each(|it| it.unwrap().write_all(b"served\n").unwrap())
    });
    host.define(&format!(
        r#"workspace {{ protect ci }}; mount "../data" at="/data"; mount "../data/table" at="/srv/one"
        keep "~/notes"; instructions "~/RULES.md"; setup "touch /tmp/set-up"; env NAME="value"
        network {{ forward db host="{address}" port=5000 }}
        audit reads=#true; resources shm="8MiB""#
    ));
    let script = r#"id -u; echo $NAME; cat /data/table /srv/one ~/RULES.md - < /dev/tcp/127.0.0.1/5000
        df --output=size /dev/shm | tail -1 | tr -d ' '; ls /sys/class/net | grep -c ^eth || true; test -e /tmp/set-up
        for file in /data/table /data/new /srv/one; do (echo x > $file) 2> /dev/null && echo wrote $file; done
        curl -sf https://refused.example || echo refused
        cat src/a > /dev/null; echo mine > src/a; git commit -qam mine; rm src/b; ln -s /etc/passwd src/link
        mkdir ~/notes out; echo kept > ~/notes/one; echo ignored > out/file"#;
    let ran = host.task("--task t", script).succeeds().says(&["Loading"]);
    assert_eq!(ran.stdout, "1000\nvalue\nrow\nrow\nbrief\nserved\n8192\n0\nrefused\n");
    assert_eq!(
        host.output("git diff --name-status HEAD agent/t"),
        "M\tsrc/a\nD\tsrc/b\nA\tsrc/link\n"
    );
    host.envc("log t --format json").prints(&["refused.example", "/usr/bin/curl", "src/a"]);
    assert_eq!(
        host.task("--task t --resume", "cat ~/notes/one src/a").succeeds().stdout,
        "kept\nmine\n"
    );
    host.task("--task u", "echo lax > ci/job").fails(125, &["`ci/job`"]);

    for body in [r#"mount "../data" at="/data" writable=#true"#, "workspace mode=bind { only src }"]
    {
        host.define(body);
        host.task("", "echo reached")
            .fails(125, &["target-cannot-enforce: A remote engine cannot"]);
    }
    tried("remote", "process network forward instructions workspace mount keep setup shm");
    tried("remote", "connections commands reads");
}

#[test]
#[ignore = "needs root, Docker and the Debian archive"]
fn a_running_task_is_reached_and_a_login_goes_both_ways() {
    let host = Remote::new();
    host.define(r#"login agent { keep "~/.agent/auth.json"; host "api.example" }"#);
    let mut task = host.start(
        "t",
        "echo first > ~/.agent/auth.json; echo mine > src/a; rm src/b; echo up; sleep 600",
    );
    let exec = |script: &str| host.output(&format!("$ENVC exec t -- bash -ec '{script}'"));
    host.envc("diff --task t").prints(&["+mine", "-two"]);
    host.envc("handoff t").succeeds();
    assert_eq!(host.output("git show agent/t:src/a"), "mine\n");
    host.output("echo stricter > ci/job; git commit -qam stricter");
    host.envc("sync t").succeeds().says(&["1 commit"]);
    assert_eq!(exec("git show envc/upstream:ci/job"), "stricter\n");
    host.envc("allow t api.example").succeeds();
    assert_eq!(host.output("docker logs $(docker ps -q) 2>&1 | grep -c mine || true"), "0\n");

    assert!(eventually(|| host.shell("grep -r first ../state/v1/logins").code == 0));
    let refresh = "cat ~/.agent/auth.json; echo second > ~/.agent/auth.json";
    assert_eq!(run(&mut host.guest("--task u", refresh)).succeeds().stdout, "first\n");
    assert!(eventually(|| exec("cat ~/.agent/auth.json") == "second\n"));

    exec("echo last > src/last");
    host.envc("stop t").succeeds();
    task.wait().unwrap();
    assert_eq!(host.output("git show agent/t:src/last"), "last\n");
    host.assert_no_container_is_left();
    tried("remote", "login");
}

#[test]
#[ignore = "needs root, Docker and the Debian archive"]
fn no_way_of_ending_loses_the_work() {
    let host = Remote::new();
    let exposed = r#"credential key { from env=API_KEY; expose env=KEY; ttl "3s" }"#;
    for (name, body, script, code) in [
        ("timeout", r#"resources timeout="3s""#, "trap '' TERM; sleep 600", 124),
        ("ttl", exposed, "test ${#KEY} = 21; sleep 600", 124),
        ("memory", r#"resources memory="128MiB""#, "tail /dev/zero", 137),
        ("processes", "resources processes=20", "while :; do sleep 600 & done", 137),
        (
            "disk",
            r#"resources disk="8MiB""#,
            "head -c 30M /dev/urandom > /tmp/large; sleep 600",
            137,
        ),
        ("root", "user root\nwaive agent-is-root reason=\"A test.\"", "test $(id -u) = 0", 0),
    ] {
        host.define(body);
        let ran = host.task(&format!("--task {name}"), &format!("echo {name} > src/a; {script}"));
        assert_eq!(ran.code, code, "{name}: {}", ran.stderr);
        assert_eq!(host.output(&format!("git show agent/{name}:src/a")), format!("{name}\n"));
    }

    host.define("");
    let mut task = host.start("broken", "echo saved > src/new; echo up; sleep 600");
    host.wait_until_saved("broken", "src/new");
    host.output("docker kill $(docker ps -q)");
    assert_eq!(task.wait().unwrap().code(), Some(125));
    assert!(host.read("../messages").contains("the connection to the container broke"));
    assert_eq!(host.output("git diff --name-status HEAD agent/broken"), "A\tsrc/new\n");

    let mut task = host.start("killed", "echo saved > src/new; echo up; sleep 600");
    host.wait_until_saved("killed", "src/new");
    task.kill().and_then(|()| task.wait()).unwrap();
    host.assert_no_container_is_left();
    assert!(eventually(|| host.shell("$ENVC ls; git show agent/killed:src/new").code == 0));
    tried("remote", "timeout credential ttl memory processes disk root");
}
