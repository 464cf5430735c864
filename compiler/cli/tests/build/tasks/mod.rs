//! `envc run` under real runtimes. Each test of a limit runs in every one of [`PLACES`].

mod calls;
mod checkouts;
mod confinement;
mod engines;
mod faults;
mod handoff;
mod life;
mod limits;
mod network;
mod newcomer;
mod probe;
mod terminal;
mod unsaved;
mod vm;

use std::process::Child;
use std::sync::OnceLock;

use tempfile::TempDir;

use crate::*;

pub(crate) const USER: u32 = 60103;
pub(crate) const IMAGE: &str = "image { debian trixie; apt git curl ca-certificates mount }";

/// Who runs a task, and with which runtime. `TASK_PLACES` names others.
const PLACES: &str = "root:runc user:runc user:docker user:qemu";

/// A repository with a definition, and the user and the runtime of its tasks.
struct Host {
    folder: TempDir,
    uid: u32,
    runtime: String,
}

/// Holds the lock, and an envc and a store that the ordinary user can reach.
fn common() -> &'static PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let project = Project::online();
        project.define(IMAGE);
        project.build("--target vm");
        let (folder, store) = (std::env::temp_dir().join("envc-task-tests"), shared_store());
        let script = format!(
            "to={0}; test -O $to || {{ rm -rf $to; mkdir -m 755 $to; }}; install -m 755 $ENVC $to/envc; install -m 644 envc.lock $to
            mkdir -p $to/bin $to/store/v1/blobs/sha256; install -m 755 \"$(command -v docker)\" $to/bin || true
            printf '[storage]\\ndriver=\"overlay\"\\ngraphroot=\"%s/podman\"\\nrunroot=\"%s/run\"\\n[storage.options.overlay]\\nskip_mount_home=\"true\"' $to $to > $to/storage.conf
            for h in $(sed -n 's/.* sha256=\"\\(.*\\)\"/\\1/p' envc.lock); do cp -pn {1}/v1/blobs/sha256/$h $to/store/v1/blobs/sha256 || true; done
            chown -R {USER}:{USER} $to/store",
            folder.display(),
            store.display()
        );
        project.shell(&script).succeeds();
        run(&mut Host::new("user:runc", "", &folder).command("$ENVC build --target oci,vm")).succeeds();
        folder
    })
}

fn everywhere(body: &str, test: impl Fn(&Host)) {
    in_places(&std::env::var("TASK_PLACES").unwrap_or(PLACES.into()), body, test);
}

/// Podman is started by the same code as Docker, so it gets only the tests of what an engine does.
fn also_under_podman(body: &str, test: impl Fn(&Host)) {
    in_places(&std::env::var("TASK_PLACES").unwrap_or(format!("{PLACES} root:podman")), body, test);
}

/// For what the gateway or the hand-off decides, once another test has shown that a VM reaches them.
fn in_containers(body: &str, test: impl Fn(&Host)) {
    let places = "root:runc user:runc user:docker root:podman";
    in_places(&std::env::var("TASK_PLACES").unwrap_or(places.into()), body, test);
}

/// For what happens on the host, whatever ran the guest. A VM would only add minutes.
fn on_any_runtime(body: &str, test: impl Fn(&Host)) {
    in_places(&std::env::var("TASK_PLACES").unwrap_or("root:runc user:runc".into()), body, test);
}

#[expect(clippy::print_stdout, reason = "a failure shows where it was")]
fn in_places(places: &str, body: &str, test: impl Fn(&Host)) {
    assert!(!places.trim().is_empty(), "TASK_PLACES is empty, so nothing would be tested");
    for place in places.split_whitespace() {
        println!("as {place}");
        let host = Host::new(place, body, common());
        test(&host);
        host.assert_nothing_is_left();
    }
}

impl Host {
    fn new(place: &str, body: &str, common: &std::path::Path) -> Self {
        let (user, runtime) = place.split_once(':').unwrap();
        let uid = if user == "root" { 0 } else { USER };
        let host = Self { folder: tempfile::tempdir().unwrap(), uid, runtime: runtime.into() };
        std::os::unix::fs::chown(host.folder.path(), Some(uid), Some(uid)).unwrap();
        std::os::unix::fs::symlink(common, host.path("common")).unwrap();
        fs::create_dir(host.path("repo")).unwrap();
        std::os::unix::fs::chown(host.path("repo"), Some(uid), Some(uid)).unwrap();
        host.shell(
            "git init -q -b main && git config user.name Tester && git config user.email tester@envc.example
            mkdir -p src ci secret && echo one > src/a && echo two > src/b && echo test > ci/job && echo treasure > secret/key
            echo /target > .gitignore && cp ../common/envc.lock .",
        );
        host.define(body);
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn is_vm(&self) -> bool {
        self.runtime == "qemu"
    }

    fn has_engine(&self) -> bool {
        ["docker", "podman"].contains(&&*self.runtime)
    }

    /// Docker cannot show one uid as another.
    fn guest_uid(&self) -> u32 {
        if self.runtime == "docker" && self.uid != 0 { self.uid } else { 1000 }
    }

    /// Writes the definition, and commits everything.
    fn define(&self, body: &str) {
        let text = format!("envc 1\nenvironment agent {{\n    {IMAGE}\n{body}\n}}\n");
        run(self
            .command("printf %s \"$TEXT\" > envc.kdl; git add -A; git commit -qm definition")
            .env("TEXT", text))
        .succeeds();
    }

    fn command(&self, script: &str) -> Command {
        let mut command = Command::new("setpriv");
        let id = self.uid.to_string();
        command.args(["--reuid", &id, "--regid", &id, "--clear-groups", "sh", "-ec", script]);
        let (envc, store) = match self.uid {
            0 => (ENVC.into(), shared_store()),
            _ => (self.path("common/envc"), self.path("common/store")),
        };
        command
            .current_dir(self.path("repo"))
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/usr/sbin:/bin")
            .stdin(Stdio::null());
        command
            .env("RUN", format!("{} run --runtime {}", envc.display(), self.runtime))
            .env("ENVC", envc)
            .env("ENVC_STORE", store)
            .env("ENVC_STATE", self.path("state"))
            .env("HOME", self.path(""));
        command
            .env("ENVC_SOURCE_APT_SNAPSHOT", "none")
            .env("SSL_CERT_FILE", self.path("roots.pem"));
        match &*self.runtime {
            "docker" => {
                command.env("DOCKER_HOST", &crate::docker::docker().host);
                command.env(
                    "PATH",
                    format!("{}:/usr/bin:/usr/sbin:/bin", common().join("bin").display()),
                )
            }
            "podman" => command.env("CONTAINERS_STORAGE_CONF", common().join("storage.conf")),
            _ => &mut command,
        };
        command
    }

    /// On the host. It must succeed.
    #[track_caller]
    fn shell(&self, script: &str) -> String {
        run(&mut self.command(script)).succeeds().stdout
    }

    fn envc(&self, arguments: &str) -> Ran {
        run(&mut self.command(&format!("exec $ENVC {arguments}")))
    }

    fn run(&self, arguments: &str) -> Ran {
        run(&mut self.command(&format!("exec $RUN {arguments}")))
    }

    fn guest(&self, flags: &str, script: &str) -> Command {
        let mut command = self.command(&format!("exec $RUN --yes {flags} -- bash -c \"$SCRIPT\""));
        command.env("SCRIPT", script).env("API_KEY", SECRET);
        command
    }

    /// Runs `command` where `program` is a script, which has the real one as `$REAL`.
    fn with_stand_in(&self, program: &str, script: &str, command: &str) -> Ran {
        let place = format!(
            "mkdir -p ../bin; printf '#!/bin/bash\\nREAL=%s\\n%s\\n' $(command -v {program}) \"$SCRIPT\" > ../bin/{program}
            chmod +x ../bin/{program}; export PATH=$HOME/bin:$PATH; {command}"
        );
        run(self.command(&place).env("SCRIPT", script).env("API_KEY", SECRET))
    }

    /// Runs `script` in a guest, as the task `t`.
    fn task(&self, script: &str) -> Ran {
        run(&mut self.guest("--task t", script))
    }

    /// Starts the task `t`, and returns once `script` has printed a line.
    fn start(&self, script: &str) -> Child {
        let mut child = self
            .guest("--task t", script)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut line = String::new();
        std::io::BufRead::read_line(
            &mut std::io::BufReader::new(child.stdout.as_mut().unwrap()),
            &mut line,
        )
        .unwrap();
        assert!(!line.is_empty(), "the task ended early");
        child
    }

    /// Each entry of a kind as `verdict target`.
    fn logged(&self, task: &str, kind: &str) -> Vec<String> {
        let lines = self.envc(&format!("log {task} --format json")).succeeds().stdout;
        let entries = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let observer = if (self.is_vm() || self.has_engine()) && ["exec", "read"].contains(&kind) {
            "guest"
        } else {
            "host"
        };
        entries
            .filter(|entry| entry["kind"] == kind)
            .inspect(|entry| assert!(entry["time"].is_string() && entry["observer"] == observer))
            .map(|entry| format!("{} {}", entry["verdict"], entry["target"]).replace('"', ""))
            .collect()
    }

    /// No process, mount or scratch folder, but for clones that were kept on purpose.
    fn assert_nothing_is_left(&self) {
        let here = self.path("").display().to_string();
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let mut mounts = processes
            .filter_map(|process| fs::read_to_string(process.path().join("mountinfo")).ok());
        assert!(!mounts.any(|table| table.contains(&here)), "a process or a mount is left");
        for task in fs::read_dir(self.path("state/v1/tasks")).into_iter().flatten().flatten() {
            let record = fs::read_to_string(task.path().join("task.json")).unwrap();
            assert!(record.contains("\"cgroups\": []"), "{record}");
            let scratch = ["run", "overlay"]
                .into_iter()
                .chain(["work", "git"].into_iter().filter(|_| !record.contains("\"kept\"")));
            scratch.for_each(|name| assert!(!task.path().join(name).exists(), "{name} is left"));
        }
    }
}

pub(crate) const SECRET: &str = "not-a-real-key-0f3a9c";
