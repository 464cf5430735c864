//! `envc run` on a node with cgroups, in a cluster that enforces policies.

use super::*;

#[test]
#[ignore = "needs root, a Kubernetes node, QEMU, mmdebstrap, file system tools, ssh and the Debian archive"]
fn a_pod_has_its_limits_and_its_work_outlasts_an_eviction() {
    let mut cluster = Cluster::start();
    let _node = cluster.add_node();
    cluster.project.set("ENVC_KUBE_RUNTIME_CLASS", "runc");
    cluster.redefine(r#"resources memory="256MiB" cpus=0.5"#);
    cluster.enforcing(|| {
        holds_limits(&cluster);
        survives_a_drain(&cluster);
        runs_under_other_runtimes(&cluster);
    });
    cluster.assert_nothing_is_left();
}

fn holds_limits(cluster: &Cluster) {
    let script = format!("cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.max; {SPINS}");
    let printed = run(&mut cluster.task("limits", &script)).succeeds().stdout;
    let share = printed.strip_prefix("268435456\n50000 100000\n").expect(&printed);
    assert!(share.trim().parse::<f64>().unwrap() < 55.0, "half a processor gave {share}");

    // The node ends every process of the pod at once, so the last save is what comes back.
    let script =
        "echo saved > made; echo up; until test -e /tmp/go; do sleep 1; done; tail /dev/zero";
    let task = start(cluster, "greedy", script);
    cluster.output("$ENVC exec greedy -- touch /tmp/go || true");
    end(task).fails(125, &["OOMKilled", "a higher `memory`", "last saved"]);
    assert_eq!(cluster.output("git show agent/greedy:made"), "saved\n");
}

fn survives_a_drain(cluster: &Cluster) {
    let task = start(cluster, "drained", "echo saved > made; echo up; sleep 900");
    // The policy is the second wall, so a pod that still has its network shows whether it holds.
    let beside = cluster.site(|| Site::http_at(NODE));
    let reach = |labels: &str| {
        cluster.shell(&format!(
            r#"pod() {{ kubectl get pods -l envc/job --field-selector status.phase=Running -o jsonpath="{{.items[0].$1}}"; }}
            kubectl run plain --image $(pod 'spec.containers[0].image') --labels {labels} --restart Never --attach --rm \
                --command -- sh -c 'sleep 5; curl -fsS -m 3 http://{NODE}:{}/'"#,
            beside.port
        ))
    };
    reach("other=pod").succeeds();
    assert_eq!(reach("envc/job=$(pod metadata.labels.envc/job)").code, 28);
    assert_eq!(beside.connections(), 1);

    cluster.output("kubectl drain second --delete-emptydir-data; kubectl uncordon second");
    end(task).fails(125, &["EvictionByEvictionAPI"]);
    assert_eq!(cluster.output("git show agent/drained:made"), "saved\n");
}

fn runs_under_other_runtimes(cluster: &Cluster) {
    let under = |class: &str, arguments: &str| {
        cluster.shell(&format!("ENVC_KUBE_RUNTIME_CLASS={class} $ENVC {arguments}"))
    };
    under("runc", "doctor --probe --runtime kubernetes").succeeds().prints(&["held  commands are"]);
    cluster.redefine("");
    // AppArmor stacks crun's profile on the pod's, whose rule for ptrace then matches no process.
    under("crun", "run --runtime kubernetes -- echo began")
        .fails(125, &["target-cannot-enforce", "AppArmor"]);
}

/// Returns once `script` has printed a line, and its file `made` has been saved.
fn start(cluster: &Cluster, name: &str, script: &str) -> Child {
    let mut task = cluster.task(name, script);
    let mut task = task.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    if BufReader::new(task.stdout.as_mut().unwrap()).lines().next().is_none() {
        panic!("the task ended early: {}", end(task).stderr);
    }
    assert!(eventually(|| cluster.path(&format!("../state/v1/tasks/{name}/work/made")).exists()));
    task
}

fn end(task: Child) -> Ran {
    task.wait_with_output().unwrap().into()
}
