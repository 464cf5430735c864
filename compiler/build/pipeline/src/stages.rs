//! From the `image` block to the stages that the worker applies.

use std::path::Path;

use envc_driver::{Failure, load};
use envc_error::{Error, Result};
use envc_fetch::Address;
use envc_image::Stage;
use envc_packages::{BoxedStage, ImageLine, PortableStage, SavedStage};
use envc_schema::lock::Recorded;
use envc_schema::model::{Download, FileCopy, Registry, Step};
use envc_schema::{Span, Spanned};
use envc_store::{Digest, Store};

use crate::inputs;
use crate::locking::Locked;

/// In the order of the language.
pub(crate) struct Stages {
    installs: Vec<BoxedStage>,
    /// They come last, and each gets its gateway just before the build.
    pub(crate) steps: Vec<envc_image::Step>,
    /// The line that each stage comes from.
    pub(crate) spans: Vec<Span>,
}

impl Stages {
    pub(crate) fn of(locked: &Locked, store: &Store) -> Result<Self, Failure> {
        Self::before_step(locked.environment.image.steps.len(), locked, store)
    }

    /// Those that come before the step with this index.
    pub(crate) fn before_step(at: usize, locked: &Locked, store: &Store) -> Result<Self, Failure> {
        let (image, context) = (&locked.environment.image, locked.context());
        let mut all = Self::before_dependencies(locked, store)?;
        for each in &image.dependencies {
            let line = ImageLine::Dependencies(&each.lock_file);
            let stage = envc_ecosystems::of(each.ecosystem).stage(line, &context);
            all.installs.extend(stage.map_err(|error| Failure::at(error, Some(each.span)))?);
            all.spans.resize(all.installs.len(), each.span);
        }
        for each in image.steps.iter().take(at) {
            all.steps.push(step(each, locked, store)?);
            all.spans.push(each.span);
        }
        Ok(all)
    }

    pub(crate) fn before_dependencies(locked: &Locked, store: &Store) -> Result<Self, Failure> {
        let (image, context) = (&locked.environment.image, locked.context());
        let (mut installs, mut spans) = (Vec::new(), Vec::new());
        let of = |registry, line| envc_ecosystems::of(registry).stage(line, &context);
        let mut add = |span: Span, stage: Result<Option<BoxedStage>>| {
            installs.extend(stage.map_err(|error| Failure::at(error, Some(span)))?);
            spans.resize(installs.len(), span);
            Ok::<_, Failure>(())
        };
        if let Some(first) = image.conda.first() {
            add(first.span, of(Registry::Conda, ImageLine::Packages))?;
        }
        for tool in &image.tools {
            add(tool.span, of(tool.registry, ImageLine::Tool(&tool.name)))?;
        }
        for each in &image.downloads {
            if each.platform.is_none_or(|only| only == locked.platform) {
                add(each.span, download(each).map(Some))?;
            }
        }
        for Spanned { value: FileCopy { source, to }, span } in &image.copies {
            let copy = |files| Box::new(envc_image::Copy { files, to: to.clone() }) as BoxedStage;
            add(*span, inputs::read(source, "", store).map(copy).map(Some))?;
        }
        Ok(Self { installs, steps: Vec::new(), spans })
    }

    pub(crate) fn all(&self) -> Vec<&dyn PortableStage> {
        let steps = self.steps.iter().map(|step| step as _);
        self.installs.iter().map(|stage| &**stage).chain(steps).collect()
    }
}

/// In the worker.
pub(crate) fn load(saved: &SavedStage) -> Result<Box<dyn Stage>> {
    (saved.load::<envc_image::Download>())
        .or_else(|| saved.load::<envc_image::Copy>())
        .or_else(|| saved.load::<envc_image::Step>())
        .or_else(|| envc_ecosystems::all().find_map(|ecosystem| ecosystem.load_stage(saved)))
        .ok_or_else(|| Error::outside("the build's worker cannot read one of its stages"))
}

fn download(Download { url, sha256, to, unpack, .. }: &Download) -> Result<BoxedStage> {
    let (address, sha256) = Address::parse(url)
        .zip(Digest::from_hex(sha256))
        .ok_or_else(|| Error::input("this address is not a URL").help("check its spelling"))?;
    Ok(Box::new(envc_image::Download { address, sha256, to: to.clone(), unpack: *unpack }))
}

pub(crate) fn step(
    step: &Spanned<Step>,
    locked: &Locked,
    store: &Store,
) -> Result<envc_image::Step, Failure> {
    let mut files = Vec::new();
    for input in &step.inputs {
        let read = inputs::read(input, &input.path, store);
        files.extend(read.map_err(|error| Failure::at(error, Some(input.span)))?);
    }
    files.retain(|file| !(step.record && inputs::is_lock(file)));
    // Its commands name files as its `input` does.
    let file = load::real_path(&locked.selection.sources.get(step.span.file).path);
    let folder = file.parent().filter(|_| !files.is_empty());
    let folder = folder.and_then(|folder| folder.strip_prefix(locked.selection.repository()).ok());
    let texts = |all: &[Spanned<String>]| all.iter().map(|each| each.value.clone()).collect();
    let denied = locked.environment.network.deny.iter().filter(|_| !step.allow.is_empty());
    let denied = denied.map(|deny| format!("deny {}", serde_json::json!(deny)));
    let recording = locked.entry.recording(&Recorded::Step(step.name.clone()));
    let answers = recording.filter(|_| step.record).map(|it| serde_json::json!(it.answers));
    Ok(envc_image::Step {
        name: step.name.clone(),
        folder: folder.unwrap_or(Path::new("")).to_string_lossy().into(),
        inputs: files,
        lines: texts(&step.run),
        user: step.user.as_deref().filter(|name| *name != "root").cloned(),
        variables: crate::building::variables(locked.environment),
        network: step.allow.iter().map(|allow| allow.to_string()).chain(denied).collect(),
        discard: texts(&step.discard),
        recorded: answers.map(|answers| Digest::of(answers.to_string())),
        access: Default::default(),
    })
}
