//! A real API server takes the manifests. No kubelet is at hand, so the pods' commands are then run
//! as it has stored them, in namespaces of the test's own.

use super::*;

const API_SERVER: &str = r#"ip link set lo up; mkdir ../api; cd ../api
    etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 --unsafe-no-fsync 2> etcd.log &
    openssl genrsa -out key 2048; echo token,admin,1,system:masters > tokens
    kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
        --endpoint-reconciler-type none --cert-dir . --token-auth-file tokens --service-account-key-file key \
        --service-account-signing-key-file key --service-account-issuer https://localhost \
        --service-cluster-ip-range 10.96.0.0/24 --disable-admission-plugins ServiceAccount 2> api.log &
    k() { kubectl -s https://127.0.0.1:6443 --certificate-authority apiserver.crt --token token -n tasks "$@"; }
    for _ in $(seq 240); do k create namespace tasks >&2 && break; sleep 0.5; done
    k label namespace tasks pod-security.kubernetes.io/enforce=restricted >&2
    k apply --warnings-as-errors --validate=strict -f ../shop/out/task.yaml >&2
    sed 's/allowPrivilegeEscalation: false/allowPrivilegeEscalation: true/; s/-agent$/-loose/' ../shop/out/task.yaml |
        k create --dry-run=server --warnings-as-errors -f - 2>&1 | grep -q 'violate PodSecurity'
    k get jobs -o json"#;

fn isolated(project: &Project, script: &str) -> std::process::Command {
    let mut command = project.program("unshare");
    command.args([
        "--net",
        "--mount",
        "--pid",
        "--kill-child",
        "--mount-proc",
        "timeout",
        "200",
        "bash",
        "-ec",
        script,
    ]);
    command
}

/// The shell words that start a container of a pod, as a kubelet would expand them.
fn start(container: &Value) -> String {
    let word = |text: &Value| envc_schema::shell_quoted(&text.as_str().unwrap().replace("$$", "$"));
    let list = |key: &str| container[key].as_array().into_iter().flatten();
    let variables =
        list("env").map(|variable| match &variable["valueFrom"]["secretKeyRef"]["key"] {
            Value::String(key) => format!("{}=\"${key}\"", word(&variable["name"])),
            _ => format!("{}={}", word(&variable["name"]), word(&variable["value"])),
        });
    let words = variables.chain(list("command").chain(list("args")).map(word));
    format!("env -i PATH=$BIN:/usr/bin TMPDIR=$PWD {}", Vec::from_iter(words).join(" "))
}

#[test]
#[ignore = "needs root, Kubernetes, docker-registry, skopeo and the Debian archive"]
fn kubernetes_accepts_a_task_whose_pods_clone_serve_and_push() {
    let project = repository(
        r#"network { allow "127.0.0.1" port=8000; deny "vault.example" }
        waive egress-host-or-lan reason="The test's server"
        credential key { from env=API_KEY; inject "api.example" bearer=#true as=KEY; scope read; ttl "1h" }
        workspace { hide secret; protect ci }
        setup "echo $KEY > ../set-up"
        resources cpus=0.5 memory="1GiB" disk="512MiB" shm="64MiB" timeout="2h""#,
    );
    let agent = r#"curl -s --noproxy "" http://127.0.0.1:8000/src/a http://127.0.0.1:8001/ > got; ls > listed; printf %s "$0" > odd; . ../more"#;
    let flags = format!(
        "--for kubernetes --out out --task fix-7 --runtime-class gvisor -- sh -c '{agent}' \"$ODD\""
    );
    emit(&project, &flags).succeeds().says(&["use --push"]);
    assert_emitted("emit-kubernetes", &project.read("out/task.yaml"), &[]);

    let registry = crate::sharing::programs::Registry::start(&project, "");
    let exposed = "credential open { from env=OPEN; expose env=OPEN; scope read; ttl \"90m\" }
        waive secret-exfiltration-path reason=Test; resources";
    project.edit("envc.kdl", "resources", exposed);
    let by_digest = format!(
        "mkdir ../pushed; cp out/sidecar.lock ../pushed; $ENVC emit --for kubernetes --out ../pushed --push {}/envs > /dev/null
        for image in $(sed -n 's/ *image: \"\\(.*\\)\"/\\1/p' ../pushed/task.yaml); do
            skopeo inspect --tls-verify=false --config docker://$image | grep '\"WorkingDir'
        done",
        registry.host
    );
    let folders = project.output(&by_digest);
    assert_eq!(["/envc", "/workspace"].map(|path| folders.matches(path).count()), [3, 1]);
    assert!(project.read("../pushed/task.yaml").contains("activeDeadlineSeconds: 5400\n"));

    let jobs: Value =
        serde_json::from_str(&run(&mut isolated(&project, API_SERVER)).succeeds().stdout).unwrap();
    let [task, gateway] = [0, 1].map(|index| &jobs["items"][index]["spec"]["template"]["spec"]);
    assert_eq!([task, gateway].map(|pod| pod.to_string().contains("secretKeyRef")), [false, true]);
    // Only a kubelet enforces these.
    let limits = json!({ "cpu": "500m", "memory": "1073741824", "ephemeral-storage": "512Mi" });
    assert_eq!(task["containers"][0]["resources"]["limits"], limits);
    assert_eq!(task["volumes"][2]["emptyDir"]["sizeLimit"], "67108864");
    assert_eq!(task["securityContext"]["runAsUser"], 1000);
    assert_eq!(jobs["items"][0]["spec"]["activeDeadlineSeconds"], 7200);
    let (containers, first) =
        ([&gateway, &task].map(|it| &it["containers"][0]), &task["initContainers"]);
    let [broker, agent, relay, wait] =
        [containers[0], containers[1], &first[0], &first[1]].map(start);
    // `before` runs before the pods, `more` is the agent's, and `after` ends its pod.
    let pods_ending = |name: &str, [before, more, after]: [&str; 3]| {
        let script = format!(
            r#"ip link set lo up; mount -t tmpfs t /run; echo 127.0.0.1 envc-fix-7 > /run/hosts; mount --bind /run/hosts /etc/hosts
            python3 -m http.server 8000 -b 127.0.0.1 &> /dev/null &
            until curl -s --noproxy '*' -o /dev/null 127.0.0.1:8000; do sleep 0.1; done
            ENVC_GIT_URL=$PWD/../{name}/origin; git clone -q --bare . $ENVC_GIT_URL; cd ../{name}; mkdir one two; {before}
            (cd one; exec {broker}) > log 2> told & broker=$!
            cd two; echo '{more}' > more; start_relay() {{ {relay} & relay=$!; }}; start_relay
            {wait} 2> waited || {{ wait $broker || cat waited ../told >&2; exit 9; }}
            (cd work; {agent}) || true; {after}
            while kill -0 $broker && ! grep -q Kept ../told; do sleep 0.1; done; cat ../told ../log"#
        );
        let folder = std::path::Path::new(ENVC).parent().unwrap();
        run(isolated(&project, &script).env("BIN", folder))
    };
    let pods = |name, before, more| {
        pods_ending(name, [before, more, "kill $relay; wait $relay || echo relay failed"])
    };
    let policy = "iptables -A OUTPUT -p tcp --dport 3131 -j REJECT";

    let told = pods("fine", policy, "").succeeds().stdout;
    assert!(
        told.contains("1 new commit on the branch agent/fix-7")
            && told.contains(r#""127.0.0.1:8001","verdict":"denied""#),
        "{told}"
    );
    assert_eq!(project.read("../fine/two/set-up"), "envc-placeholder-key\n");
    let pushed = project.shell("cd ../fine/origin; git diff --name-only main agent/fix-7; for file in listed odd got; do git show agent/fix-7:$file; done");
    let expected = format!("got\nlisted\nodd\nci\nenvc.kdl\ngot\nkey.asc\nlisted\nsrc\n{ODD}one\n");
    assert!(pushed.stdout.starts_with(&expected), "{}", pushed.stdout);

    let told = pods("refused", policy, "echo x > ci/job").succeeds().stdout;
    assert!(
        told.contains("relay failed") && told.contains("`ci/job`, which is protected"),
        "{told}"
    );
    let rescue = "git clone -qb refused ../refused/one/state/work.bundle ../rescued; cat ../rescued/ci/job; git -C ../refused/origin branch";
    assert_eq!(project.output(rescue), "x\n* main\n");

    let stash = "echo two > src/a; git stash -q; git config core.pager planted";
    let told = pods("stashed", policy, stash).succeeds().stdout;
    assert!(told.contains("1 new commit") && told.contains("job/fix-7-gateway -- tar"), "{told}");
    let kept = "cd ../stashed/one/work; git show stash:src/a; git config core.pager || true";
    assert_eq!(project.output(kept), "two\n");

    // The relay is restarted after a save, and lost after the next. Then the gateway's pod is stopped,
    // and a relay that is never called again still ends.
    let lose =
        "saved() { until test \"$@\"; do sleep 0.1; done; kill -9 $relay; wait $relay || true; }
        saved -e ../one/work/got; rm work/got work/src/a; start_relay
        saved ! -e ../one/work/got; echo late > work/late; kill $broker; wait $broker || true
        start_relay; sleep 2; kill $relay; wait $relay || true";
    let told = pods_ending("lost", [policy, "mkdir target; echo built > target/a", lose]);
    let told = told.succeeds().stdout;
    for text in ["whatever the agent did after", "pod was stopped", "ignored files: target/"] {
        assert!(told.contains(text), "{told}");
    }
    let pushed = "git -C ../lost/origin diff --name-status main agent/fix-7; ls ../lost/one/work";
    let expected = "A\tlisted\nA\todd\nD\tsrc/a\nci\nenvc.kdl\nkey.asc\nlisted\nodd\nsrc\n";
    assert_eq!(project.output(pushed), expected);

    // A save that the gateway's pod cannot take ends the relay, which is served again when it is back.
    let stuck =
        "drafts=../one/state/drafts; until mkdir -p $drafts && mount -t tmpfs t $drafts; do :; done
        kill $relay || true; wait $relay || true; umount $drafts
        rm ready; start_relay; until test -e ready; do sleep 0.1; done; kill $relay";
    let told = pods_ending("stuck", [policy, "", stuck]).succeeds().stdout;
    assert!(told.contains("1 new commit") && !told.contains("Left behind"), "{told}");

    pods("open", "true", "").fails(9, &["past its NetworkPolicy"]);
    pods("no-origin", "rm -r origin", "").fails(9, &["the gateway's pod failed", "ENVC_GIT_URL"]);
    tried("kubernetes", "process network credential workspace setup connections");
    tried("kubernetes", "ttl memory shm disk timeout");
}
