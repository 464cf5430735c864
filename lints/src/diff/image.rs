//! The facts about what is in the image, and whose word is taken for it.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::path::Path;

use envc_schema::model::*;
use envc_schema::{FileKind, Files, Span, Spanned};

use super::environment::{connect, duration, up_to};
use super::fact::{Fact, Grant};

const LARGEST_FILE: usize = 64 << 20;

pub(super) fn contents(image: &Image, files: &dyn Files, facts: &mut Vec<Fact>) {
    let Image {
        base,
        platforms,
        repositories,
        apt,
        conda,
        tools,
        downloads,
        copies,
        dependencies,
        steps,
        cache,
        max_age,
    } = image;
    // A key counts by its content, so that replacing the file shows and moving it does not.
    let trust = |what: &str, key: &RepositoryFile, span| {
        let text = format!("install from {what} on the word of the key in `{}`", key.path);
        Fact::grant(Grant::Exact(format!("{what} {}", content(&key.absolute, files))), text, span)
    };
    if let Some(Spanned { value, span }) = base {
        let name = match value {
            Base::Distribution { distribution, suite, key } => {
                facts.extend(key.iter().map(|key| trust("the distribution", key, key.span)));
                format!("{distribution} {suite}")
            }
            Base::From(reference) => reference.clone(),
        };
        facts.push(Fact::setting("the base", &name, *span).told(format!("the base `{name}`")));
    }
    for Spanned { value: AptRepository { url, suite, components, key }, span } in repositories {
        facts.push(trust(&format!("`{url}`"), key, *span));
        let components: std::collections::BTreeSet<_> = components.iter().collect();
        facts.push(Fact::setting(format!("the suite `{suite}` of `{url}`"), components, *span));
    }
    facts.extend(
        cache
            .iter()
            .map(|cache| trust(&format!("`{}`", cache.reference), &cache.signer, cache.span)),
    );
    facts.push(up_to("use packages of an age", max_age, duration));

    let read = copies.iter().map(|copy| (&copy.source.value, copy.source.span));
    let read = read
        .chain(dependencies.iter().map(|each| (&each.lock_file, each.span)))
        .chain(steps.iter().flat_map(|step| &step.inputs).map(|input| (&input.value, input.span)));
    for (file, span) in read.filter(|(file, _)| {
        matches!(files.kind(&file.absolute), Some(FileKind::File | FileKind::Unknown))
    }) {
        let text = format!("the content of `{}`, which the build reads", file.path);
        facts.push(Fact::setting(text, content(&file.absolute, files), span));
    }

    let mut set = |text: String, value: &dyn std::fmt::Debug, span| {
        facts.push(Fact::setting(text, value, span))
    };
    platforms.iter().for_each(|each| set(format!("the platform {}", each.value), &(), each.span));
    apt.iter()
        .for_each(|each| set(format!("the package `{}`", each.name), &each.version, each.span));
    conda
        .iter()
        .for_each(|each| set(format!("the conda package `{}`", each.value), &(), each.span));
    for each in tools {
        set(format!("the {} tool `{}`", each.registry, each.name), &each.version, each.span);
    }
    downloads
        .iter()
        .for_each(|each| set(format!("the download to `{}`", each.to), &each.value, each.span));
    copies
        .iter()
        .for_each(|each| set(format!("the copy to `{}`", each.to), &each.source.path, each.span));
    dependencies.iter().for_each(|each| {
        set(format!("the dependencies in `{}`", each.lock_file.path), &(), each.span)
    });
    for Spanned { value: Step { name, inputs, run, user, allow, discard }, span } in steps {
        let inputs: std::collections::BTreeSet<_> =
            inputs.iter().map(|input| &input.path).collect();
        let [run, discard] =
            [run, discard].map(|list| Vec::from_iter(list.iter().map(|each| &each.value)));
        facts.push(Fact::setting(
            format!("the step `{name}`"),
            (inputs, run, user.as_deref(), discard),
            *span,
        ));
        facts.extend(allow.iter().map(|allow| connect("build", "let a build step ", allow)));
    }
}

/// The first step that now runs before one that it used to follow.
pub(super) fn moved_step(old: &Image, new: &Image) -> Option<(String, Span)> {
    let is_in =
        |image: &Image, step: &Step| image.steps.iter().any(|other| other.name == step.name);
    let before = old.steps.iter().filter(|step| is_in(new, step));
    let mut pairs = before.zip(new.steps.iter().filter(|step| is_in(old, step)));
    let (was, is) = pairs.find(|(was, is)| was.name != is.name)?;
    Some((format!("now runs the step `{}` before `{}`", is.name, was.name), is.span))
}

/// A hash in which the encoding and the line ends of a text do not count.
pub(super) fn content(path: &Path, files: &dyn Files) -> u64 {
    let mut hasher = DefaultHasher::new();
    let bytes = match files.read(path, LARGEST_FILE) {
        Ok(bytes) => bytes,
        Err(error) if FileKind::after(&error).is_none() => Vec::new(),
        // What cannot be read is not known to be the same as anything.
        Err(_) => return RandomState::new().hash_one(()),
    };
    envc_schema::decode(&bytes).map_or(bytes, |text| text.trim().into()).hash(&mut hasher);
    hasher.finish()
}
