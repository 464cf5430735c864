//! Files with secrets that are copied into the image.

use envc_schema::matches_glob;
use envc_schema::model::Severity::{Error, Warning};
use envc_schema::model::*;

use super::{Origin, Secret};
use crate::context::Context;
use crate::places::{ancestor, contains, descent, file_name, place};
use crate::reach::Path;

const CREDENTIAL_FILES: &str =
    ".env .netrc .git-credentials .pypirc .ssh .aws id_rsa id_ecdsa id_ed25519";

pub(super) fn find(cx: &Context) -> Vec<Path<Secret>> {
    let copied = |span, source: &HostPath, to: &str, (file, what): (HostPath, &str)| {
        let guest = place(to).join(&file.parts[source.parts.len()..].join("/"));
        let path = Path::new(span, Secret::new(Origin::Image, what, cx.name(&file)));
        path.on(cx.name(&file)).risking(Error).reading(guest.to_string(), what)
    };
    let mut all = Vec::new();
    for copy in &cx.environment.image.copies {
        let source = cx.checkout.root().join(&copy.source.path);
        all.extend(secrets_in(cx, &source).map(|file| copied(copy.span, &source, &copy.to, file)));
    }
    let Some(Container { build, .. }) = cx.container() else { return all };
    for copy in &build.copies {
        let source = cx.checkout.absolute(&copy.source);
        let fixed = source.parts.iter().take_while(|part| !part.contains(['*', '?', '[']));
        let fixed = ancestor(&source, fixed.count());
        let taken = secrets_in(cx, &fixed).filter(|(file, _)| {
            let below = file.parts.get(fixed.parts.len()..).unwrap_or_default();
            let excludes = |pattern: &String| starts_with(below, &place(".").join(pattern).parts);
            starts_with(&file.parts, &source.parts)
                && !is_ignored(cx, build, file)
                && !copy.excluded.iter().any(excludes)
        });
        all.extend(taken.map(|file| copied(copy.span, &source, &copy.to, file)));
        let is_named = CREDENTIAL_FILES.split(' ').any(|name| name == file_name(&source));
        if is_named && !cx.checkout.exists(&source) {
            let unread = (source.clone(), "any secrets");
            all.push(copied(copy.span, &source, &copy.to, unread).risking(Warning));
        }
    }
    all
}

fn secrets_in(
    cx: &Context,
    source: &HostPath,
) -> impl Iterator<Item = (HostPath, &'static str)> + use<> {
    let mut files = cx.checkout.survey(source).secrets.clone();
    if contains(source, cx.checkout.root()) {
        let configs =
            cx.checkout.git().configs_with_secrets.iter().filter(|config| contains(source, config));
        files.extend(configs.map(|config| (config.clone(), "a token")));
    }
    files.into_iter()
}

/// Unlike git's, these patterns start at the context, and the last that matches a folder wins.
fn is_ignored(cx: &Context, build: &Build, file: &HostPath) -> bool {
    let context = build.context.as_ref().map(|context| cx.checkout.absolute(context));
    let Some(path) = context.and_then(|context| descent(&context, file)) else {
        return false;
    };
    let matches = |pattern: &&String| {
        starts_with(&path, &place(".").join(pattern.trim_start_matches('!')).parts)
    };
    build.ignored.iter().rfind(matches).is_some_and(|pattern| !pattern.starts_with('!'))
}

/// Whether the pattern matches `path` or a folder above it. `**` is any number of folders.
fn starts_with(path: &[String], pattern: &[String]) -> bool {
    let mut depths = vec![0];
    for part in pattern {
        depths = match depths.first() {
            Some(&least) if part == "**" => (least..=path.len()).collect(),
            _ => (depths.into_iter())
                .filter(|depth| path.get(*depth).is_some_and(|name| matches_glob(part, name)))
                .map(|depth| depth + 1)
                .collect(),
        };
    }
    !depths.is_empty()
}
