//! Commands that fetch a package or an image, and run it.

use envc_schema::model::{Anchor, HostPath};
use envc_schema::shell::{Downloads, Script, program};

use crate::context::Context;

/// What a command fetches with no fixed version.
pub(crate) struct Unpinned {
    /// A noun phrase.
    pub what: String,
    pub subject: String,
    /// It may be one of the project's own locked dependencies.
    pub may_be_local: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// The project's own dependency comes first.
    NpmOrLocal,
    Registry,
    Image,
}

const RUNNERS: &[(&[&str], Source)] = &[
    (&["npx"], Source::NpmOrLocal),
    (&["bunx"], Source::NpmOrLocal),
    (&["bun", "x"], Source::NpmOrLocal),
    (&["npm", "exec"], Source::NpmOrLocal),
    (&["pnpx"], Source::Registry),
    (&["pnpm", "dlx"], Source::Registry),
    (&["yarn", "dlx"], Source::Registry),
    (&["uvx"], Source::Registry),
    (&["uv", "tool", "run"], Source::Registry),
    (&["pipx", "run"], Source::Registry),
    (&["dnx"], Source::Registry),
    (&["docker", "run"], Source::Image),
    (&["podman", "run"], Source::Image),
];
const NAMING: &[&str] = &["--from", "--spec", "--package"];
const WITH_VALUE: &[&str] = &[
    "--python",
    "-p",
    "--with",
    "--index",
    "--index-url",
    "--extra-index-url",
    "--directory",
    "--prefix",
    "--registry",
    "--env-file",
    "--cache",
    "--loglevel",
    "--source",
];
/// Docker's other long options take a value.
const SWITCHES: &[&str] = &[
    "--rm",
    "--init",
    "--interactive",
    "--tty",
    "--detach",
    "--privileged",
    "--read-only",
    "--quiet",
];

/// Whether it runs something published, and not the repository's or the host's own code.
pub(crate) fn is_published(cx: &Context, words: &[String]) -> bool {
    fetched(words).is_some_and(|(source, name)| !is_local(cx, source, name))
}

pub(crate) fn in_line(cx: &Context, line: &str) -> Vec<Unpinned> {
    let commands = Script::parse(line).commands;
    let mut found = Vec::from_iter(commands.iter().filter_map(|it| in_words(cx, &it.words)));
    let sources = commands.iter().filter_map(|it| commands.get(it.runs_output_of.clone()));
    if sources.flatten().any(|source| source.uses(&["curl", "wget"]))
        || Downloads::default().first_use(&commands).is_some()
    {
        let (what, subject) = ("a downloaded script".into(), "download".into());
        found.push(Unpinned { what, subject, may_be_local: false });
    }
    found
}

fn in_words(cx: &Context, words: &[String]) -> Option<Unpinned> {
    let (source, name) = fetched(words)?;
    if is_local(cx, source, name) || is_pinned(source, name) {
        return None;
    }
    let has = |options: &[&str]| words.iter().any(|word| options.contains(&word.as_str()));
    let may_be_local = match source {
        Source::NpmOrLocal if has(&["--no-install", "--no", "--offline"]) => return None,
        // A program's name need not be its package's, as with `tsc`.
        Source::NpmOrLocal => {
            !has(&["-y", "--yes"]) && !name.contains('@') && manifest(cx).is_some()
        }
        Source::Image => !name.contains('/'),
        Source::Registry => false,
    };
    let subject = super::masked(name);
    Some(Unpinned { what: format!("`{subject}`"), subject, may_be_local })
}

fn fetched(words: &[String]) -> Option<(Source, &str)> {
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let words = words.strip_prefix(&["cmd", "/c"]).unwrap_or(&words);
    let (first, rest) = words.split_first()?;
    let first = program(first).trim_end_matches(".cmd").trim_end_matches(".exe");
    if ["go", "deno"].contains(&first) && rest.first() == Some(&"run") {
        let is_remote =
            |it: &&str| it.contains('@') || it.starts_with("npm:") || it.starts_with("jsr:");
        let name = rest[1..].iter().copied().find(|word| !word.starts_with('-'));
        return name.filter(is_remote).map(|name| (Source::Registry, name));
    }
    let (runner, source) =
        RUNNERS.iter().find(|(runner, _)| runner[0] == first && rest.starts_with(&runner[1..]))?;
    let mut rest = rest[runner.len() - 1..].iter().copied();
    while let Some(word) = rest.next() {
        let (option, value) = word.split_once('=').map_or((word, None), |it| (it.0, Some(it.1)));
        let takes_value = match source {
            Source::Image if word.starts_with("--") => !SWITCHES.contains(&word),
            Source::Image => word.ends_with(['e', 'v', 'p', 'w', 'u', 'l', 'm', 'h']),
            _ => WITH_VALUE.contains(&word),
        };
        if !word.starts_with('-') {
            return Some((*source, word));
        } else if NAMING.contains(&option) || (word == "-p" && *source == Source::NpmOrLocal) {
            return Some((*source, value.or_else(|| rest.next())?));
        } else if takes_value && value.is_none() {
            rest.next();
        }
    }
    None
}

fn is_local(cx: &Context, source: Source, name: &str) -> bool {
    let is_listed = |manifest: String| installs(&manifest, name);
    name.starts_with(['.', '/', '~', '$'])
        || (source == Source::NpmOrLocal && manifest(cx).is_some_and(is_listed))
}

/// Whether a `package.json` has `name` as a dependency or a program. A script of that name is neither.
fn installs(manifest: &str, name: &str) -> bool {
    let (manifest, key) = (String::from_iter(manifest.split_whitespace()), format!("\"{name}\":"));
    ["ependencies\":{", "\"bin\":{"].into_iter().any(|start| {
        let mut maps = manifest.split(start).skip(1).filter_map(|rest| rest.split('}').next());
        maps.any(|map| map.contains(&key))
    })
}

fn manifest(cx: &Context) -> Option<String> {
    let path = cx.checkout.absolute(&HostPath::new(Anchor::Repository).join("package.json"));
    cx.checkout.exists(&path).then(|| cx.checkout.text(&path))?
}

fn is_pinned(source: Source, name: &str) -> bool {
    let last = name.rsplit('/').next().unwrap_or(name);
    let marks: &[char] = if source == Source::Image { &[':'] } else { &['@', '#'] };
    let version = last.rsplit_once("==").or(last.rsplit_once(marks)).map_or("", |it| it.1);
    let version = version.trim_start_matches('v');
    let is_hash = version.len() >= 7 && version.chars().all(|next| next.is_ascii_hexdigit());
    // To npm, `1` and `1.2` are ranges.
    let least = if source == Source::NpmOrLocal { 3 } else { 2 };
    let is_exact = version.starts_with(char::is_numeric)
        && version.split('.').count() >= least
        && !version.ends_with(['x', '*']);
    is_hash || is_exact || version.starts_with('$')
}
