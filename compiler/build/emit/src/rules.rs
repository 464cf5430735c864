//! What the sidecar enforces, as a definition of its own with the templates applied.

use envc_schema::Spanned;
use envc_schema::model::Audit;
use envc_schema::model::*;
use envc_schema::syntax::{block, quoted};

use crate::Task;

/// An agent that could change or add one of these could loosen its next start.
const READ_AT_START: [&str; 4] = ["*compose*.y*ml", ".env", "task.yaml", "sidecar.lock"];
const DEVCONTAINERS: [&str; 2] = ["devcontainer.json", ".devcontainer.json"];

impl Task<'_> {
    pub(crate) fn rules(&self, parts: &[Vec<String>]) -> String {
        format!("envc 1\n{}\n", block("environment agent", &parts.concat()))
    }

    pub(crate) fn workspace_rules(&self) -> Vec<String> {
        let Environment { workspace, handoff, .. } = self.environment;
        let texts = |all: &[Spanned<String>]| Vec::from_iter(all.iter().map(|it| it.value.clone()));
        let inputs = self.inputs.iter().map(|path| pattern_of(path));
        let out = self.out.map(|folder| pattern_of(folder).trim_end_matches('/').to_owned());
        let emitted =
            out.iter().flat_map(|folder| READ_AT_START.map(|name| format!("{folder}/{name}")));
        let protect = texts(&workspace.protect).into_iter().chain(inputs).chain(emitted);
        let protect = protect.chain(DEVCONTAINERS.map(String::from)).collect();
        let lists = [
            ("only", texts(&workspace.only)),
            ("hide", texts(&workspace.hide)),
            ("protect", protect),
        ];
        let lines =
            lists.iter().filter(|(_, patterns)| !patterns.is_empty()).map(|(node, patterns)| {
                format!("{node} {}", Vec::from_iter(patterns.iter().map(|it| quoted(it))).join(" "))
            });
        let branch = handoff.branch.iter().map(|name| format!("handoff branch={}", quoted(name)));
        let head = format!("workspace {}", quoted(&format!("./{}", self.prefix)));
        [block(&head, &Vec::from_iter(lines))].into_iter().chain(branch).collect()
    }

    pub(crate) fn gateway_rules(&self) -> Vec<String> {
        let Environment { network, audit, .. } = self.environment;
        let allow = network.allow.iter().map(|allow| allow.to_string());
        let deny = network.deny.iter().map(|deny| match deny.port {
            Port::Any => format!("deny \"{}\"", deny.host),
            Port::Number(port) => format!("deny \"{}\" port={port}", deny.host),
        });
        let mut nodes = vec![block("network", &Vec::from_iter(allow.chain(deny)))];
        for (credential, variable) in self.credentials().filter(|(it, _)| !it.inject.is_empty()) {
            let lines = [format!("from env={}", quoted(&variable))].into_iter();
            let lines = lines.chain(credential.inject.iter().map(|each| inject(each)));
            let ttl = credential.ttl.iter().map(|ttl| format!("ttl \"{}\"", ttl.value));
            nodes.push(block(
                &format!("credential {}", quoted(&credential.name)),
                &Vec::from_iter(lines.chain(ttl)),
            ));
        }
        nodes.extend((!Audit::is_on(&audit.network)).then(|| "audit network=#false".into()));
        nodes
    }

    /// A line for each kind, with its addresses.
    pub(crate) fn source_lines(&self) -> String {
        self.sources.iter().map(|(kind, all)| format!("{kind} {}\n", all.join(" "))).collect()
    }
}

fn inject(Injection { host, header, .. }: &Injection) -> String {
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
