//! Dockerfiles: on their own, and as the build of a service or a devcontainer.

mod parse;
mod platforms;
mod stages;
mod state;

use std::collections::BTreeMap;
use std::path::Path;

use super::builder::ContainerBuilder;
use super::dotenv::{self, Variables};
use super::reader::{File, FileReader, ReadFailure};
use super::text::Text;
use super::tree::Node;
use super::{Format, NameMatch, Reading, first_line, name_and_extension};
use super::{is_remote, waivers, without_credentials};
use crate::model::{ContainerFormat, HostPath};
use crate::{Loader, Problem, Sources, Span, Spanned};
use parse::Dockerfile;
use stages::BuildPlan;

/// A build, as another file asks for it.
pub(super) struct ImageBuild<'a> {
    pub recipe: Recipe<'a>,
    pub context: &'a Node,
    pub target: Option<&'a Node>,
    /// As `name=value`, or a `name` that takes its value from `host`.
    pub arguments: Vec<Node>,
    /// Further contexts, as `name=source`.
    pub contexts: Vec<Node>,
    pub host: &'a Variables,
}

pub(super) enum Recipe<'a> {
    File(Spanned<HostPath>),
    Inline(&'a Node),
}

pub(super) struct DockerfileFormat;

impl Format for DockerfileFormat {
    fn matches(&self, path: &Path) -> Option<NameMatch> {
        let (name, extension) = name_and_extension(path);
        let parts = Vec::from_iter(name.split(['.', '-', '_']));
        let is_named = |part: &&str| ["dockerfile", "containerfile"].contains(part);
        match parts[..] {
            _ if ["kdl", "json", "jsonc", "yaml", "yml", "sh"].contains(&&*extension) => None,
            _ if !parts.iter().any(is_named) => None,
            [.., "dockerignore" | "md" | "j2" | "jinja" | "in" | "template" | "tmpl" | "tpl"] => {
                Some(NameMatch::Possible)
            }
            [first, .., last] if !is_named(&first) && !is_named(&last) => Some(NameMatch::Possible),
            _ => Some(NameMatch::Usual),
        }
    }

    fn matches_text(&self, text: &str) -> bool {
        let line = first_line(text).to_uppercase();
        let words = Vec::from_iter(line.split_whitespace().filter(|word| !word.starts_with("--")));
        matches!(words[..], ["ARG", ..] | ["FROM", _] | ["FROM", _, "AS", _] | ["FROM", .., "\\"])
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        super::read_containers(path, FileReader::new(loader, sources), lower)
    }
}

/// Lowers a Dockerfile that is checked on its own. Its folder is taken for its context.
fn lower(file: File, reader: &mut FileReader) -> Option<Vec<ContainerBuilder>> {
    let start = Span::new(file.id, 0..0);
    let name = start.with(String::new());
    let mut builder = ContainerBuilder::new(name, file.whole(), ContainerFormat::Dockerfile);
    let context = Node::from_folder(file.folder(), start);
    let request = ImageBuild {
        recipe: Recipe::File(start.with(file.path)),
        context: &context,
        target: None,
        arguments: Vec::new(),
        contexts: Vec::new(),
        host: &Variables::new(),
    };
    build(&request, &mut builder, reader)?;
    Some(vec![builder])
}

/// Describes to `builder` the image that `request` builds. `None` after a problem.
pub(super) fn build(
    request: &ImageBuild,
    builder: &mut ContainerBuilder,
    reader: &mut FileReader,
) -> Option<()> {
    let arguments = arguments(request, builder);
    let Some(context) = builder.text(request.context, "build context") else { return Some(()) };
    let address = context.written();
    if is_remote(&address) {
        let (span, address) = (request.context.span, without_credentials(&address));
        let message = "this build's context is fetched from elsewhere".into();
        builder.unread(span, &address, message, "keep a copy in the repository, and name that");
        return Some(());
    }
    let context = context.path();
    builder.container.build.context = Some(context.clone());
    let mut ignore_files = vec![context.join(".dockerignore")];
    let (dockerfile, start) = match &request.recipe {
        Recipe::Inline(node) => (inline(node, reader)?, node.span),
        Recipe::File(path) => {
            builder.container.inputs.push(path.value.clone());
            let file = reader.open_as("Dockerfile", path, &mut builder.container.unread);
            let Some(file) = file else { return Some(()) };
            reader.spend(file.text.len(), path.span)?;
            ignore_files
                .insert(0, file.folder().join(&format!("{}.dockerignore", file.path.name())));
            let parsed = reader.accept(parse::parse(&file.text, file.id))?;
            builder.environment.waivers.extend(waivers::read(&file, &parsed.comments, reader));
            (parsed, Span::new(file.id, 0..0))
        }
    };
    if dockerfile.is_standard() {
        reader.accept(dockerfile.refuse_unknown_instructions())?;
    } else if let Some((image, span)) = &dockerfile.syntax {
        let message = format!("`{image}` decides what this Dockerfile means");
        builder.unread(*span, image, message, "use Docker's own syntax");
    }
    if context.is_outside_repository() && builder.container.format != ContainerFormat::Dockerfile {
        let message = "this build can copy in files from outside the repository".into();
        let help = "name a context inside the repository";
        builder.unread(request.context.span, &context.to_string(), message, help);
    }
    ignore(&ignore_files, start, builder, reader)?;
    let contexts = request.contexts.iter().filter_map(|node| {
        let (name, source) = node.text()?.assignment();
        Some((name.value(), node.span.with(source?)))
    });
    let contexts = contexts.collect();
    let mut plan = BuildPlan { dockerfile: &dockerfile, arguments, context, contexts, reader };
    plan.apply(request.target, start, builder)
}

/// Records the arguments that the build is given, and returns their values.
fn arguments(request: &ImageBuild, builder: &mut ContainerBuilder) -> Variables {
    let (mut values, mut places) = (Variables::new(), BTreeMap::new());
    for node in &request.arguments {
        let Some((name, value)) = node.text().map(Text::assignment) else { continue };
        let name = name.written();
        let value = value.or_else(|| dotenv::lookup(request.host, &name));
        let argument = (name.clone(), value.as_ref().map(Text::written));
        places.insert(name.clone(), node.span.with(argument));
        // A bare name that the host does not set leaves the Dockerfile's default in place.
        match value {
            Some(value) => values.insert(name, value),
            None => values.remove(&name),
        };
    }
    builder.container.build.arguments.extend(places.into_values());
    values
}

/// An inline Dockerfile is a YAML string, so all of it has that string's place.
fn inline(node: &Node, reader: &mut FileReader) -> Option<Dockerfile> {
    let text = node.text().map(Text::written).unwrap_or_default();
    let place = |problem| Problem { span: Some(node.span), ..problem };
    let mut parsed = reader.accept(parse::parse(&text, node.span.file).map_err(place))?;
    parsed.instructions.iter_mut().for_each(|instruction| instruction.span = node.span);
    parsed.syntax.iter_mut().for_each(|(_, span)| *span = node.span);
    Some(parsed)
}

/// Reads the first of `paths` that exists.
fn ignore(
    paths: &[HostPath],
    span: Span,
    builder: &mut ContainerBuilder,
    reader: &mut FileReader,
) -> Option<()> {
    for path in paths {
        builder.container.inputs.push(path.clone());
        match reader.read(path) {
            Ok(text) => {
                let patterns = text.lines().filter(|line| !line.starts_with('#')).map(str::trim);
                builder.container.build.ignored =
                    patterns.filter(|line| !line.is_empty()).map(Into::into).collect();
                return reader.spend(text.len(), span);
            }
            Err(ReadFailure::Missing | ReadFailure::Outside) => {}
            Err(absent) => builder.container.unread.push(span.with(absent.unread("file", path))),
        }
    }
    Some(())
}
