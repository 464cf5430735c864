//! The promises that envc's sidecars hold, written as the definitions that those read.

use envc_schema::grants::Promise;
use envc_schema::model::{self, Credential, GitAccess, Header, Injection, Port};
use envc_schema::syntax::{block, quoted};

use crate::EmittedTask;

/// An agent that could change or add one of these could loosen its next start.
const READ_AT_START: [&str; 4] = ["*compose*.y*ml", ".env", "task.yaml", "sidecar.lock"];
const DEVCONTAINERS: [&str; 2] = ["devcontainer.json", ".devcontainer.json"];

/// The nodes for each sidecar.
pub(crate) struct SidecarNodes {
    pub workspace: Vec<String>,
    pub gateway: Vec<String>,
    /// Whether the gateway must know the task's branch.
    pub allows_push: bool,
}

pub(crate) fn definition(nodes: &[String]) -> String {
    format!("envc 1\n{}\n", block("environment agent", nodes))
}

impl EmittedTask<'_> {
    pub(crate) fn sidecar_nodes(&self) -> SidecarNodes {
        use Promise::*;
        let [mut network, mut credentials, mut only, mut hide, mut protect] =
            [const { Vec::new() }; 5];
        let (mut branch, mut allows_push) = (None, false);
        let mut audit = Some("audit network=#false".to_owned());
        for promise in self.environment.grants().promises {
            match promise.value {
                Allow(allow) => {
                    allows_push |=
                        matches!(&allow, model::Allow::Host(it) if it.git == Some(GitAccess::Push));
                    network.push(allow.to_string());
                }
                Deny(deny) => network.push(match deny.port {
                    Port::Any => format!("deny \"{}\"", deny.host),
                    Port::Number(port) => format!("deny \"{}\" port={port}", deny.host),
                }),
                Credential(credential) => credentials.extend(self.injection(&credential)),
                RecordConnections => audit = None,
                Only(pattern) => only.push(pattern),
                Hide(pattern) => hide.push(pattern),
                Protect(pattern) => protect.push(pattern),
                Branch(name) => branch = Some(format!("handoff branch={}", quoted(&name))),
                // A sidecar does these with no node.
                Clone(_) | ClosedNetwork => {}
                // Each emitter holds these itself, or its target says that it does not.
                Isolation(_) | User(_) | Root | HostPrivilege(_) | GuestPrivilege(_)
                | Forward(_) | Publish(_) | Renew(_) | EndExposure(_) | Bind(_) | Submodules
                | Collect(_) | Mount(_) | Keep(_) | Login(_) | Instructions(_) | Variable(_)
                | Service(_) | Setup(_) | Command(_) | RecordCommands | RecordReads | Cpus(_)
                | Memory(_) | Processes(_) | SharedMemory(_) | Disk(_) | Timeout(_)
                | Confine(_) => {}
            }
        }
        protect.extend(self.inputs.iter().map(|path| pattern_of(path)));
        if let Some(folder) = self.out.map(pattern_of) {
            protect.extend(
                READ_AT_START.map(|name| format!("{}/{name}", folder.trim_end_matches('/'))),
            );
        }
        protect.extend(DEVCONTAINERS.map(String::from));
        let lists = [("only", only), ("hide", hide), ("protect", protect)];
        let lines =
            lists.iter().filter(|(_, patterns)| !patterns.is_empty()).map(|(node, patterns)| {
                format!("{node} {}", Vec::from_iter(patterns.iter().map(|it| quoted(it))).join(" "))
            });
        let head = format!("workspace {}", quoted(&format!("./{}", self.prefix)));
        let workspace = [block(&head, &Vec::from_iter(lines))].into_iter().chain(branch);
        let gateway = [block("network", &network)].into_iter().chain(credentials).chain(audit);
        SidecarNodes { workspace: workspace.collect(), gateway: gateway.collect(), allows_push }
    }

    /// The gateway takes the secret from a variable, wherever the definition has it.
    fn injection(&self, credential: &Credential) -> Option<String> {
        let Credential { name, inject, ttl, from: _, expose: _, scope: _, during: _ } = credential;
        let (_, variable) =
            self.credentials().find(|(it, _)| it.name == *name && !inject.is_empty())?;
        let mut lines = vec![format!("from env={}", quoted(&variable))];
        lines.extend(inject.iter().map(|each| inject_line(each)));
        lines.extend(ttl.iter().map(|ttl| format!("ttl \"{}\"", ttl.value)));
        Some(block(&format!("credential {}", quoted(name)), &lines))
    }

    /// A line for each kind, with its addresses.
    pub(crate) fn source_lines(&self) -> String {
        self.sources.iter().map(|(kind, all)| format!("{kind} {}\n", all.join(" "))).collect()
    }
}

fn inject_line(Injection { host, header, placeholder: _ }: &Injection) -> String {
    let how = match header {
        Header::Named(name) => format!("header={}", quoted(name)),
        Header::Bearer => "bearer=#true".into(),
        Header::Basic { user } => format!("basic={}", quoted(user)),
    };
    format!("inject \"{host}\" {how}")
}

/// A pattern that matches `path`. What a pattern cannot spell, it takes to be any byte.
fn pattern_of(path: &str) -> String {
    let spell = |c: char| match c.is_alphanumeric() || "/._-".contains(c) {
        true => c.to_string(),
        false => "?".repeat(c.len_utf8()),
    };
    format!("/{}", path.chars().map(spell).collect::<String>())
}
