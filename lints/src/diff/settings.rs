//! What neither permits nor restricts: the image's contents, and how a container starts.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::path::Path;

use envc_schema::model::*;
use envc_schema::{FileKind, Files, Span, Spanned};

use super::statement::Statement;

const LARGEST_FILE: usize = 64 << 20;

pub(super) fn of_image(image: &Image, files: &dyn Files, all: &mut Vec<Statement>) {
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
        // These are grants.
        cache: _,
        max_age: _,
    } = image;
    if let Some(Spanned { value, span }) = base {
        let name = match value {
            Base::Distribution { distribution, suite, key: _ } => format!("{distribution} {suite}"),
            Base::From(reference) => reference.clone(),
        };
        let text = format!("the base `{name}`");
        all.push(Statement { text, ..Statement::setting("the base", name, *span) });
    }
    add(all, repositories, |AptRepository { url, suite, components, key: _ }| {
        (format!("the suite `{suite}` of `{url}`"), BTreeSet::from_iter(components))
    });
    let read = copies.iter().map(|copy| (&copy.source.value, copy.source.span));
    let read = read
        .chain(dependencies.iter().map(|each| (&each.lock_file, each.span)))
        .chain(steps.iter().flat_map(|step| &step.inputs).map(|input| (&input.value, input.span)));
    for (file, span) in read {
        if matches!(files.kind(&file.absolute), Some(FileKind::File | FileKind::Unknown)) {
            let text = format!("the content of `{}`, which the build reads", file.path);
            all.push(Statement::setting(text, content(&file.absolute, files), span));
        }
    }
    add(all, platforms, |it| (format!("the platform {it}"), ()));
    add(all, apt, |it| (format!("the package `{}`", it.name), &it.version));
    add(all, conda, |it| (format!("the conda package `{it}`"), ()));
    add(all, tools, |it| (format!("the {} tool `{}`", it.registry, it.name), &it.version));
    add(all, downloads, |it| (format!("the download to `{}`", it.to), it));
    add(all, copies, |it| (format!("the copy to `{}`", it.to), &it.source.path));
    add(all, dependencies, |it| (format!("the dependencies in `{}`", it.lock_file.path), ()));
    add(all, steps, |Step { name, inputs, run, user, allow: _, discard, record }| {
        let inputs = BTreeSet::from_iter(inputs.iter().map(|input| &input.path));
        let lists = [run, discard].map(|list| Vec::from_iter(list.iter().map(|it| &it.value)));
        (format!("the step `{name}`"), (inputs, lists, user.as_deref(), record))
    });
}

pub(super) fn of_start(environment: &Environment, all: &mut Vec<Statement>) {
    for credential in &environment.credentials {
        add(all, &credential.inject, |Injection { host, header, placeholder }| {
            (format!("how `{}` is sent to `{host}`", credential.name), (header, placeholder))
        });
    }
    let Some(container) = &environment.container else { return };
    add(all, &container.stored, |it| (format!("the variable `{}`", it.name), &it.value));
    add(all, &container.sysctls, |it| (format!("the sysctl `{it}`"), ()));
    add(all, &container.hooks, |it| ("a start-up command".into(), it));
    add(all, &container.wait_for, |it| ("what the editor waits for".into(), it));
    add(all, &container.features, |it| (format!("the Feature `{}`", it.reference), it.is_pinned));
    add(all, &container.extensions, |it| (format!("the extension `{it}`"), ()));
    let Build {
        images,
        arguments,
        variables,
        commands,
        copies,
        downloads,
        context: _,
        ignored: _,
        stages: _,
    } = &container.build;
    let base = environment.image.base.as_deref();
    let others = images.iter().filter(|it| base != Some(&Base::From(it.value.clone())));
    add(all, others, |it| (format!("the image `{it}`"), ()));
    add(all, arguments, |(name, value)| (format!("the build argument `{name}`"), value));
    add(all, variables, |(name, value)| (format!("the image's variable `{name}`"), value));
    add(all, copies, |it| (format!("the copy of `{}`", it.source), (&it.to, &it.owner)));
    add(all, downloads, |it| ("a download".into(), it));
    add(all, commands, |it| ("a build command".into(), Vec::from_iter(it.0.split_whitespace())));
}

/// `describe` gives each value's name, and what is compared of it.
fn add<'a, T: 'a, V: Debug>(
    all: &mut Vec<Statement>,
    values: impl IntoIterator<Item = &'a Spanned<T>>,
    describe: impl Fn(&'a T) -> (String, V),
) {
    for Spanned { value, span } in values {
        let (name, compared) = describe(value);
        all.push(Statement::setting(name, compared, *span));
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
