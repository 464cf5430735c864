//! Kubernetes manifests: one container for each that a pod, a workload or a sandbox describes.

mod network;
mod pod;

use std::path::Path;

use super::builder::ContainerBuilder;
use super::discovery::{has_sign, is_about_agent, is_agent_home, is_agent_name, runs_agent};
use super::reader::{File, FileReader};
use super::tree::Node;
use super::{Format, NameMatch, Reading, first_line, waivers, yaml};
use crate::model::{Anchor, ContainerFormat, HostPath, Namespace, Role};
use crate::{Loader, Sources, Span};

/// The API group of agent-sandbox, and the end of that of its extensions.
const SANDBOX_GROUP: &str = "agents.x-k8s.io/";
/// Where each kind keeps its pod. A `Pod` is its own.
const TEMPLATES: &[&[&str]] = &[
    &["spec", "podTemplate"],
    &["spec", "template"],
    &["spec", "jobTemplate", "spec", "template"],
    &["template"],
    &[],
];
const MAX_CONTAINERS: usize = 256;

pub(super) struct Kubernetes;

impl Format for Kubernetes {
    fn matches(&self, _path: &Path) -> Option<NameMatch> {
        None
    }

    fn matches_text(&self, text: &str) -> bool {
        let has = |key: &str| match first_line(text).starts_with('{') {
            true => text.contains(&format!("\"{key}\"")),
            false => text
                .lines()
                .any(|line| line.strip_prefix(key).is_some_and(|it| it.starts_with(':'))),
        };
        has("apiVersion") && has("kind")
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        super::read_containers(path, FileReader::new(loader, sources), lower)
    }
}

/// An object that starts pods.
struct Workload<'a> {
    object: &'a Node,
    template: &'a Node,
    spec: &'a Node,
}

pub(super) fn starts_an_agent(text: &str) -> bool {
    // A chart's template is no YAML until it is rendered.
    let is_template = text.contains("{{-") || text.contains("{{ .") || text.contains("{{ include");
    let is_sandbox = |line: &str| line.starts_with("apiVersion:") && line.contains(SANDBOX_GROUP);
    let is_definition = text.contains("kind: CustomResourceDefinition");
    if is_template || is_definition || !text.contains("containers:") {
        return false;
    }
    let may_be_agent = |line: &str| {
        is_sandbox(line) || is_about_agent(line) || runs_agent(line.trim().trim_start_matches('-'))
    };
    if !text.lines().any(may_be_agent) {
        return false;
    }
    let id = Sources::new("").add(Path::new(""), String::new());
    let path = HostPath::new(Anchor::Repository);
    let file = File { id, path, text: text.replace("\r\n", "\n").into() };
    // One that does not parse is checked, so that it is not passed over in silence.
    yaml::parse(&file).map_or(true, |(documents, _)| {
        objects(&documents).filter_map(Workload::of).any(|workload| workload.concerns_agent())
    })
}

/// The documents, with each `List` replaced by its items.
fn objects(documents: &[Node]) -> impl Iterator<Item = &Node> {
    documents.iter().flat_map(|document| document.get("items").unwrap_or(document).items())
}

fn namespace(object: &Node) -> String {
    object.get("metadata").and_then(|it| it.string("namespace")).unwrap_or_else(|| "default".into())
}

fn lower(file: File, reader: &mut FileReader) -> Option<Vec<ContainerBuilder>> {
    let (documents, comments) = reader.accept(yaml::parse(&file))?;
    let start = Span::new(file.id, 0..0);
    let mut workloads = Vec::from_iter(objects(&documents).filter_map(Workload::of));
    // If none is known to be an agent's, the file was named, and any of them may be.
    if workloads.iter().any(Workload::concerns_agent) {
        workloads.retain(Workload::concerns_agent);
    }
    let count: usize = workloads.iter().map(|it| it.containers().count()).sum();
    if count == 0 {
        let help = "leave it out, or check the manifest that has the pod or the sandbox's template";
        return reader.stop(start, "this manifest describes no container", help);
    } else if count > MAX_CONTAINERS {
        return reader.stop(start, "this manifest has more than 256 containers", "split it up");
    }
    let waivers = waivers::read(&file, &comments, reader);
    let mut policies =
        Vec::from_iter(objects(&documents).filter(|it| network::is_policy(it)).cloned());
    policies.extend(network::policies_beside(&file, reader));
    let mut builders = Vec::new();
    for workload in &workloads {
        let weight = workload.spec.weight() + policies.iter().map(Node::weight).sum::<usize>();
        reader.spend((weight + 64 * waivers.len()) * workload.containers().count(), start)?;
        let mut pod = workload.lower(&policies);
        // A waiver counts for the document that it is in, or stands just above.
        let own = document_around(&file.text, workload.object.span.start);
        let own = waivers.iter().filter(|waiver| own.contains(&waiver.span.start));
        pod.iter_mut().for_each(|builder| builder.environment.waivers.extend(own.clone().cloned()));
        builders.append(&mut pod);
    }
    Some(builders)
}

fn document_around(text: &str, at: usize) -> std::ops::Range<usize> {
    let end = text[at..].find("\n---").map_or(text.len(), |length| at + length);
    text[..at].rfind("\n---").unwrap_or(0)..end
}

impl<'a> Workload<'a> {
    fn of(object: &'a Node) -> Option<Self> {
        TEMPLATES.iter().find_map(|keys| {
            let template = object.at(keys)?;
            let spec = template.get("spec").filter(|spec| spec.get("containers").is_some())?;
            Some(Self { object, template, spec })
        })
    }

    fn is_sandbox(&self) -> bool {
        self.object.string("apiVersion").is_some_and(|version| version.contains(SANDBOX_GROUP))
    }

    fn concerns_agent(&self) -> bool {
        self.is_sandbox() || self.containers().any(|(container, _)| is_agent(container))
    }

    /// Each container, with whether it only prepares the pod.
    fn containers(&self) -> impl Iterator<Item = (&'a Node, bool)> + use<'a> {
        let spec = self.spec;
        let main = spec.list("containers").iter().chain(spec.list("ephemeralContainers"));
        let early = spec.list("initContainers").iter().map(|container| (container, true));
        main.map(|container| (container, false)).chain(early)
    }

    fn lower(&self, policies: &[Node]) -> Vec<ContainerBuilder> {
        let metadata = self.object.get("metadata");
        let pod = metadata.and_then(|it| it.string("name").or(it.string("generateName")));
        let pod = pod.unwrap_or_else(|| "pod".into());
        let is_known =
            self.containers().any(|(container, is_early)| !is_early && is_agent(container));
        let mut builders = Vec::from_iter(self.containers().map(|(container, is_early)| {
            let name = format!("{pod}/{}", container.string("name").unwrap_or_default());
            let name = container.get("name").unwrap_or(container).span.with(name);
            let mut builder =
                ContainerBuilder::new(name, container.span, ContainerFormat::Kubernetes);
            if !is_agent(container) && (is_early || is_known) {
                builder.container.role = Role::Neighbour;
            }
            pod::lower(container, self.spec, &mut builder);
            let has_ended =
                is_early && container.string("restartPolicy").as_deref() != Some("Always");
            (builder, has_ended)
        }));
        builders.sort_by_key(|(builder, _)| builder.container.role != Role::Agent);
        // The containers of a pod have one network, which the first stands for.
        if let Some(((first, _), others)) = builders.split_first_mut() {
            network::lower(self, policies, first);
            for (other, _) in others.iter_mut().filter(|(_, has_ended)| !has_ended) {
                let owner = (Namespace::Network, first.environment.name.value.clone());
                other.container.joined.push(other.environment.name.span.with(owner));
            }
        }
        builders.into_iter().map(|(builder, _)| builder).collect()
    }
}

fn is_agent(container: &Node) -> bool {
    let words = ["command", "args"].into_iter().flat_map(|key| container.list(key));
    let command = Vec::from_iter(words.filter_map(|word| Some(word.text()?.value()))).join(" ");
    let any = |list: &str, key: &str, test: fn(&str) -> bool| {
        container.list(list).iter().any(|item| item.string(key).is_some_and(|text| test(&text)))
    };
    container.string("image").is_some_and(|image| is_agent_name(&image) || has_sign(&image))
        || runs_agent(&command)
        || has_sign(&command)
        || any("env", "name", has_sign)
        || any("volumeMounts", "mountPath", is_agent_home)
}
