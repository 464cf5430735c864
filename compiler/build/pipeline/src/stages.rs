//! From the `image` block to the stages that the worker applies.

use std::path::Path;

use envc_driver::{Failure, Selection, load};
use envc_error::{Error, Result};
use envc_fetch::Address;
use envc_image::Stage;
use envc_schema::model::{Download, Ecosystem, FileCopy, Step, Tool, ToolRegistry};
use envc_schema::{Span, Spanned};
use envc_store::{Digest, Store};
use serde::{Deserialize, Serialize};

use crate::inputs;
use crate::locking::Locked;

#[derive(Serialize, Deserialize)]
pub(crate) enum AnyStage {
    Conda(envc_conda::Install),
    Download(Box<envc_image::Download>),
    Copy(envc_image::Copy),
    PythonTool(envc_python::InstalledTool),
    Python(envc_python::Dependencies),
    Cargo(envc_cargo::Vendor),
    Step(Box<envc_image::Step>),
    NpmTool(envc_npm::Tool),
    NpmDependencies(envc_npm::Dependencies),
}

impl AnyStage {
    pub(crate) fn stage(&self) -> &dyn Stage {
        match self {
            Self::Conda(stage) => stage,
            Self::Download(stage) => &**stage,
            Self::Copy(stage) => stage,
            Self::NpmTool(stage) => stage,
            Self::NpmDependencies(stage) => stage,
            Self::PythonTool(stage) => stage,
            Self::Python(stage) => stage,
            Self::Cargo(stage) => stage,
            Self::Step(stage) => &**stage,
        }
    }
}

/// In the order of the language, each with the line that it comes from. The steps are the last.
pub(crate) fn stages(
    locked: &Locked,
    selection: &Selection,
    store: &Store,
) -> Result<Vec<Spanned<AnyStage>>, Failure> {
    let (image, mut stages) = (&locked.environment.image, Vec::new());
    let mut add = |span: Span, stage: Result<AnyStage>| {
        stages.push(span.with(stage.map_err(|error| Failure::at(error, Some(span)))?));
        Ok::<_, Failure>(())
    };

    if let Some(first) = image.conda.first() {
        let packages = locked.entry.packages_of("conda").to_vec();
        add(first.span, Ok(AnyStage::Conda(envc_conda::Install { packages })))?;
    }
    for Spanned { value: Tool { registry, name, .. }, span } in &image.tools {
        let npm = || envc_npm::Tool::new(name, locked.entry.packages_of("npm"), &locked.folders);
        let stage = match registry {
            ToolRegistry::Npm => Ok(AnyStage::NpmTool(npm())),
            ToolRegistry::Python => python_tool(name, locked, selection),
        };
        add(*span, stage)?;
    }
    for each in &image.downloads {
        if each.platform.is_none_or(|only| only == locked.platform) {
            add(each.span, download(each))?;
        }
    }
    for Spanned { value: FileCopy { source, to }, span } in &image.copies {
        let copy = |files| AnyStage::Copy(envc_image::Copy { files, to: to.clone() });
        add(*span, inputs::read(source, "", store).map(copy))?;
    }
    for each in &image.dependencies {
        let alike = image.dependencies.iter().filter(|other| other.ecosystem == each.ecosystem);
        let stage = match each.ecosystem {
            Ecosystem::Cargo => envc_cargo::Vendor::of(&each.lock_file).map(AnyStage::Cargo),
            Ecosystem::Npm => {
                let folders =
                    [selection.folders_above(&each.lock_file.absolute), locked.folders.clone()];
                envc_npm::Dependencies::read(
                    &each.lock_file,
                    locked.platform.architecture(),
                    folders.concat(),
                )
                .map(AnyStage::NpmDependencies)
            }
            // They share one environment, which the first makes.
            Ecosystem::Python if alike.clone().next() != Some(each) => continue,
            Ecosystem::Python => envc_python::Dependencies::read(alike.map(|one| &one.lock_file))
                .map(AnyStage::Python),
        };
        add(each.span, stage)?;
    }
    for each in &image.steps {
        let stage = step(each, locked, selection, store)?;
        add(each.span, Ok(stage))?;
    }
    Ok(stages)
}

fn python_tool(name: &str, locked: &Locked, selection: &Selection) -> Result<AnyStage> {
    // A Python that a shipped template brings for its agent should not replace the project's.
    let hides_conda = matches!(&locked.environment.image.conda[..], [only]
        if only.starts_with("python") && selection.sources.get(only.span.file).path.to_string_lossy().starts_with("envc:"));
    envc_python::InstalledTool::new(name, &locked.entry, hides_conda).map(AnyStage::PythonTool)
}

fn download(Download { url, sha256, to, unpack, .. }: &Download) -> Result<AnyStage> {
    let (address, sha256) = Address::parse(url)
        .zip(Digest::from_hex(sha256))
        .ok_or_else(|| Error::input("this address is not a URL").help("check its spelling"))?;
    Ok(AnyStage::Download(
        envc_image::Download { address, sha256, to: to.clone(), unpack: *unpack }.into(),
    ))
}

fn step(
    step: &Spanned<Step>,
    locked: &Locked,
    selection: &Selection,
    store: &Store,
) -> Result<AnyStage, Failure> {
    let mut files = Vec::new();
    for input in &step.inputs {
        let read = inputs::read(input, &input.path, store);
        files.extend(read.map_err(|error| Failure::at(error, Some(input.span)))?);
    }
    // Its commands name files as its `input` does.
    let file = load::real_path(&selection.sources.get(step.span.file).path);
    let folder = file.parent().and_then(|folder| folder.strip_prefix(selection.repository()).ok());
    let texts = |all: &[Spanned<String>]| all.iter().map(|each| each.value.clone()).collect();
    let denied = locked.environment.network.deny.iter().filter(|_| !step.allow.is_empty());
    let denied = denied.map(|deny| format!("deny {}", serde_json::json!(deny)));
    let step = envc_image::Step {
        name: step.name.clone(),
        folder: folder
            .filter(|_| !files.is_empty())
            .unwrap_or(Path::new(""))
            .to_string_lossy()
            .into(),
        inputs: files,
        lines: texts(&step.run),
        user: step.user.as_deref().filter(|name| *name != "root").cloned(),
        variables: crate::building::variables(locked.environment),
        network: step.allow.iter().map(|allow| allow.to_string()).chain(denied).collect(),
        discard: texts(&step.discard),
        access: Default::default(),
    };
    Ok(AnyStage::Step(step.into()))
}
