//! `envc run` under real runtimes. Each test of a limit runs in every one of [`PLACES`].

mod allow;
mod calls;
mod checkouts;
mod collector;
mod confinement;
mod engines;
mod faults;
mod handoff;
mod life;
mod limits;
mod logins;
mod machine;
mod network;
mod newcomer;
mod probe;
mod session;
mod terminal;
mod traced;
mod vm;
mod work;

use std::io::{BufRead, BufReader};
use std::process::Child;
use std::sync::LazyLock;

use crate::*;

pub(crate) const USER: u32 = 60103;
pub(crate) const SECRET: &str = "not-a-real-key-0f3a9c";

/// Who runs a task, and with which runtime. `TASK_PLACES` names others.
const PLACES: &str = "root:runc user:runc user:docker user:qemu";

/// Gives the image folders that are the guest's own.
const FOLDERS: &str = r#"step folders { user agent; run "mkdir ~/image; cd ~/image; mkdir -p nested/a/b nested/fixed point above/mount large; echo one > nested/a/b/file; echo two > nested/fixed/file; chmod 555 nested/fixed; cd large; touch $(seq 200)" }"#;

/// A repository with a definition, and the user and the runtime of its tasks.
struct Host {
    project: Project,
    uid: u32,
    runtime: String,
    /// The only one that its gateway trusts.
    authority: Authority,
}

impl std::ops::Deref for Host {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

/// Holds the lock, and an envc and a store that the ordinary user can reach.
static COMMON: LazyLock<String> = LazyLock::new(|| {
    let project = Project::on_system(SYSTEM);
    project.define(&format!("image {{ {SYSTEM}; {FOLDERS} }}"));
    let image = project.envc("build --target oci,vm --format json").artifacts().remove(0);
    let folder = std::env::temp_dir().join("envc-task-tests").display().to_string();
    project.output(&format!(
        "to={folder}; test -O $to || {{ rm -rf $to; mkdir -m 755 $to; }}; install -m 644 envc.lock $to
        install -D -m 755 $ENVC $to/bin/envc; install -m 755 \"$(command -v docker)\" $to/bin || true
        printf '[storage]\\ndriver=\"overlay\"\\ngraphroot=\"%s/podman\"\\nrunroot=\"%s/run\"\\n[storage.options.overlay]\\nskip_mount_home=\"true\"' $to $to > $to/storage.conf"
    ));
    project.lend(&format!("{folder}/store"), USER, Some(&image));
    Host::new("user:runc", "", &folder).envc("build --target oci,vm").succeeds();
    folder
});

/// A VM takes seconds to boot, so each test that uses this puts all it can into one guest.
fn everywhere(body: &str, test: impl Fn(&Host)) {
    in_places(&chosen_or(PLACES), body, test);
}

/// Podman is started by the same code as Docker, so it gets only the tests of what an engine does.
fn also_under_podman(body: &str, test: impl Fn(&Host)) {
    in_places(&chosen_or(&format!("{PLACES} root:podman")), body, test);
}

/// For what no VM does differently, once another test has shown that a VM reaches that code.
fn in_containers(body: &str, test: impl Fn(&Host)) {
    in_places(&chosen_or("root:runc user:runc user:docker"), body, test);
}

/// For what happens on the host, whatever ran the guest.
fn on_any_runtime(body: &str, test: impl Fn(&Host)) {
    in_places(&chosen_or("root:runc user:runc"), body, test);
}

/// For what is also the same whoever runs the task.
fn in_one_place(body: &str, test: impl Fn(&Host)) {
    in_places(&chosen_or("user:runc"), body, test);
}

fn chosen_or(places: &str) -> String {
    std::env::var("TASK_PLACES").unwrap_or(places.into())
}

#[expect(clippy::print_stdout, reason = "a failure shows where it was")]
fn in_places(places: &str, body: &str, test: impl Fn(&Host)) {
    assert!(!places.trim().is_empty(), "TASK_PLACES is empty, so nothing would be tested");
    for place in places.split_whitespace() {
        println!("as {place}");
        let host = Host::new(place, body, &COMMON);
        if host.has_engine() {
            // Or several tests would load the image at once.
            once(place, || Host::new(place, "", &COMMON).output("$RUN -- true"));
        }
        starts_under(&host.runtime);
        test(&host);
        host.assert_nothing_is_left();
    }
}

impl Host {
    fn new(place: &str, body: &str, common: &str) -> Self {
        let (user, runtime) = place.split_once(':').unwrap();
        let (mut project, authority) = (Project::empty(), Authority::generate());
        let (uid, envc, store) = match user {
            "root" => (0, ENVC.into(), shared_store().display().to_string()),
            _ => (USER, format!("{common}/bin/envc"), format!("{common}/store")),
        };
        project.trust(&authority);
        project.output(&format!(
            "mkdir src ci secret; echo one > src/a; echo two > src/b; echo test > ci/job; echo treasure > secret/key
            echo /target > .gitignore; cp {common}/envc.lock .; touch envc.kdl; mv ~/.gitconfig ..; chown -R {uid}:{uid} .."
        ));
        project.point("HOME", "../");
        project.variables.extend([
            ("RUN", format!("{envc} run --runtime {runtime}")),
            ("ENVC", envc),
            ("ENVC_STORE", store),
            ("API_KEY", SECRET.into()),
            ("PATH", format!("{common}/bin:/usr/local/bin:/usr/bin:/usr/sbin:/bin")),
            ("CONTAINERS_STORAGE_CONF", format!("{common}/storage.conf")),
        ]);
        if runtime == "docker" {
            project.set("DOCKER_HOST", &docker::docker().host);
        }
        let wrapper = format!(
            "setpriv --reuid {uid} --regid {uid} --clear-groups env -u TMPDIR -u XDG_RUNTIME_DIR"
        );
        project.wrapper = wrapper.split(' ').map(Into::into).collect();
        let host = Self { project, uid, runtime: runtime.into(), authority };
        host.define(body);
        host
    }

    fn is_vm(&self) -> bool {
        self.runtime == "qemu"
    }

    fn has_engine(&self) -> bool {
        ["docker", "podman"].contains(&&*self.runtime)
    }

    /// Who sees the guest's commands and reads.
    fn observer(&self) -> &'static str {
        if self.is_vm() || self.has_engine() { "guest" } else { "host" }
    }

    /// Docker cannot show one uid as another.
    fn guest_uid(&self) -> u32 {
        if self.runtime == "docker" && self.uid != 0 { self.uid } else { 1000 }
    }

    /// Writes the definition, and commits everything.
    fn define(&self, body: &str) {
        let folders = if body.contains("user root") { "" } else { FOLDERS };
        self.project.define(&format!("    image {{ {SYSTEM}; {folders} }}\n{body}"));
        self.commit();
    }

    fn guest(&self, flags: &str, script: &str) -> Command {
        let mut command = self.script(&format!("exec $RUN --yes {flags} -- bash -c \"$SCRIPT\""));
        command.env("SCRIPT", script);
        command
    }

    /// Runs `command` where `program` is a script, which has the real one as `$REAL`.
    fn with_stand_in(&self, program: &str, script: &str, command: &str) -> Ran {
        let place = format!(
            "mkdir -p ../bin; printf '#!/bin/bash\\nREAL=%s\\n%s\\n' $(command -v {program}) \"$SCRIPT\" > ../bin/{program}
            chmod +x ../bin/{program}; export PATH=$HOME/bin:$PATH; {command}"
        );
        run(self.script(&place).env("SCRIPT", script))
    }

    /// Runs `script` in a guest, as the task `t`.
    fn task(&self, script: &str) -> Ran {
        self.task_with("--task t", script)
    }

    fn task_with(&self, flags: &str, script: &str) -> Ran {
        run(&mut self.guest(flags, script))
    }

    /// Starts the task `t`, and returns once `script` has printed a line.
    fn start(&self, script: &str) -> Child {
        let mut guest = self.guest("--task t", script);
        let mut child = guest.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        assert!(lines.next().is_some(), "the task ended early");
        child
    }

    /// Ends a started task with SIGTERM. Returns its exit code.
    fn stop(&self, task: &mut Child) -> Option<i32> {
        self.output(&format!("kill {}", task.id()));
        task.wait().unwrap().code()
    }

    /// The first `envc ls` that shows no running task.
    fn list_once_none_runs(&self) -> Ran {
        let mut listings = (0..500).map(|_| self.envc("ls").succeeds());
        listings.find(|listed| !listed.stdout.contains("running")).unwrap()
    }

    /// Each entry of a kind as `verdict target`.
    fn logged(&self, task: &str, kind: &str) -> Vec<String> {
        let lines = self.envc(&format!("log {task} --format json")).succeeds().stdout;
        let entries = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let observer = if ["exec", "read"].contains(&kind) { self.observer() } else { "host" };
        entries
            .filter(|entry| entry["kind"] == kind)
            .inspect(|entry| assert!(entry["time"].is_string() && entry["observer"] == observer))
            .map(|entry| format!("{} {}", entry["verdict"], entry["target"]).replace('"', ""))
            .collect()
    }

    /// No process, mount or scratch folder, but for clones that were kept on purpose.
    fn assert_nothing_is_left(&self) {
        let here = self.path("../").display().to_string();
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let mut mounts = processes
            .filter_map(|process| fs::read_to_string(process.path().join("mountinfo")).ok());
        assert!(!mounts.any(|table| table.contains(&here)), "a process or a mount is left");
        for task in fs::read_dir(self.path("../state/v1/tasks")).into_iter().flatten().flatten() {
            let record = fs::read_to_string(task.path().join("task.json")).unwrap();
            assert!(record.contains("\"cgroups\": []"), "{record}");
            let scratch = ["run", "overlay"]
                .into_iter()
                .chain(["work", "git"].into_iter().filter(|_| !record.contains("\"kept\"")));
            scratch.for_each(|name| assert!(!task.path().join(name).exists(), "{name} is left"));
        }
    }
}
