//! What the cluster is asked for, and whether the pod that it made is still that.

use std::time::Duration;

use envc_error::{Error, Result};
use serde_json::{Value, json};

use super::kubectl::list;
use crate::runtime::remote::Container;

/// Its value is the Job's name.
pub(super) const LABEL: &str = "envc/job";
pub(super) const CONTAINER: &str = "guest";

/// Those of the guest init. The task's own processes have none.
const CAPABILITIES: [&str; 8] =
    ["CHOWN", "DAC_OVERRIDE", "KILL", "NET_ADMIN", "SETGID", "SETPCAP", "SETUID", "SYS_PTRACE"];
/// The host ends a task at its `timeout`. The deadline is later, so that the work can come back.
const TIME_TO_COPY: Duration = Duration::from_secs(3600);
const WITHOUT_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);
/// Long enough for envc to ask why a pod has ended.
const SECONDS_AFTER_END: u32 = 30;

pub(super) fn job(
    container: &Container,
    runtime_class: Option<&str>,
    timeout: Option<Duration>,
) -> Value {
    let Container { name, image, command, shared_memory, start_timeout, .. } = container;
    let times = [*start_timeout, timeout.unwrap_or(WITHOUT_TIMEOUT), TIME_TO_COPY];
    let deadline = times.into_iter().fold(Duration::ZERO, Duration::saturating_add);
    let labels = json!({ LABEL: name, "app.kubernetes.io/managed-by": "envc" });
    // A kubelet lets every user write in a volume. It expands `$(NAME)`, and reads `$$` as `$`.
    let first = ["/bin/sh", "-c", "chmod 755 /run/envc && exec \"$@\"", "sh"].into_iter();
    let command = first.chain(command.iter().map(String::as_str));
    let command = Vec::from_iter(command.map(|word| word.replace('$', "$$")));
    let guest = json!({
        "name": CONTAINER,
        "image": image,
        "command": command,
        "workingDir": "/",
        // This file of the node's is open to all who can reach it.
        "terminationMessagePath": "/root/.termination-log",
        "resources": { "limits": limits(container) },
        "securityContext": {
            "runAsUser": 0,
            "runAsGroup": 0,
            "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"], "add": CAPABILITIES },
        },
        "volumeMounts": [
            { "name": "memory", "mountPath": "/run/envc" },
            { "name": "shm", "mountPath": "/dev/shm" },
        ],
    });
    let pod = json!({
        "containers": [guest],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "hostname": "envc",
        "dnsPolicy": "None",
        "dnsConfig": { "nameservers": ["127.0.0.1"] },
        "runtimeClassName": runtime_class,
        // The pod runs this machine's own envc.
        "nodeSelector": {
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        },
        "securityContext": {
            "seccompProfile": { "type": "RuntimeDefault" },
            "sysctls": [{ "name": "net.ipv4.ip_unprivileged_port_start", "value": "0" }],
        },
        "volumes": [
            { "name": "memory", "emptyDir": { "medium": "Memory" } },
            { "name": "shm", "emptyDir": { "medium": "Memory", "sizeLimit": shared_memory.to_string() } },
        ],
    });
    // A pod that is moved loses its work, and a mesh's proxy would share its loopback.
    let annotations = json!({
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
        "linkerd.io/inject": "disabled",
        "sidecar.istio.io/inject": "false",
    });
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": { "name": name, "labels": labels },
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": deadline.as_secs().min(i32::MAX as u64),
            "ttlSecondsAfterFinished": SECONDS_AFTER_END,
            "template": { "metadata": { "labels": labels, "annotations": annotations }, "spec": pod },
        },
    })
}

/// The cluster also takes these as what the pod requests.
fn limits(Container { limits, .. }: &Container) -> Value {
    let memory = limits.memory.map(|bytes| ("memory", bytes.to_string()));
    // Rounded down, or the guest init would find a looser limit than was declared.
    let cpus = limits.cpus.map(|count| ("cpu", format!("{}m", ((count * 1000.0) as u64).max(1))));
    Value::from_iter(memory.into_iter().chain(cpus))
}

/// Permits nothing, in either direction. `job` is as the cluster has stored it.
pub(super) fn policy(job: &Value) -> Value {
    let [name, uid, labels] = ["name", "uid", "labels"].map(|key| &job["metadata"][key]);
    let owner = json!({ "apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid });
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": { "name": name, "labels": labels, "ownerReferences": [owner] },
        "spec": {
            "podSelector": { "matchLabels": { LABEL: name } },
            "policyTypes": ["Ingress", "Egress"],
        },
    })
}

/// An admission webhook can add to a pod. A cloud's token or a proxy would be in the task's reach,
/// and on the node's network the guest init would take the node's interfaces down.
pub(super) fn check_admitted(pod: &Value, container: &Container) -> Result<()> {
    let (spec, mut added) = (&pod["spec"], Vec::new());
    for (kind, key, own) in [
        ("container", "containers", &[CONTAINER][..]),
        ("container", "initContainers", &[]),
        ("volume", "volumes", &["memory", "shm"]),
    ] {
        let names = list(&spec[key]).filter_map(|each| each["name"].as_str());
        added.extend(names.filter(|it| !own.contains(it)).map(|it| format!("the {kind} `{it}`")));
    }
    let replaced = list(&spec["volumes"]).filter(|volume| !volume["emptyDir"].is_object());
    if added.is_empty() && replaced.count() > 0 {
        added.push("a volume of another kind".into());
    }
    let shared = ["hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace"];
    added.extend(shared.iter().filter(|key| spec[**key] == true).map(|key| format!("`{key}`")));
    // A cluster may pull from a mirror.
    let digest = container.image.rsplit('@').next().unwrap_or_default();
    if !spec["containers"][0]["image"].as_str().is_some_and(|image| image.ends_with(digest)) {
        added.push("another image".into());
    }
    if added.is_empty() {
        return Ok(());
    }
    Err(Error::outside(format!("the cluster has given the pod {}", added.join(", ")))
        .help("exempt pods with the label app.kubernetes.io/managed-by=envc from the webhook that does that, or set ENVC_KUBE_NAMESPACE"))
}

#[cfg(test)]
mod tests {
    use envc_sandbox::limits::Limits;

    use super::*;

    fn container() -> Container {
        Container {
            name: "envc-t-1".into(),
            image: "registry.example/envs@sha256:ab".into(),
            command: vec!["echo $$ $(HOME)".into()],
            limits: Limits { memory: Some(1 << 30), cpus: Some(0.5), ..Limits::default() },
            shared_memory: 1 << 20,
            start_timeout: Duration::from_secs(100),
        }
    }

    #[test]
    fn a_job_has_its_limits_its_command_and_an_end() {
        let spec = &job(&container(), None, Some(Duration::from_secs(5)))["spec"];
        let guest = &spec["template"]["spec"]["containers"][0];
        assert_eq!(guest["resources"]["limits"], json!({ "memory": "1073741824", "cpu": "500m" }));
        assert_eq!(guest["command"][4], "echo $$$$ $$(HOME)");
        assert_eq!(spec["activeDeadlineSeconds"], 3705);
        let endless = job(&container(), None, Some(Duration::MAX));
        assert_eq!(endless["spec"]["activeDeadlineSeconds"], i32::MAX);
    }

    #[test]
    fn a_pod_that_was_added_to_is_refused() {
        let is_refused = |change: fn(&mut Value)| {
            let mut pod = job(&container(), None, None)["spec"]["template"].clone();
            change(&mut pod["spec"]);
            check_admitted(&pod, &container()).is_err()
        };
        assert!(!is_refused(|it| it["containers"][0]["image"] = json!("a.example/b@sha256:ab")));
        assert!(is_refused(|it| it["containers"][0]["image"] = json!("a.example/b@sha256:cd")));
        assert!(is_refused(|it| it["hostNetwork"] = json!(true)));
        assert!(is_refused(|it| it["initContainers"] = json!([{ "name": "proxy" }])));
        assert!(is_refused(|it| it["volumes"][1]["name"] = json!("cloud-token")));
        assert!(is_refused(|it| it["volumes"][1] = json!({ "name": "shm", "hostPath": {} })));
    }
}
