//! The pods of `envc emit --for kubernetes`.

use super::*;

/// The defaults are more than the second node has.
const SMALL: &str = r#"resources cpus=1 memory="256MiB""#;

#[test]
#[ignore = "needs root, a Kubernetes node, QEMU, mmdebstrap, file system tools, ssh and the Debian archive"]
fn pods_on_two_nodes_have_only_the_gateway_and_their_limits_and_push_their_work() {
    let cluster = with_origin();
    let _node = cluster.add_node();
    let told = emitted(&cluster, "open", SMALL, "runc", "echo began > made");
    assert!(told.contains("past its NetworkPolicy"), "{told}");
    assert_eq!(cluster.output("git -C ../origin.git branch --list 'agent/*'"), "");

    cluster.enforcing(|| {
        let limits = confined(&cluster, "runc", "cat /sys/fs/cgroup/{memory,cpu}.max");
        assert_eq!(limits, "268435456\n100000 100000\n");
        for (name, limit, script, reason) in [
            ("memory", "", "tail /dev/zero", "OOMKilled"),
            ("timeout", r#"timeout="70s""#, "sleep 900", "DeadlineExceeded"),
        ] {
            let (body, script) =
                (format!("{SMALL} {limit}"), format!("echo {name} > made; {script}"));
            let told = emitted(&cluster, name, &body, "runc", &script);
            assert!(told.contains(reason) && told.contains("1 new commit"), "{told}");
            assert_eq!(pushed(&cluster, name), format!("{name}\n"));
        }
        let script = "echo disk > made; sleep 20; head -c 40M /dev/urandom > /tmp/large; sleep 900";
        let told = emitted(&cluster, "disk", &format!(r#"{SMALL} disk="16MiB""#), "runc", script);
        assert!(told.contains("Evicted") && told.contains("1 new commit"), "{told}");
        assert_eq!(pushed(&cluster, "disk"), "disk\n");
    });
}

#[test]
#[ignore = "needs root, a Kubernetes node, gVisor and the Debian archive"]
fn gvisor_runs_an_emitted_pod_and_no_task_whose_network_stays_up() {
    let cluster = with_origin();
    cluster
        .enforcing(|| assert!(confined(&cluster, "gvisor", "dmesg | head -1").contains("gVisor")));

    cluster.redefine("");
    cluster.output("kubectl label namespace tasks pod-security.kubernetes.io/enforce-");
    let ran = cluster.shell(&format!("ENVC_KUBE_RUNTIME_CLASS=gvisor {RUN} -- echo began"));
    ran.fails(125, &["target-cannot-enforce", "network could not be cut"]);
    cluster.assert_nothing_is_left();
}

/// A cluster whose pods are `restricted`, and can clone from `$ORIGIN`.
fn with_origin() -> Cluster {
    let mut cluster = Cluster::start();
    // The sidecar's packages are outside the cluster's network.
    let inside = std::mem::take(&mut cluster.project.wrapper);
    cluster.envc("emit --for kubernetes --out ../out").succeeds();
    cluster.project.wrapper = inside;
    let origin = cluster.site(|| Site::http_at(NODE));
    origin.serve_git(&cluster.path("../"));
    cluster.project.set("ORIGIN", format!("http://{NODE}:{}/origin.git", origin.port));
    cluster.output(
        "git clone -q --bare . ../origin.git
        kubectl label namespace tasks pod-security.kubernetes.io/enforce=restricted",
    );
    cluster
}

/// Shows that a task has its secret and no route but the gateway. Returns what `more` printed.
fn confined(cluster: &Cluster, class: &str, more: &str) -> String {
    let [allowed, beside] = [(); 2].map(|()| cluster.site(|| Site::http_at(NODE)));
    let (port, beside_port) = (allowed.port, beside.port);
    let body = format!(
        r#"network {{ allow "api.example" port={port} address="{NODE}" }}
        credential key {{ from env=API_KEY; expose env=KEY; scope read; ttl "1h" }}
        waive secret-exfiltration-path reason=Test; waive egress-host-or-lan reason=Test
        {SMALL}"#
    );
    let script = format!(
        r#"try() {{ curl -fsS -m 10 "$@" 2>/dev/null || echo refused; }}
        exec > made; id -u; echo ${{#KEY}}; try http://api.example:{port}/; try http://other.example/
        try --noproxy '*' http://{NODE}:{beside_port}/; ls /var/run/secrets 2>/dev/null; {more}"#
    );
    let told = emitted(cluster, "confined", &body, class, &script);
    assert!(told.contains(r#""other.example:80","verdict":"denied""#), "{told}");
    assert_eq!((allowed.connections(), beside.connections()), (1, 0));
    let (made, usual) =
        (pushed(cluster, "confined"), format!("1000\n{}\nok\nrefused\nrefused\n", SECRET.len()));
    made.strip_prefix(&usual).expect(&made).into()
}

fn pushed(cluster: &Cluster, task: &str) -> String {
    cluster.output(&format!("git -C ../origin.git show agent/{task}:made"))
}

/// Runs a task to its end. Returns the gateway's log, and what the cluster says of the agent's pod.
fn emitted(cluster: &Cluster, name: &str, body: &str, class: &str, script: &str) -> String {
    cluster.redefine(body);
    let mut start = cluster.script(&format!(
        r#"$ENVC emit --for kubernetes --out ../out --push {REPOSITORY} --task {name} --runtime-class {class} -- bash -c "$SCRIPT"
        kubectl create secret generic $(sed -n 's/.*the Secret `\(.*\)`.*/\1/p' ../out/task.yaml) \
            --from-literal API_KEY=$API_KEY --from-literal ENVC_GIT_URL=$ORIGIN
        kubectl apply --warnings-as-errors -f ../out/task.yaml"#
    ));
    run(start.env("SCRIPT", script)).succeeds();
    let look = format!(
        "sleep 1; for part in gateway agent; do
            kubectl get job/{name}-$part -o jsonpath={{.status.conditions}} | grep . || exit 1
        done"
    );
    let has_ended = (0..600).any(|_| cluster.shell(&look).code == 0);
    let told = cluster.output(&format!(
        "kubectl logs job/{name}-gateway 2>&1 || true; kubectl get jobs,pods -o jsonpath={{..reason}}
        kubectl get events; kubectl delete events,secrets --all > /dev/null
        kubectl delete --cascade=foreground --timeout=120s -f ../out/task.yaml > /dev/null"
    ));
    assert!(has_ended, "{told}");
    told
}
