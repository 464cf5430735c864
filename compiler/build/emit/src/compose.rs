//! A Compose project: the agent on a network with no way out, and the gateway on both sides of it.

use envc_schema::grants::Promise;
use envc_schema::model::{Anchor, HostPath, Waiver};

use crate::sidecar::definition;
use crate::yaml::{indented, lines, list, literal, quoted};
use crate::{EmittedTask, PROXY_PORT, SIDECAR_FOLDER};

/// Not the agent's, so that it shares no files with it.
pub const GATEWAY_USER: u32 = 65534;

/// Memory has no default here, since the size of the machine that runs the file is not known.
const DEFAULT_PROCESSES: u32 = 8192;

const HARDENED: &str = "cap_drop: [ALL]\nsecurity_opt: [\"no-new-privileges:true\"]";

/// What `check` cannot tell from the file, by service and rule.
const KNOWN: [(&str, &str, &str); 6] = [
    ("agent", "analysis-incomplete", "envc built this image, and gave it no label"),
    ("gateway", "egress-open", "It lets through only what ENVC_RULES allows"),
    ("gateway", "secret-env-passthrough", "It holds the secrets so that the agent does not"),
    ("gateway", "secret-exfiltration-path", "It sends a secret only where `inject` says"),
    ("workspace", "neighbour-pivot", "It holds only the secrets that the agent has too"),
    ("workspace", "secret-env-passthrough", "It keeps the exposed secrets off the branch"),
];

pub struct Compose<'a> {
    pub task: &'a EmittedTask<'a>,
    /// These two are relative to the file's folder, or absolute.
    pub repository: &'a str,
    pub git_folder: &'a str,
    /// What `git_folder` calls the commit to start from.
    pub head: &'a str,
    /// Each service and rule that `check` reports without waivers.
    pub findings: &'a [(String, &'a str)],
    /// An editor starts the agent's commands, so the container only waits.
    pub is_for_editor: bool,
}

impl Compose<'_> {
    pub fn text(&self) -> String {
        let name = self.task.name;
        let secrets = match self.task.needed_secrets() {
            none if none.is_empty() => none,
            some => format!("#\n# Set these where Compose runs:\n{some}"),
        };
        let services = [self.agent(), self.gateway(), self.workspace()].map(|it| indented(&it, 2));
        format!(
            r#"# Written by `envc emit`. To change it, change the definition and emit again.
#
# To take the branch back, stop the agent, and then:
#   docker compose run --rm --no-deps -T workspace handoff > work.bundle &&
#     git fetch "$PWD/work.bundle" "refs/heads/*:refs/heads/*"
{secrets}name: "{name}"
services:
{}networks:
  inside:
    internal: true
    # Otherwise the host itself has an address on it.
    driver_opts: {{ com.docker.network.bridge.inhibit_ipv4: "true" }}
  outside: {{}}
volumes:
  work: {{}}
  state: {{}}
  shared: {{}}
"#,
            services.concat()
        )
    }

    pub fn devcontainer(&self) -> String {
        let environment = self.task.environment;
        format!(
            r#"// Written by `envc emit`. compose.yaml says how to take the branch back.
{{
  "name": {},
  "dockerComposeFile": "compose.yaml",
  "service": "agent",
  "workspaceFolder": {},
  "remoteUser": {},
  "updateRemoteUserUID": false,
  "overrideCommand": false,
  "shutdownAction": "stopCompose"
}}
"#,
            quoted(&environment.name),
            quoted(&self.task.workspace_folder()),
            quoted(&environment.user.name)
        )
    }

    /// The lines of the agent's limits, and those of its mounts.
    fn limits_and_mounts(&self) -> (String, String) {
        use Promise::*;
        let [mut cpus, mut memory, mut shm, mut mounts] = [const { String::new() }; 4];
        let (environment, mut processes) = (self.task.environment, DEFAULT_PROCESSES);
        for promise in environment.grants().promises {
            match promise.value {
                Cpus(count) => cpus = format!("cpus: {count}\n"),
                Memory(most) => memory = format!("mem_limit: {most}\nmemswap_limit: {most}\n"),
                Processes(count) => processes = count,
                SharedMemory(most) => shm = format!("shm_size: {most}\n"),
                Mount(mount) => {
                    let at = environment.user.expand(&mount.at);
                    mounts += &bind(&self.source(&mount.source), &at, mount.writable);
                }
                // Its only network is internal.
                ClosedNetwork => {}
                // The image, the start-up script and the sidecars hold these.
                User(_) | Root | Variable(_) | Command(_) | Service(_) | Setup(_) | Allow(_)
                | Deny(_) | Credential(_) | Clone(_) | Only(_) | Hide(_) | Protect(_)
                | Branch(_) | RecordConnections => {}
                // `Target::COMPOSE` reports these.
                Isolation(_) | HostPrivilege(_) | GuestPrivilege(_) | Forward(_) | Publish(_)
                | Renew(_) | EndExposure(_) | Bind(_) | Submodules | Collect(_) | Keep(_)
                | Login(_) | Instructions(_) | RecordCommands | RecordReads | Disk(_)
                | Timeout(_) | Confine(_) => {}
            }
        }
        (format!("{cpus}{memory}pids_limit: {processes}\n{shm}"), mounts)
    }

    fn agent(&self) -> String {
        let (task, (limits, mounts)) = (self.task, self.limits_and_mounts());
        let waiting = ["sleep".into(), "infinity".into()];
        let mut text = self.waivers("agent");
        text += &format!(
            r#"image: {}
user: "{}:{}"
{HARDENED}
init: true
stdin_open: true
tty: true
{limits}networks: [inside]
# Some engines would look up any name for it, which is a way out.
dns: ["127.0.0.1"]
depends_on:
  gateway: {{ condition: service_healthy }}
  workspace: {{ condition: service_completed_successfully }}
entrypoint:
  - /bin/sh
  - -c
  - {}
  - sh
command: {}
environment:
"#,
            literal(task.image),
            task.ids.0,
            task.ids.1,
            lines(&(task.start_up() + "exec \"$@\"\n"), 4),
            list(if self.is_for_editor { &waiting } else { task.command }),
        );
        for (name, value) in task.variables {
            text += &format!("  {}: {}\n", quoted(name), literal(value));
        }
        text.extend(task.exposed().iter().map(|(name, from, _)| passed(name, from)));
        text += &format!(
            "volumes:\n  - {{ type: volume, source: work, target: {} }}\n",
            literal(&task.workspace_folder())
        );
        for place in task.shared_places() {
            text += &format!(
                "  - {{ type: volume, source: shared, target: {place}, read_only: true }}\n"
            );
        }
        format!("agent:\n{}", indented(&(text + &mounts), 2))
    }

    fn gateway(&self) -> String {
        let task = self.task;
        let (secrets, sources, nodes) =
            (task.injected(), task.source_lines(), task.sidecar_nodes());
        let mut text = format!(
            r#"{}{}user: "{GATEWAY_USER}:{GATEWAY_USER}"
# It answers only under this name, so that nothing outside can use its credentials.
command: [gateway, "gateway-inside:{PROXY_PORT}"]
networks:
  inside: {{ aliases: [gateway-inside] }}
  outside: {{}}
healthcheck: {{ test: [CMD, test, -e, /tmp/ready], interval: 1s, retries: 60 }}
volumes:
  - {{ type: volume, source: shared, target: {SIDECAR_FOLDER}/shared }}
environment:
  ENVC_RULES: {}
"#,
            self.waivers("gateway"),
            self.sidecar(),
            lines(&definition(&nodes.gateway), 4),
        );
        if !sources.is_empty() {
            text += &format!("  ENVC_SOURCES: {}\n", lines(&sources, 4));
        }
        if nodes.allows_push {
            let name = format!("${{COMPOSE_PROJECT_NAME:-{}}}", task.name);
            let branch = task.environment.handoff.branch_of("{task}");
            let branch = branch.replace('$', "$$").replace("{task}", &name);
            text += &format!("  ENVC_BRANCH: {}\n", quoted(&branch));
        }
        text.extend(secrets.iter().map(|name| passed(name, name)));
        format!("gateway:\n{}", indented(&text, 2))
    }

    fn workspace(&self) -> String {
        let task = self.task;
        let mut text = format!(
            r#"{}{}user: "{}:{}"
command: [clone]
network_mode: none
volumes:
  - {{ type: volume, source: work, target: {SIDECAR_FOLDER}/work }}
  - {{ type: volume, source: state, target: {SIDECAR_FOLDER}/state }}
{}environment:
  ENVC_TASK: "${{COMPOSE_PROJECT_NAME:-{}}}"
  ENVC_GIT_URL: {}
  ENVC_RULES: {}
"#,
            self.waivers("workspace"),
            self.sidecar(),
            task.ids.0,
            task.ids.1,
            bind(&literal(self.git_folder), "/origin", false),
            task.name,
            literal(&format!("/origin#{}", self.head)),
            lines(&definition(&task.sidecar_nodes().workspace), 4),
        );
        text.extend(task.kept_off_branch().map(|(name, from)| passed(&name, &from)));
        format!("workspace:\n{}", indented(&text, 2))
    }

    /// The agent's service has the hazards that the definition has accepted.
    fn waivers(&self, service: &str) -> String {
        let is_found =
            |rule: &str| self.findings.iter().any(|found| found.0 == service && found.1 == rule);
        let known = KNOWN.iter().filter(|(name, rule, _)| *name == service && is_found(rule));
        let known = known.map(|(_, rule, reason)| {
            let on =
                if service == "agent" { format!(" on={}", self.task.image) } else { String::new() };
            format!("# envc: waive {rule}{on} -- {reason}\n")
        });
        let fits = |it: &Waiver| it.on.iter().all(|on| on.chars().all(|c| c.is_ascii_graphic()));
        let written = self.task.environment.waivers.iter();
        let accepted = written.filter(|it| service == "agent" && is_found(&it.rule) && fits(it));
        known.chain(accepted.map(|waiver| comment(waiver))).collect()
    }

    fn sidecar(&self) -> String {
        let image = literal(self.task.sidecar);
        format!(
            "image: {image}\nentrypoint: [envc, sidecar]\n{HARDENED}\nread_only: true\ntmpfs: [/tmp]\n"
        )
    }

    fn source(&self, path: &HostPath) -> String {
        let start = match &path.anchor {
            Anchor::Root => String::new(),
            Anchor::Home => "~".into(),
            Anchor::Repository => self.repository.replace('$', "$$"),
            Anchor::Variable(name) => format!("${{{name}:?}}"),
            Anchor::Drive(letter) => format!("{letter}:"),
        };
        quoted(&format!("{start}/{}", path.parts.join("/").replace('$', "$$")))
    }
}

/// Not required, so that `down` and the hand-off work without the secret.
fn passed(name: &str, from: &str) -> String {
    format!("  {}: \"${{{from}:-}}\"\n", quoted(name))
}

fn bind(source: &str, at: &str, is_writable: bool) -> String {
    let rights = format!("read_only: {}, bind: {{ create_host_path: false }}", !is_writable);
    format!("  - {{ type: bind, source: {source}, target: {}, {rights} }}\n", literal(at))
}

fn comment(Waiver { rule, reason, on, until, .. }: &Waiver) -> String {
    let on = on.iter().map(|subject| format!(" on={subject}"));
    let until = until.iter().map(|date| format!(" until={date}"));
    let line = format!("{rule}{} -- {reason}", String::from_iter(on.chain(until)));
    let is_safe = |c: char| c.is_ascii_graphic() || c.is_alphanumeric();
    format!("# envc: waive {}\n", line.replace(|c| !is_safe(c), " ").trim_end())
}
