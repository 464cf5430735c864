//! `envc run --runtime kubernetes`, on a real cluster.

mod emitted_pods;
mod node;
mod policies;
mod two_nodes;

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use envc_fixtures::{Site, answer};

use crate::harness::in_workspace;
use crate::mirrors::SYSTEM;
use crate::*;

/// The cluster's root, as this machine sees it.
const ROOT: u32 = 200_000;
/// As in `start.sh`. A pod has a route to it.
const NODE: &str = "10.214.0.1";
const REPOSITORY: &str = "127.0.0.1:5000/acme/envs";
const PROGRAMS: &str = "etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl \
    containerd containerd-shim-runc-v2 ctr coredns";
const RUN: &str = "$ENVC run --yes --runtime kubernetes";
const SECRET: &str = "not-a-real-key-5be1c4";

/// A project whose programs run in the network of a cluster, as a user with only the book's Role.
struct Cluster {
    project: Project,
    keeper: Child,
    folder: tempfile::TempDir,
}

impl std::ops::Deref for Cluster {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Cluster {
    fn start() -> Self {
        // Built first, since the cluster's network has no way out.
        let (mut project, folder) = (Project::on_system(SYSTEM), tempfile::tempdir().unwrap());
        let place = folder.path().display();
        fs::write(folder.path().join("start.sh"), include_str!("cluster/start.sh")).unwrap();
        fs::write(folder.path().join("gvisor"), include_str!("cluster/gvisor.sh")).unwrap();
        // The cluster's root may be unable to enter the folders that the programs are in.
        project.output(&format!(
            "cd {place}; install -D gvisor bin/gvisor; chown {ROOT}:{ROOT} .
            for name in {PROGRAMS}; do from=$(command -v $name); ln -L $from bin || cp $from bin; done"
        ));
        let words = format!("--reuid {ROOT} --regid {ROOT} --clear-groups unshare --user sh -ec");
        let enter = "echo unshared; read -r _
            exec unshare --net --mount --pid --uts --ipc --kill-child --mount-proc bash start.sh";
        let mut command = Command::new("setpriv");
        command.args(words.split(' ')).arg(enter).current_dir(&folder);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        let mut keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(keeper.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.next().as_deref(), Some("unshared"));
        for map in ["uid_map", "gid_map"] {
            fs::write(format!("/proc/{}/{map}", keeper.id()), format!("0 {ROOT} 65536")).unwrap();
        }
        writeln!(keeper.stdin.as_ref().unwrap()).unwrap();
        assert!(lines.any(|line| line == "ready"), "the cluster did not start; see above");

        project.wrapper = vec!["nsenter".into(), format!("--net=/proc/{}/ns/net", keeper.id())];
        project.set("KUBECONFIG", format!("{place}/kubeconfig"));
        project.set("ENVC_KUBE_CONTEXT", "tester");
        project.set("ENVC_KUBE_REPOSITORY", REPOSITORY);
        project.set("ENVC_BOOT_SECONDS", "600");
        project.set("API_KEY", SECRET);
        let page = fs::read_to_string(in_workspace("book/src/kubernetes.md")).unwrap();
        let role = page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
        project.write("../role.yaml", role);
        let cluster = Self { project, keeper, folder };
        cluster.admit_to("tasks");
        cluster.commit();
        cluster
    }

    fn admit_to(&self, namespace: &str) {
        self.output(&format!(
            "kubectl -n {namespace} create -f ../role.yaml
            kubectl -n {namespace} create rolebinding envc --role envc --user tester"
        ));
    }

    fn redefine(&self, body: &str) {
        self.define(&format!("image {{ {SYSTEM} }}\n{body}"));
        self.commit();
    }

    /// A server that listens in the cluster's network.
    fn site(&self, start: impl FnOnce() -> Site + Send) -> Site {
        let network = File::open(format!("/proc/{}/ns/net", self.keeper.id())).unwrap();
        let enter =
            || rustix::thread::move_into_link_name_space(network.as_fd(), None).map(|()| start());
        std::thread::scope(|threads| threads.spawn(enter).join().unwrap().unwrap())
    }

    fn task(&self, name: &str, script: &str) -> Command {
        let mut command = self.script(&format!("exec {RUN} --task {name} -- bash -c \"$SCRIPT\""));
        command.env("SCRIPT", script);
        command
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        let left = || self.output("sleep 1; kubectl get jobs,pods,networkpolicies -A -o name");
        assert!((0..300).any(|_| left().is_empty()), "the cluster still has:\n{}", left());
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Its input closes first, which ends all of the cluster.
        _ = self.keeper.wait();
    }
}

#[test]
#[ignore = "needs root, a Kubernetes node and the Debian archive"]
fn a_task_in_a_pod_has_only_the_gateway_and_its_work_comes_back() {
    let (mut cluster, authority) = (Cluster::start(), Authority::generate());
    cluster.project.trust(&authority);
    let names = ["api.example", "other.example"];
    let [allowed, refused] = [(); 2].map(|()| cluster.site(|| Site::https(&authority, &names)));
    let beside = cluster.site(|| Site::https_at(NODE, &authority, &names));
    let (port, refused_port, beside_port) = (allowed.port, refused.port, beside.port);
    cluster.redefine(&format!(
        r#"network {{ allow "api.example" port={port} address="127.0.0.1" methods=GET }}
        credential key {{ from env=API_KEY; inject "api.example" header=x-key as=API_KEY; scope read; ttl "1h" }}
        env FLAVOUR="plum-jam""#
    ));
    let script = format!(
        r#"try() {{ curl -fsS -m 20 "$@" 2>/dev/null || echo refused; }}
        try -H "x-key: $API_KEY" https://api.example:{port}/
        try -k https://other.example:{refused_port}/
        try -k --noproxy '*' https://{NODE}:{beside_port}/
        tail -n +2 /proc/net/route; ls /var/run/secrets 2>/dev/null; env | grep KUBERNETES
        echo $FLAVOUR > made; git add made; git commit -qm made; echo loose > left; exit 7"#
    );
    let ran = run(&mut cluster.task("one", &script)).says(&["Pushed"]);
    assert_eq!((ran.code, &*ran.stdout), (7, "ok\nrefused\nrefused\n"), "{}", ran.stderr);
    assert_eq!(allowed.requests()[0].header("x-key").as_deref(), Some(SECRET));
    assert_eq!((refused.connections(), beside.connections()), (0, 0));
    assert_eq!(cluster.output("git show agent/one:made agent/one:left"), "plum-jam\nloose\n");
    let [reached, denied] =
        [format!("api.example:{port}"), format!("other.example:{refused_port}")];
    cluster.envc("log one --format json").succeeds().prints(&[&reached, &denied, "/curl"]);
    cluster.assert_nothing_is_left();

    // An ordinary pod does reach that server, so it was envc that took the route away.
    let image = cluster.output(&format!(
        "curl -fsS http://127.0.0.1:5000/v2/acme/envs/tags/list | grep -o 'run-[0-9a-f]*' | sed 's|run-|{REPOSITORY}@sha256:|'"
    ));
    cluster.output(&format!(
        "kubectl run plain --image {} --restart Never --attach --rm --command -- curl -fsSk https://{NODE}:{beside_port}/",
        image.trim()
    ));
    assert_eq!(beside.connections(), 1);

    // The cluster is told nothing of a task, and is left with nothing when envc is killed.
    let mut task = cluster.task("killed", "echo $FLAVOUR; sleep 900");
    let mut task = task.stdout(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(task.stdout.as_mut().unwrap()).lines().next();
    assert_eq!(first.unwrap().unwrap(), "plum-jam");
    let told =
        cluster.output("kubectl get jobs,pods,networkpolicies -o json; kubectl logs -l envc/job");
    assert!(told.contains("NetworkPolicy") && told.contains("RuntimeDefault"), "{told}");
    assert!([SECRET, "plum-jam", "sleep 900"].iter().all(|it| !told.contains(it)), "{told}");
    task.kill().unwrap();
    task.wait().unwrap();
    cluster.assert_nothing_is_left();

    cluster.redefine(
        r#"env FLAVOUR=plum-jam; workspace { hide "**/*.pem"; protect "ci/" }
        network { allow "api.example" methods=GET; deny "vault.example" }
        resources shm="64MiB" timeout="2h""#,
    );
    let probed = cluster.envc("doctor --probe --runtime kubernetes").succeeds();
    let probed = probed.prints(&["held  the gateway is the only route", "held  `shm` is limited"]);
    assert!(!probed.stderr.contains("Pushing"), "the image was pushed again");
    cluster.envc("doctor").prints(&["ok  kubernetes"]);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, a Kubernetes node and the Debian archive"]
fn twenty_pods_at_once_each_bring_back_their_own_branch() {
    let cluster = Cluster::start();
    let gate = cluster.site(Site::http);
    let port = gate.port;
    cluster.redefine(&format!(
        r#"network {{ allow "gate.example" port={port} address="127.0.0.1" }}"#
    ));
    cluster.output(&format!("{RUN} -- true"));
    static IS_OPEN: AtomicBool = AtomicBool::new(false);
    gate.answer("/open", |_| answer(if IS_OPEN.load(SeqCst) { 200 } else { 404 }, "", ""));
    let start = |number| {
        let script = format!(
            "echo {number} > number; curl -fsS http://gate.example:{port}/here/{number}
            until curl -fs http://gate.example:{port}/open; do sleep 5; done"
        );
        cluster.task(&format!("t{number}"), &script).stdout(Stdio::null()).spawn().unwrap()
    };
    let mut tasks = Vec::from_iter((0..20).map(start));
    // None can end before all have begun.
    let begun = || gate.requests().iter().filter(|seen| seen.path.starts_with("/here")).count();
    let all_began = eventually(|| begun() == 20);
    IS_OPEN.store(true, SeqCst);
    let ends = Vec::from_iter(tasks.iter_mut().map(|task| task.wait().unwrap().code()));
    assert!(all_began && ends == [Some(0); 20], "{} began, and they ended with {ends:?}", begun());
    for number in 0..20 {
        assert_eq!(
            cluster.output(&format!("git show agent/t{number}:number")).trim(),
            number.to_string()
        );
    }
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, a Kubernetes node and the Debian archive"]
fn a_pod_that_cannot_start_gives_the_reason_and_leaves_nothing() {
    let cluster = Cluster::start();
    let fails = |settings: &str, phrases: &[&str]| {
        cluster.shell(&format!("{settings} {RUN} -- true")).fails(125, phrases);
    };
    fails("ENVC_KUBE_REPOSITORY=", &["ENVC_KUBE_REPOSITORY", "`cache`"]);
    fails("ENVC_KUBE_CONTEXT=absent", &["no context `absent`"]);
    fails("ENVC_KUBE_NAMESPACE=default", &["you may not create jobs", "pods/exec"]);
    fails("ENVC_KUBE_RUNTIME_CLASS=absent", &["RuntimeClass", "ENVC_KUBE_RUNTIME_CLASS"]);

    cluster.output(
        "kubectl create namespace strict; kubectl create namespace full
        kubectl label namespace strict pod-security.kubernetes.io/enforce=baseline
        kubectl -n full create quota none --hard pods=0",
    );
    ["strict", "full"].into_iter().for_each(|namespace| cluster.admit_to(namespace));
    fails("ENVC_KUBE_NAMESPACE=strict", &["violates PodSecurity", "NET_ADMIN"]);
    fails("ENVC_KUBE_NAMESPACE=full ENVC_BOOT_SECONDS=20", &["exceeded quota"]);

    // envc reads the tester's registry, but the node looks for a port on which nothing listens.
    let elsewhere = r#"mkdir ../bin; cat > ../bin/kubectl <<END
#!/bin/sh
sed s/127.0.0.1:5000/127.0.0.1:5001/ | $(command -v kubectl) "\$@"
END
        chmod +x ../bin/kubectl; PATH=$PWD/../bin:$PATH"#;
    fails(elsewhere, &["ImagePullBackOff", "connection refused"]);

    cluster.redefine("resources cpus=500");
    fails("ENVC_BOOT_SECONDS=10", &["Unschedulable", "Insufficient cpu"]);
    // This node accepts a limit and has no cgroup to apply it with.
    cluster.redefine(r#"resources memory="512MiB""#);
    fails("", &["target-cannot-enforce", "`memory`"]);
    cluster.redefine("resources processes=100");
    fails("", &["target-cannot-enforce", "`processes`"]);
    cluster.assert_nothing_is_left();
}
