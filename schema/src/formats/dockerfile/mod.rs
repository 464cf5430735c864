//! Dockerfiles: on their own, and as the build of a service or a devcontainer.

mod parse;
mod stages;
mod state;

use std::rc::Rc;

use super::dotenv::{self, Variables};
use super::guest::Guest;
use super::reader::{Absent, File, Reader};
use super::text::Text;
use super::tree::Node;
use super::{waivers, without_credentials};
use crate::model::{Anchor, Format, HostPath, Role};
use crate::{Span, Spanned};
use parse::Dockerfile;
use stages::Plan;

/// A build, as another file asks for it.
pub(super) struct Request<'a> {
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

/// Lowers a Dockerfile that is checked on its own. Its folder is taken for its context.
pub(super) fn lower(file: File, reader: &mut Reader) -> Option<Vec<Guest>> {
    let start = Span::new(file.id, 0..0);
    let mut guest =
        Guest::new(start.with(String::new()), file.whole(), Format::Dockerfile, Role::Agent);
    let mut context = Text::from(".");
    context.base = Some(Rc::new(file.folder()));
    let request = Request {
        recipe: Recipe::File(start.with(file.path)),
        context: &Node::from_text(context, start),
        target: None,
        arguments: Vec::new(),
        contexts: Vec::new(),
        host: &Variables::new(),
    };
    build(&request, &mut guest, reader)?;
    Some(vec![guest])
}

/// Describes to `guest` the image that `request` builds. `None` after a problem.
pub(super) fn build(request: &Request, guest: &mut Guest, reader: &mut Reader) -> Option<()> {
    let arguments = arguments(request, guest);
    let Some(context) = request.context.text() else {
        guest.misshapen(request.context.span, "build context");
        return Some(());
    };
    let address = context.written();
    if address.contains("://") || address.starts_with("git@") {
        let (span, address) = (request.context.span, without_credentials(&address));
        let message = "this build's context is fetched from elsewhere".into();
        guest.unread(span, &address, message, "keep a copy in the repository, and name that");
        return Some(());
    }
    let context = context.path();
    guest.container.build.context = Some(context.clone());
    let mut ignore_files = vec![context.join(".dockerignore")];
    let (dockerfile, start) = match &request.recipe {
        Recipe::Inline(node) => (inline(node, reader)?, node.span),
        Recipe::File(path) => {
            guest.container.inputs.push(path.value.clone());
            let file = match reader.open(path) {
                Ok(file) => file,
                Err(absent) => {
                    guest.container.unread.push(path.span.with(absent.unread("Dockerfile", path)));
                    return Some(());
                }
            };
            reader.spend(file.text.len(), path.span)?;
            ignore_files.insert(0, file.folder().join(&format!("{}.dockerignore", file.name())));
            let parsed = parse::parse(&file.text, file.id);
            let parsed = parsed.map_err(|problem| reader.problems.push(problem)).ok()?;
            guest.environment.waivers.extend(waivers::read(&file, &parsed.comments, reader));
            (parsed, Span::new(file.id, 0..0))
        }
    };
    if dockerfile.is_standard() {
        if let Some(problem) = dockerfile.unknown_instruction() {
            reader.problems.push(problem);
            return None;
        }
    } else if let Some((image, span)) = &dockerfile.syntax {
        let message = format!("`{image}` decides what this Dockerfile means");
        guest.unread(*span, image, message, "use Docker's own syntax");
    }
    let is_outside = context.anchor != Anchor::Repository || context.escapes();
    if is_outside && guest.container.format != Format::Dockerfile {
        let message = "this build can copy in files from outside the repository".into();
        let help = "name a context inside the repository";
        guest.unread(request.context.span, &context.to_string(), message, help);
    }
    ignore(&ignore_files, start, guest, reader)?;
    let contexts = request.contexts.iter().filter_map(|node| {
        let (name, source) = node.text()?.assignment();
        Some((name.value(), node.span.with(source?)))
    });
    let plan = Plan { dockerfile: &dockerfile, arguments, context, contexts: contexts.collect() };
    plan.apply(request.target, start, guest, reader)
}

/// Records the arguments that the build is given, and returns their values.
fn arguments(request: &Request, guest: &mut Guest) -> Variables {
    let (mut values, mut places) = (Variables::new(), std::collections::BTreeMap::new());
    for node in &request.arguments {
        let Some((name, value)) = node.text().map(Text::assignment) else { continue };
        let name = name.written();
        let value = value.or_else(|| dotenv::lookup(request.host, &name));
        places.insert(
            name.clone(),
            node.span.with((name.clone(), value.as_ref().map(Text::written))),
        );
        // A bare name that the host does not set leaves the Dockerfile's default in place.
        match value {
            Some(value) => values.insert(name, value),
            None => values.remove(&name),
        };
    }
    guest.container.build.arguments.extend(places.into_values());
    values
}

/// An inline Dockerfile is a YAML string, so all of it has that string's place.
fn inline(node: &Node, reader: &mut Reader) -> Option<Dockerfile> {
    let text = node.text().map(Text::written).unwrap_or_default();
    let mut parsed = parse::parse(&text, node.span.file)
        .map_err(|problem| {
            reader.problems.push(crate::Problem { span: Some(node.span), ..problem })
        })
        .ok()?;
    parsed.instructions.iter_mut().for_each(|instruction| instruction.span = node.span);
    parsed.syntax.iter_mut().for_each(|(_, span)| *span = node.span);
    Some(parsed)
}

/// Reads the first of `paths` that exists.
fn ignore(paths: &[HostPath], span: Span, guest: &mut Guest, reader: &mut Reader) -> Option<()> {
    for path in paths {
        guest.container.inputs.push(path.clone());
        match reader.read(path) {
            Ok(text) => {
                let patterns = text.lines().filter(|line| !line.starts_with('#')).map(str::trim);
                guest.container.build.ignored =
                    patterns.filter(|line| !line.is_empty()).map(Into::into).collect();
                return reader.spend(text.len(), span);
            }
            Err(Absent::Missing | Absent::Outside) => {}
            Err(absent) => guest.container.unread.push(span.with(absent.unread("file", path))),
        }
    }
    Some(())
}
