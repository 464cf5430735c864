//! What the target stage of a Dockerfile, and the stages that it draws on, put in the image.

use std::collections::BTreeMap;

use super::parse::{Dockerfile, Instruction};
use super::platforms;
use super::state::StageSettings;
use crate::formats::builder::ContainerBuilder;
use crate::formats::dotenv::Variables;
use crate::formats::is_remote;
use crate::formats::mounts::guest_path;
use crate::formats::reader::FileReader;
use crate::formats::text::Text;
use crate::formats::tree::Node;
use crate::model::{Build, ContainerFormat, ContextCopy, HostPath, RecipeAction, RecipeStage};
use crate::{Span, Spanned, shell};

pub(super) struct BuildPlan<'a, 'r> {
    pub dockerfile: &'a Dockerfile,
    pub arguments: Variables,
    pub context: HostPath,
    pub contexts: BTreeMap<String, Spanned<Text>>,
    pub reader: &'a mut FileReader<'r>,
}

struct BuildStage {
    name: Spanned<String>,
    parent: Option<usize>,
    /// The stages that it starts from on other platforms.
    other_parents: Vec<usize>,
    /// The stages or images that `COPY --from` and `RUN --mount` name.
    sources: Vec<Spanned<String>>,
    /// What its own instructions do.
    build: Build,
    actions: Vec<Spanned<RecipeAction>>,
    state: StageSettings,
}

impl BuildPlan<'_, '_> {
    pub(super) fn apply(
        &mut self,
        target: Option<&Node>,
        start: Span,
        builder: &mut ContainerBuilder,
    ) -> Option<()> {
        let (global, mut stages, names) = self.stages(start)?;
        let target = match target.and_then(|target| builder.setting(target)) {
            None => stages.len() - 1,
            Some(name) => *names.get(&name.to_lowercase()).or_else(|| {
                let help = "name a stage that is declared with `FROM … AS name`";
                self.reader.stop(name.span, "the Dockerfile has no such stage", help)
            })?,
        };
        let mut is_shipped = vec![None; stages.len()];
        let mut pending = vec![(target, true)];
        while let Some((index, ships)) = pending.pop() {
            if is_shipped[index] >= Some(ships) {
                continue;
            }
            is_shipped[index] = Some(ships);
            for source in std::mem::take(&mut stages[index].sources) {
                let mut others = platforms::stages_named(&source, &names);
                others.extend(source.parse::<usize>().ok().filter(|it| *it < stages.len()));
                if others.is_empty() {
                    stages[index].build.images.extend(self.image(source));
                }
                pending.extend(others.into_iter().map(|other| (other, false)));
            }
            let parents = stages[index].parent.iter().chain(&stages[index].other_parents);
            pending.extend(parents.map(|parent| (*parent, ships)));
        }
        if builder.container.format == ContainerFormat::Dockerfile {
            builder.environment.name = stages[target].name.clone();
            builder.environment.user.span = stages[target].name.span;
        }
        stages[target].state.clone().describe(builder);
        let build = &mut builder.container.build;
        build.stages = Vec::from_iter(stages[..=target].iter_mut().map(|stage| RecipeStage {
            name: stage.name.value.clone(),
            base: stage.state.base.as_ref().map(|image| image.value.clone()),
            parent: stage.parent,
            actions: std::mem::take(&mut stage.actions),
        }));
        build.arguments.extend(global.build.arguments);
        for (stage, ships) in stages.into_iter().zip(is_shipped) {
            let Some(ships) = ships else { continue };
            let Build { images, arguments, variables, commands, copies, downloads, .. } =
                stage.build;
            build.images.extend(images);
            build.arguments.extend(arguments);
            build.downloads.extend(downloads);
            let commands = commands.into_iter().map(|run| run.span.with((run.value.0, ships)));
            build.commands.extend(commands);
            if ships {
                build.variables.extend(variables);
                build.copies.extend(copies);
            }
        }
        Some(())
    }

    /// What stands before the first `FROM`, the stages, and their numbers by name.
    fn stages(
        &mut self,
        start: Span,
    ) -> Option<(BuildStage, Vec<BuildStage>, BTreeMap<String, usize>)> {
        let mut global = BuildStage::new(start.with(String::new()), None, StageSettings::default());
        let (mut stages, mut names) = (Vec::<BuildStage>::new(), BTreeMap::<String, usize>::new());
        for instruction in &self.dockerfile.instructions {
            let span = instruction.span;
            match (instruction.keyword.as_str(), stages.last_mut()) {
                ("FROM", _) => {
                    let words = self.words(instruction, &global.state)?;
                    let Some(image) = words.first().map(Text::symbolic) else {
                        let help = "write `FROM image`";
                        return self.reader.stop(span, "`FROM` names no image", help);
                    };
                    let mut parents = platforms::stages_named(&image, &names);
                    // What one platform runs as root must not be hidden by another's user.
                    parents.sort_by_key(|parent| !stages[*parent].state.may_be_root());
                    let parent = parents.first().copied();
                    let state =
                        parent.map(|parent| stages[parent].state.clone()).unwrap_or_default();
                    let values = state.variables.values().chain(state.arguments.values());
                    self.reader.spend(values.map(|value| 64 + value.weight()).sum(), span)?;
                    let name = words.get(2).map(|name| name.value().to_lowercase());
                    names.extend(name.clone().map(|name| (name, stages.len())));
                    let name = name.unwrap_or_else(|| format!("stage-{}", stages.len()));
                    let mut stage = BuildStage::new(span.with(name), parent, state);
                    stage.other_parents.extend(parents.into_iter().skip(1));
                    if parent.is_none() {
                        stage.state.base = self.image(span.with(image));
                        stage.build.images.extend(stage.state.base.clone());
                    }
                    stages.push(stage);
                }
                ("ARG", None) => self.declare(instruction, &mut global, &Variables::new())?,
                ("ARG", Some(stage)) => {
                    self.declare(instruction, stage, &global.state.arguments)?
                }
                (_, Some(stage)) => self.step(instruction, stage)?,
                (_, None) if !self.dockerfile.is_standard() => {}
                (_, None) => {
                    let help = "move this below `FROM`";
                    return self.reader.stop(span, "only `ARG` may come before `FROM`", help);
                }
            }
        }
        if stages.is_empty() {
            let help = "start it with `FROM image`";
            return self.reader.stop(start, "this Dockerfile has no `FROM`", help);
        }
        Some((global, stages, names))
    }

    /// The image that is pulled for `name`, which a further context may stand in for.
    fn image(&self, name: Spanned<String>) -> Option<Spanned<String>> {
        match self.contexts.get(&name.value) {
            Some(source) => {
                Some(source.span.with(source.symbolic().strip_prefix("docker-image://")?.into()))
            }
            None => Some(name).filter(|name| name.value != "scratch"),
        }
    }

    fn declare(
        &mut self,
        instruction: &Instruction,
        stage: &mut BuildStage,
        global: &Variables,
    ) -> Option<()> {
        for word in self.words(instruction, &stage.state)? {
            let (name, default) = word.assignment();
            let name = name.value();
            let written = (name.clone(), default.as_ref().map(Text::written));
            stage.build.arguments.push(instruction.span.with(written));
            let value = self.arguments.get(&name).or(default.as_ref()).or(global.get(&name));
            let action = RecipeAction::Argument(name.clone(), value.map(Text::written));
            stage.actions.push(instruction.span.with(action));
            if let Some(value) = value {
                self.reader.spend(value.weight(), instruction.span)?;
                stage.state.arguments.insert(name, value.clone());
            }
        }
        Some(())
    }

    fn step(&mut self, instruction: &Instruction, stage: &mut BuildStage) -> Option<()> {
        let (span, state) = (instruction.span, &mut stage.state);
        let line = || match instruction.array() {
            Some(words) => shell::join(&words),
            None => format!("{}{}", instruction.arguments, instruction.documents),
        };
        match instruction.keyword.as_str() {
            "ENV" => {
                for (name, value) in assignments(self.words(instruction, state)?) {
                    stage.build.variables.push(span.with((name.clone(), value.written())));
                    let action = RecipeAction::Variable(name.clone(), value.written());
                    stage.actions.push(span.with(action));
                    state.variables.insert(name, value);
                }
            }
            "USER" => {
                state.user = self.words(instruction, state)?.pop().map(|user| span.with(user));
                let action = state.user.as_ref().map(|user| RecipeAction::User(user.written()));
                stage.actions.extend(action.map(|action| span.with(action)));
            }
            "WORKDIR" => {
                let words = self.words(instruction, state)?;
                let words: Vec<_> = words.iter().map(Text::written).collect();
                state.folder = state.resolve(&words.join(" "));
                self.reader.spend(state.folder.len(), span)?;
                stage.actions.push(span.with(RecipeAction::Folder(state.folder.clone())));
            }
            "SHELL" => {
                let action = instruction.array().map_or(RecipeAction::Other, RecipeAction::Shell);
                stage.actions.push(span.with(action));
            }
            "ENTRYPOINT" => state.entrypoint = Some(span.with(line())),
            "CMD" => {
                let through_shell = || vec!["/bin/sh".into(), "-c".into(), line()];
                state.command = Some(span.with(instruction.array().unwrap_or_else(through_shell)));
            }
            "LABEL" if instruction.arguments.contains("devcontainer.metadata") => {
                state.metadata = Some(span)
            }
            "RUN" => {
                stage.build.commands.push(span.with((line(), false)));
                let mounts = instruction.flags.iter().filter(|(name, _)| name == "mount");
                let is_scratch = mounts
                    .clone()
                    .all(|(_, mount)| mount.contains("type=cache") || mount.contains("type=tmpfs"));
                let action =
                    if is_scratch { RecipeAction::Run(line()) } else { RecipeAction::Other };
                stage.actions.push(span.with(action));
                let fields = mounts.flat_map(|(_, mount)| mount.split(','));
                for source in fields.filter_map(|field| field.strip_prefix("from=")) {
                    let source = state.expand(source, span, self.reader)?;
                    stage.sources.push(span.with(source.symbolic()));
                }
            }
            "COPY" | "ADD" => self.copy(instruction, stage)?,
            _ => {}
        }
        Some(())
    }

    fn copy(&mut self, instruction: &Instruction, stage: &mut BuildStage) -> Option<()> {
        let (span, state) = (instruction.span, &stage.state);
        let mut flag = |name| match instruction.flag(name) {
            Some(value) => Some(Some(state.expand(value, span, self.reader)?.symbolic())),
            None => Some(None),
        };
        let (from, owner) = (flag("from")?, flag("chown")?);
        let context = match from {
            None => self.context.clone(),
            Some(name) => match self.contexts.get(&name) {
                Some(source) if !source.symbolic().contains(':') => source.path(),
                _ => {
                    let words = self.words(instruction, state)?;
                    let mut sources = Vec::from_iter(words.iter().map(Text::written));
                    let written = sources.pop().unwrap_or_default();
                    let is_folder = sources.len() > 1 || written.ends_with(['/', '.']);
                    let end = if is_folder { "/" } else { "" };
                    let to = format!("{}{end}", state.resolve(&written).trim_end_matches('/'));
                    self.reader.spend(to.len(), span)?;
                    let action = RecipeAction::CopyFrom { from: name.clone(), sources, to };
                    stage.actions.push(span.with(action));
                    stage.sources.push(span.with(name));
                    return Some(());
                }
            },
        };
        let words = self.words(instruction, state)?;
        let words: Vec<_> = words.iter().map(Text::written).collect();
        let Some((to, sources)) = words.split_last().filter(|(_, sources)| !sources.is_empty())
        else {
            let help = "add the one that is missing";
            return self.reader.stop(span, "this needs a source and a destination", help);
        };
        let is_folder = sources.len() > 1 || matches!(to.rsplit('/').next(), Some("" | "." | ".."));
        let to = state.resolve(to);
        let keeps_parents = instruction.flag("parents").is_some_and(|value| value != "false");
        let excluded = instruction.flags.iter().filter(|(name, _)| name == "exclude");
        let excluded = Vec::from_iter(excluded.map(|(_, pattern)| pattern.clone()));
        if !instruction.documents.is_empty() {
            stage.actions.push(span.with(RecipeAction::Other));
        }
        for source in sources.iter().filter(|source| !source.starts_with("<<")) {
            self.reader.spend(to.len(), span)?;
            if instruction.keyword == "ADD" && is_remote(source) {
                let has_checksum = instruction.flag("checksum").is_some() || names_commit(source);
                stage.build.downloads.push(span.with((source.clone(), has_checksum)));
                let to = if is_folder { format!("{to}/") } else { to.clone() };
                let checksum = instruction.flag("checksum").map(String::from);
                let action = RecipeAction::Download { url: source.clone(), checksum, to };
                stage.actions.push(span.with(action));
                continue;
            }
            let unpacks = instruction.keyword == "ADD"
                && instruction.flag("unpack") != Some("false")
                && (source.contains(".tar") || source.ends_with(".tgz"));
            // With `--parents`, a `/./` marks where the folders that are kept begin.
            let kept = guest_path(source.split_once("/./").map_or(source.as_str(), |it| it.1));
            // A source cannot climb out of its context.
            let source = context.join(&guest_path(source));
            let is_tree = source == context || self.reader.is_folder(&source);
            let to = match keeps_parents {
                true if is_tree => guest_path(&format!("{to}/{kept}")),
                true => guest_path(&format!("{to}/{kept}/..")),
                false => to.clone(),
            };
            let is_folder = is_folder || is_tree || keeps_parents;
            let to = if is_folder && to != "/" { format!("{to}/") } else { to };
            self.reader.spend(excluded.iter().map(String::len).sum(), span)?;
            let copy = ContextCopy { source, to, owner: owner.clone(), excluded: excluded.clone() };
            stage.build.copies.push(span.with(copy.clone()));
            let mode = instruction.flag("chmod").map(String::from);
            let is_plain = !unpacks && excluded.is_empty();
            let action =
                if is_plain { RecipeAction::Copy { copy, mode } } else { RecipeAction::Other };
            stage.actions.push(span.with(action));
        }
        Some(())
    }

    /// The arguments, without their quotes and with their variables replaced.
    fn words(&mut self, instruction: &Instruction, state: &StageSettings) -> Option<Vec<Text>> {
        let split = || shell::split(&instruction.arguments, self.dockerfile.escape, "$$");
        let words = instruction.array().unwrap_or_else(split);
        words.iter().map(|word| state.expand(word, instruction.span, self.reader)).collect()
    }
}

impl BuildStage {
    fn new(name: Spanned<String>, parent: Option<usize>, state: StageSettings) -> Self {
        let (other_parents, sources, build, actions) = Default::default();
        Self { name, parent, other_parents, sources, build, actions, state }
    }
}

/// Whether an address is that of a git repository at one commit.
fn names_commit(address: &str) -> bool {
    address.split_once(".git#").is_some_and(|(_, fragment)| {
        let commit = fragment.split(':').next().unwrap_or_default();
        commit.len() >= 40 && commit.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

/// Reads `name=value …`, or the older `name value`.
fn assignments(words: Vec<Text>) -> Vec<(String, Text)> {
    let mut assignments: Vec<(String, Option<Text>)> = Vec::new();
    let is_older = words.first().is_some_and(|first| first.assignment().1.is_none());
    for word in words {
        let (name, value) = word.assignment();
        match assignments.last_mut() {
            Some((_, last @ None)) => *last = Some(word),
            Some((_, Some(last))) if is_older || value.is_none() => {
                last.push_str(" ");
                last.push(word);
            }
            _ => assignments.push((name.value(), value)),
        }
    }
    assignments.into_iter().map(|(name, value)| (name, value.unwrap_or_default())).collect()
}
