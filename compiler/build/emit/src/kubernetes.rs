//! Two Jobs for a task: the agent's pod, which can reach only the other, and the gateway's.

use envc_schema::grants::Promise;

use crate::sidecar::{SidecarNodes, definition};
use crate::yaml::{indented, lines, list, literal, quoted};
use crate::{CANARY_PORT, CONTROL_PORT, EmittedTask, GATEWAY_PORT, GATEWAY_USER, SIDECAR_FOLDER};

const DEFAULTS: PodLimits =
    PodLimits { cpus: 2.0, memory: 4 << 30, disk: 64 << 30, shm: None, seconds: None };
const REQUESTED_DISK: u64 = 1 << 30;
const DEFAULT_SECONDS: u64 = 8 * 3600;
/// How much longer the gateway's pod may live, holding work that it could not push.
const RESCUE_SECONDS: u64 = 24 * 3600;

/// Process 1 must pass the kubelet's signal on, and end soon enough for the hand-off.
const SUPERVISE: &str = "trap 'kill -TERM -1; sleep 5; exit 143' TERM\n";

pub struct Kubernetes<'a> {
    pub task: &'a EmittedTask<'a>,
    /// As Kubernetes names the processor.
    pub architecture: &'a str,
    pub runtime_class: Option<&'a str>,
}

struct PodLimits {
    cpus: f64,
    memory: u64,
    disk: u64,
    shm: Option<u64>,
    seconds: Option<u64>,
}

impl Kubernetes<'_> {
    fn limits(&self) -> PodLimits {
        use Promise::*;
        let mut limits = DEFAULTS;
        for promise in self.task.environment.grants().promises {
            match promise.value {
                Cpus(count) => limits.cpus = count,
                Memory(bytes) => limits.memory = bytes,
                Disk(bytes) => limits.disk = bytes,
                SharedMemory(bytes) => limits.shm = Some(bytes),
                Timeout(time) | EndExposure(time) => {
                    limits.seconds = Some(limits.seconds.map_or(time.0, |it| it.min(time.0)));
                }
                // The network policies let it reach only the gateway's pod.
                ClosedNetwork => {}
                // The image, the start-up script and the sidecars hold these.
                User(_) | Variable(_) | Command(_) | Service(_) | Setup(_) | Allow(_) | Deny(_)
                | Credential(_) | Clone(_) | Only(_) | Hide(_) | Protect(_) | Branch(_)
                | RecordConnections => {}
                // `Target::KUBERNETES` reports these.
                Isolation(_) | Root | HostPrivilege(_) | GuestPrivilege(_) | Forward(_)
                | Publish(_) | Renew(_) | Bind(_) | Submodules | Collect(_) | Mount(_)
                | Keep(_) | Login(_) | Instructions(_) | RecordCommands | RecordReads
                | Processes(_) | Confine(_) => {}
            }
        }
        limits
    }

    pub fn text(&self) -> String {
        let (name, secret) = (self.task.name, self.secret());
        let [agent, gateway] = ["agent", "gateway"].map(|part| self.labels(Some(part)));
        let header = format!(
            "# Written by `envc emit`. To change it, change the definition and emit again.
#
# It needs the Secret `{secret}`, with these keys:
#   ENVC_GIT_URL: where to clone from and push the branch to, as https://USER:TOKEN@HOST/PATH
{}",
            self.task.needed_secrets()
        );
        let policy = |suffix: &str, part, rules: &str| {
            let spec = format!(
                "podSelector: {{ matchLabels: {} }}\npolicyTypes: [Ingress, Egress]\n{rules}",
                self.labels(part)
            );
            self.object("networking.k8s.io/v1", "NetworkPolicy", &format!("{name}-{suffix}"), &spec)
        };
        let agent_rules = format!(
            "ingress:
  - from: [podSelector: {{ matchLabels: {gateway} }}]
    ports: [port: {CONTROL_PORT}]
egress:
  - to: [podSelector: {{ matchLabels: {gateway} }}]
    ports: [port: {GATEWAY_PORT}]"
        );
        let gateway_rules = format!(
            "ingress:
  - from: [podSelector: {{ matchLabels: {agent} }}]
    # The agent starts only once its own policy has been seen to block the second.
    ports: [port: {GATEWAY_PORT}, port: {CANARY_PORT}]
egress: [{{}}]"
        );
        let service = format!("clusterIP: None\npublishNotReadyAddresses: true\nselector: {agent}");
        // The policies come first, so that no pod starts before them.
        let objects = [
            policy("default-deny", None, ""),
            policy("agent", Some("agent"), &agent_rules),
            policy("gateway", Some("gateway"), &gateway_rules),
            self.object("v1", "Service", &format!("envc-{name}"), &service),
            self.job("gateway", RESCUE_SECONDS, &self.gateway_pod()),
            self.job("agent", 0, &self.agent_pod()),
        ];
        header + &objects.join("---\n")
    }

    fn secret(&self) -> String {
        format!("envc-{}", self.task.project)
    }

    fn labels(&self, part: Option<&str>) -> String {
        let part = part.map(|part| format!(", app.kubernetes.io/component: {part}"));
        format!(
            "{{ app.kubernetes.io/instance: envc-{}{} }}",
            self.task.name,
            part.unwrap_or_default()
        )
    }

    fn object(&self, version: &str, kind: &str, name: &str, spec: &str) -> String {
        let (labels, spec) = (self.labels(None), indented(spec, 2));
        format!(
            "apiVersion: {version}\nkind: {kind}\nmetadata:\n  name: {name}\n  labels: {labels}\nspec:\n{spec}"
        )
    }

    fn job(&self, part: &str, more_seconds: u64, pod: &str) -> String {
        let seconds = self.limits().seconds.unwrap_or(DEFAULT_SECONDS);
        let spec = format!(
            "backoffLimit: 0
activeDeadlineSeconds: {}
template:
  metadata:
    labels: {}
    annotations: {{ cluster-autoscaler.kubernetes.io/safe-to-evict: \"false\" }}
  spec:
    restartPolicy: Never
    automountServiceAccountToken: false
    enableServiceLinks: false
    terminationGracePeriodSeconds: 300
    nodeSelector: {{ kubernetes.io/arch: {} }}
{}",
            seconds.saturating_add(more_seconds).min(i32::MAX as u64),
            self.labels(Some(part)),
            self.architecture,
            indented(pod, 4)
        );
        self.object("batch/v1", "Job", &format!("{}-{part}", self.task.name), &spec)
    }

    fn gateway_pod(&self) -> String {
        let task = self.task;
        let SidecarNodes { workspace, gateway, .. } = task.sidecar_nodes();
        let (rules, sources) = (definition(&[workspace, gateway].concat()), task.source_lines());
        let mut variables = format!(
            "env:\n  - {{ name: ENVC_TASK, value: \"{}\" }}\n  - name: ENVC_RULES\n    value: {}\n",
            task.name,
            lines(&rules, 6)
        );
        if !sources.is_empty() {
            variables += &format!("  - name: ENVC_SOURCES\n    value: {}\n", lines(&sources, 6));
        }
        let secrets = ["ENVC_GIT_URL".into()].into_iter().chain(task.injected());
        variables.extend(secrets.map(|name| self.secret_variable(&name, &name)));
        variables
            .extend(task.kept_off_branch().map(|(name, from)| self.secret_variable(&name, &from)));
        format!(
            "{}containers:\n{}volumes:\n{VOLUMES}",
            pod_user((GATEWAY_USER, GATEWAY_USER)),
            self.sidecar("gateway", &format!("broker, envc-{}", task.name), &variables)
        )
    }

    fn agent_pod(&self) -> String {
        let task = self.task;
        let PodLimits { cpus, memory, disk, shm, seconds: _ } = self.limits();
        let script = format!("{SUPERVISE}{}\"$@\" &\nwait $!\n", task.start_up());
        let mut agent = format!(
            "image: {}
securityContext: {{ {CONFINED} }}
resources:
  requests: {{ ephemeral-storage: {} }}
  limits: {{ cpu: {}m, memory: {memory}, ephemeral-storage: {} }}
command:
  - /bin/sh
  - -c
  - {}
  - sh
args: {}
env:
",
            quoted(task.image),
            quantity(disk.min(REQUESTED_DISK)),
            (cpus * 1000.0).round(),
            quantity(disk),
            lines(&script, 4),
            list(task.command)
        );
        let variable = |(name, value): &(String, String)| {
            format!("  - {{ name: {}, value: {} }}\n", quoted(name), literal(value))
        };
        agent.extend(task.variables.iter().map(variable));
        agent.extend(task.exposed().iter().map(|(name, from, _)| self.secret_variable(name, from)));
        agent += &format!(
            "volumeMounts:\n  - {{ name: task, subPath: work, mountPath: {} }}\n",
            quoted(&task.workspace_folder())
        );
        for place in task.shared_places() {
            agent += &format!(
                "  - {{ name: task, subPath: shared, mountPath: {place}, readOnly: true }}\n"
            );
        }
        let mut volumes = VOLUMES.to_owned();
        if let Some(most) = shm {
            agent += "  - { name: shm, mountPath: /dev/shm }\n";
            volumes += &format!(
                "  - {{ name: shm, emptyDir: {{ medium: Memory, sizeLimit: {most} }} }}\n"
            );
        }
        let class = self.runtime_class.map(|name| format!("runtimeClassName: {}\n", quoted(name)));
        format!(
            "{}dnsPolicy: None
dnsConfig: {{ nameservers: [127.0.0.1] }}
{}initContainers:
{}{}containers:
  - name: agent
{}volumes:
{volumes}",
            class.unwrap_or_default(),
            pod_user(task.ids),
            // It starts before the agent, and is stopped after it.
            self.sidecar("workspace", "relay", "restartPolicy: Always"),
            self.sidecar("wait", "wait", ""),
            indented(&agent, 4)
        )
    }

    fn sidecar(&self, name: &str, arguments: &str, rest: &str) -> String {
        format!(
            "  - name: {name}
    image: {}
    command: [envc, sidecar, {arguments}]
    securityContext: {{ {CONFINED}, readOnlyRootFilesystem: true }}
    resources:
      requests: {{ cpu: 50m, memory: 64Mi }}
      limits: {{ cpu: 1, memory: 2Gi }}
    volumeMounts:
      - {{ name: task, mountPath: {SIDECAR_FOLDER} }}
      - {{ name: tmp, mountPath: /tmp }}
{}",
            quoted(self.task.sidecar),
            indented(rest, 4)
        )
    }

    fn secret_variable(&self, name: &str, key: &str) -> String {
        let reference = format!("{{ name: {}, key: {} }}", self.secret(), quoted(key));
        format!("  - {{ name: {}, valueFrom: {{ secretKeyRef: {reference} }} }}\n", quoted(name))
    }
}

const CONFINED: &str = "allowPrivilegeEscalation: false, capabilities: { drop: [ALL] }";
const VOLUMES: &str = "  - { name: task, emptyDir: {} }\n  - { name: tmp, emptyDir: {} }\n";

fn quantity(bytes: u64) -> String {
    let unit =
        [(30, "Gi"), (20, "Mi")].into_iter().find(|(bits, _)| bytes.trailing_zeros() >= *bits);
    unit.map_or(bytes.to_string(), |(bits, name)| format!("{}{name}", bytes >> bits))
}

fn pod_user((uid, gid): (u32, u32)) -> String {
    format!(
        "securityContext:
  runAsNonRoot: true
  runAsUser: {uid}
  runAsGroup: {gid}
  seccompProfile: {{ type: RuntimeDefault }}
"
    )
}
