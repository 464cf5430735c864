//! `docker run` and `podman run` in shell scripts, Makefiles and justfiles.

mod runs;
mod statements;
mod values;

use std::collections::BTreeMap;
use std::path::Path;

use super::builder::ContainerBuilder;
use super::devcontainer::run_args;
use super::dockerfile::{self, ImageBuild, Recipe};
use super::dotenv::Variables;
use super::reader::{File, FileReader};
use super::text::Text;
use super::tree::Node;
use super::{Format, NameMatch, Reading, name_and_extension, waivers};
use crate::model::{Anchor, ContainerFormat, HostPath, Stage};
use crate::{Loader, Sources, Span};
use runs::{ENGINES, Found, Run};
use statements::{Dialect, Place};
use values::Field;

const MAX_RUNS: usize = 256;

pub(super) struct Launcher;

impl Format for Launcher {
    fn matches(&self, path: &Path) -> Option<NameMatch> {
        dialect(path).map(|_| NameMatch::Possible)
    }

    fn matches_text(&self, text: &str) -> bool {
        let line = text.strip_prefix("#!").and_then(|rest| rest.lines().next()).unwrap_or_default();
        line.split([' ', '/']).any(|word| ["sh", "bash", "zsh", "dash", "ksh"].contains(&word))
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        super::read_containers(path, FileReader::new(loader, sources), lower)
    }
}

fn dialect(path: &Path) -> Option<Dialect> {
    if !super::ends_in(path, &["sh", "mk", "makefile", "just", "justfile"]) {
        return None;
    }
    let (name, extension) = name_and_extension(path);
    match extension.as_str() {
        "sh" | "bash" | "zsh" if name != extension => Some(Dialect::Shell),
        "mk" | "makefile" | "gnumakefile" => Some(Dialect::Make),
        "just" | "justfile" => Some(Dialect::Just),
        _ => None,
    }
}

/// A program has no extension, and unlike `LICENSE` it starts with a small letter.
pub(super) fn may_be_launcher(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    dialect(path).is_some()
        || (!name.contains(&b'.') && name.first().is_some_and(u8::is_ascii_lowercase))
}

pub(super) fn starts_an_agent(path: &Path, text: &str) -> bool {
    let dialect = dialect(path).or(Launcher.matches_text(text).then_some(Dialect::Shell));
    let Some(dialect) = dialect else { return false };
    // Nearly every script is passed over here, before it is parsed.
    let lower = text.to_lowercase();
    let names = ["aider", "claude", "codex", "cursor", "gemini", "opencode", "openhands"];
    if !ENGINES.iter().any(|engine| lower.contains(engine))
        || !(names.iter().any(|name| lower.contains(name)) || super::discovery::has_sign(text))
    {
        return false;
    }
    let found =
        runs::find(&text.replace("\r\n", "\n"), dialect, &HostPath::new(Anchor::Repository));
    found.runs.iter().any(|run| found.enters_agent || run.concerns_agent())
}

fn lower(file: File, reader: &mut FileReader) -> Option<Vec<ContainerBuilder>> {
    let dialect = dialect(Path::new(file.path.name())).unwrap_or(Dialect::Shell);
    let mut found = runs::find(&file.text, dialect, &file.path);
    let start = Span::new(file.id, 0..0);
    // If none is known to be an agent's, the file was named, and any of them may be.
    if found.runs.iter().any(Run::concerns_agent) {
        let agents = found.runs.iter().filter(|run| run.concerns_agent());
        let images = Vec::from_iter(agents.filter_map(|run| Some(run.image.as_ref()?.plain())));
        let has_image =
            |run: &Run| run.image.as_ref().is_some_and(|it| images.contains(&it.plain()));
        found.runs.retain(|run| run.concerns_agent() || has_image(run));
    }
    if found.runs.is_empty() {
        let message = "envc finds no `docker run` or `podman run` in this file";
        return reader.stop(
            start,
            message,
            "leave it out, or check the file that starts the container",
        );
    } else if found.runs.len() > MAX_RUNS {
        return reader.stop(start, "this file starts more than 256 containers", "split it up");
    }
    let comments = Vec::from_iter(found.comments.iter().map(|it| Span::new(file.id, it.clone())));
    let waivers = waivers::read(&file, &comments, reader);
    let (mut builders, mut names) = (Vec::new(), BTreeMap::<String, usize>::new());
    for run in &found.runs {
        let mut builder = container(run, &found, &file, reader)?;
        let name = &mut builder.environment.name.value;
        let count = names.entry(name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            name.push_str(&format!("-{count}"));
        }
        reader.spend(64 * waivers.len(), start)?;
        builder.environment.waivers.extend_from_slice(&waivers);
        builders.push(builder);
    }
    if let Some(at) = found.fault {
        let message = "envc could not follow this script from here on".into();
        let help = "close the quote or here-document, or start the container from a simpler script";
        builders.first_mut()?.unread(Span::new(file.id, at..at), "script", message, help);
    }
    Some(builders)
}

fn container(
    run: &Run,
    found: &Found,
    file: &File,
    reader: &mut FileReader,
) -> Option<ContainerBuilder> {
    let span = |place: &Place| Span::new(file.id, place.clone());
    let node = |field: &Field| Node::from_text(field.to_text(), span(&field.place));
    let name = runs::values(&run.flags, &["--name"]).pop().filter(|it| it.first_unset().is_none());
    let start = span(&run.start);
    let name = start.with(name.map_or_else(|| "container".into(), |name| name.value()));
    let mut builder = ContainerBuilder::new(name, span(&run.extent), ContainerFormat::Launcher);
    let image = run.image.as_ref().filter(|image| image.unknown().is_none());
    let builds = |arguments: &&Vec<Field>| {
        let tags = runs::values(arguments, &["-t", "--tag"]);
        let name = |image: String| image.trim_end_matches(":latest").to_owned();
        image
            .is_some_and(|image| tags.iter().any(|tag| name(tag.symbolic()) == name(image.plain())))
    };
    match (found.builds.iter().find(builds), image) {
        (Some(arguments), _) => build(arguments, file, &mut builder, reader)?,
        (None, Some(image)) => builder.pull(&node(image)),
        (None, None) => {}
    }
    run_args::apply(&Vec::from_iter(run.flags.iter().map(node)), &mut builder, reader);
    for field in &run.unknown {
        builder.unresolved(span(&field.place), field.unknown().unwrap_or_default());
    }
    if let Some(entrypoint) = runs::values(&run.flags, &["--entrypoint"]).pop() {
        builder.container.hooks.clear();
        builder.environment.command = None;
        builder.hook(Stage::Entrypoint, entrypoint.symbolic(), start);
    }
    if let Some(first) = run.command.first() {
        let words = run.command.iter().map(Field::plain).collect();
        builder.environment.command = Some(span(&first.place).with(words));
        run.command.iter().for_each(|word| builder.receives(&node(word)));
    }
    Some(builder)
}

/// Reads the Dockerfile of a `docker build`, if that is in the repository.
fn build(
    arguments: &[Field],
    file: &File,
    builder: &mut ContainerBuilder,
    reader: &mut FileReader,
) -> Option<()> {
    let Some(last) = arguments.last() else { return Some(()) };
    let span = Span::new(file.id, last.place.clone());
    let nodes = |spellings: &[&str]| {
        let values = runs::values(arguments, spellings).into_iter();
        Vec::from_iter(values.map(|value| Node::from_text(value, span)))
    };
    let context = last.to_text().path();
    let recipe = runs::values(arguments, &["-f", "--file"]).last().map(Text::path);
    let recipe = recipe.unwrap_or_else(|| context.join("Dockerfile"));
    if !reader.exists(&recipe) {
        return Some(());
    }
    let target = nodes(&["--target"]).pop();
    let request = ImageBuild {
        recipe: Recipe::File(span.with(recipe)),
        context: &Node::from_folder(context, span),
        target: target.as_ref(),
        arguments: nodes(&["--build-arg"]),
        contexts: Vec::new(),
        host: &Variables::new(),
    };
    dockerfile::build(&request, builder, reader)
}
