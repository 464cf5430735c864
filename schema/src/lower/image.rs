//! The nodes inside `image`.

use super::choices::{Choices, Layer, Layers};
use super::reader::Reader;
use super::{access, names};
use crate::model::*;
use crate::syntax::Node;
use crate::{FileKind, Spanned};

#[derive(Default)]
pub(super) struct ImageDraft {
    /// The lists to which every layer adds.
    lists: Image,
    base: Choices<Base>,
    platforms: Choices<Vec<Spanned<Platform>>>,
    pins: Choices<AptPackage>,
    tools: Choices<Tool>,
    cache: Choices<Cache>,
    max_age: Choices<Duration>,
}

impl ImageDraft {
    pub(super) fn add(&mut self, node: &Node, layer: Layer, reader: &mut Reader) {
        let Image { repositories, apt, conda, downloads, copies, steps, .. } = &mut self.lists;
        match node.name.as_str() {
            "debian" | "ubuntu" | "from" => self.base.offer("the base", layer, base(node, reader)),
            "platform" => {
                let all = node.arguments.iter().filter_map(|value| reader.keyword(value)).collect();
                self.platforms.offer("`platform`", layer, Some(node.span.with(distinct(all))));
            }
            "repository" => repositories.extend(repository(node, reader)),
            "apt" => {
                for package in reader.arguments(node, "package", names::apt_package) {
                    let pin = package.version.is_some().then(|| package.clone());
                    self.pins.offer(&format!("the version of `{}`", package.name), layer, pin);
                    apt.push(package);
                }
            }
            "conda" => conda.extend(reader.arguments(node, "package", names::conda_package)),
            "tool" => {
                if let Some(tool) = tool(node, reader) {
                    let what = format!("the version of the {} tool `{}`", tool.registry, tool.name);
                    self.tools.offer(&what, layer, Some(tool));
                }
            }
            "download" => downloads.extend(download(node, reader)),
            "copy" => copies.extend(copy(node, reader)),
            "dependencies" => self.lists.dependencies.extend(dependencies(node, reader)),
            "step" => steps.extend(step(node, reader)),
            "cache" => self.cache.offer("`cache`", layer, cache(node, reader)),
            "max-age" => {
                let age = reader.argument(node, "age", Duration::parse);
                self.max_age.offer("`max-age`", layer, age);
            }
            other => unreachable!("the grammar has no `{other}` in `image`"),
        }
    }

    pub(super) fn finish(self, layers: &Layers, reader: &mut Reader) -> Image {
        let pins = self.pins.all(layers, reader);
        let pinned = |package: Spanned<AptPackage>| {
            pins.iter().find(|pin| pin.name == package.name).cloned().unwrap_or(package)
        };
        Image {
            base: self.base.one(layers, reader),
            platforms: self.platforms.one(layers, reader).map_or(vec![], |list| list.value),
            repositories: distinct(self.lists.repositories),
            apt: distinct(self.lists.apt.into_iter().map(pinned).collect()),
            conda: distinct(self.lists.conda),
            tools: self.tools.all(layers, reader),
            dependencies: distinct(self.lists.dependencies),
            cache: self.cache.one(layers, reader),
            max_age: self.max_age.one(layers, reader),
            ..self.lists
        }
    }
}

fn distinct<T: PartialEq>(items: Vec<T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

fn base(node: &Node, reader: &mut Reader) -> Option<Spanned<Base>> {
    let Some(distribution) = Distribution::from_word(&node.name) else {
        let reference = reader.argument(node, "image reference", names::image_reference)?;
        return Some(node.span.with(Base::From(reference.value)));
    };
    let key = node.property("key").and_then(|value| reader.repository_file(value));
    let what = format!("{distribution} release");
    let suite = reader.one_of(node.arguments.first()?, &what, distribution.suites())?;
    Some(node.span.with(Base::Distribution { distribution, suite, key }))
}

fn repository(node: &Node, reader: &mut Reader) -> Option<Spanned<AptRepository>> {
    let url = reader.argument(node, "URL", names::archive_url);
    let suite = reader.property(node, "suite", names::suite);
    let components = reader.property(node, "components", names::components);
    let key = reader.repository_file(node.property("key")?);
    let suite = suite?.value;
    let components = match (suite.ends_with('/'), components) {
        (true, Some(components)) => {
            let help = "remove `components=`, or the `/` that ends the suite";
            reader.refuse(components.span, "a flat repository has no components", help);
            return None;
        }
        (true, None) => Vec::new(),
        (false, components) => components.map_or_else(|| vec!["main".into()], |list| list.value),
    };
    Some(node.span.with(AptRepository { url: url?.value, suite, components, key: key? }))
}

fn tool(node: &Node, reader: &mut Reader) -> Option<Spanned<Tool>> {
    let key = reader.exactly_one(node, TOOL_KEYS)?;
    let registry = Registry::from_word(key)?;
    let syntax = registry.row().tools?;
    reader.property(node, key, |text| names::tool(registry, &syntax, text))
}

fn dependencies(node: &Node, reader: &mut Reader) -> Vec<Spanned<Dependencies>> {
    if node.properties.is_empty() {
        let help = format!("give one of `{}=`", DEPENDENCY_KEYS.join("=`, `"));
        reader.refuse(node.span, "`dependencies` names no lock file", &help);
    }
    let read = |key: &&str| {
        let ecosystem = Registry::from_word(key)?;
        let file = reader.repository_file(node.property(key)?)?;
        Some(file.span.with(Dependencies { ecosystem, lock_file: file.value }))
    };
    DEPENDENCY_KEYS.iter().filter_map(read).collect()
}

fn download(node: &Node, reader: &mut Reader) -> Option<Spanned<Download>> {
    let url = reader.argument(node, "URL", names::url);
    let sha256 = reader.property(node, "sha256", names::sha256);
    let unpack = node.property("unpack").and_then(|value| reader.flag(value));
    let unpack = unpack.is_some_and(|flag| flag.value);
    let to =
        reader.property(node, "to", if unpack { names::absolute_path } else { names::file_path });
    let platform = node.property("platform").and_then(|value| reader.keyword(value));
    let (url, sha256, to) = (url?.value, sha256?.value, to?.value);
    let platform = platform.map(|platform| platform.value);
    Some(node.span.with(Download { url, sha256, to, unpack, platform }))
}

fn copy(node: &Node, reader: &mut Reader) -> Option<Spanned<FileCopy>> {
    let source = reader.repository_file(node.arguments.first()?);
    let kind = source.as_ref().and_then(|it| reader.loader.repository.files.kind(&it.absolute));
    let is_file = kind == Some(FileKind::File);
    let to =
        reader.property(node, "to", if is_file { names::file_path } else { names::absolute_path });
    Some(node.span.with(FileCopy { source: source?, to: to?.value }))
}

fn cache(node: &Node, reader: &mut Reader) -> Option<Spanned<Cache>> {
    let reference = reader.argument(node, "image reference", names::image_reference);
    let signer = reader.repository_file(node.property("signer")?)?;
    Some(node.span.with(Cache { reference: reference?.value, signer }))
}

fn step(node: &Node, reader: &mut Reader) -> Option<Spanned<Step>> {
    let (mut inputs, mut run, mut allow, mut discard) = (vec![], vec![], vec![], vec![]);
    let (mut user, mut record) = (Choices::default(), Choices::default());
    for child in &node.children {
        match child.name.as_str() {
            "input" => inputs
                .extend(child.arguments.iter().filter_map(|path| reader.repository_file(path))),
            "run" => run.extend(reader.arguments(child, "command", names::text)),
            "user" => {
                user.offer("the step's user", 0, reader.argument(child, "user name", names::user))
            }
            "allow" => allow.extend(access::allow(child, reader)),
            "discard" => discard.extend(reader.arguments(child, "path", names::literal_path)),
            "record" => {
                let flag = child.arguments.first().and_then(|value| reader.flag(value));
                record.offer("`record`", 0, flag);
            }
            other => unreachable!("the grammar has no `{other}` in `step`"),
        }
    }
    reader.require_child(node, &["run"]);
    let user = user.one(&Layers::default(), reader);
    let record = record.one(&Layers::default(), reader).filter(|flag| flag.value);
    if let Some(flag) = &record {
        check_recordable(flag, &allow, reader);
    }
    let (name, record) = (reader.argument(node, "step name", names::line)?.value, record.is_some());
    Some(node.span.with(Step { name, inputs, run, user, allow, discard, record }))
}

/// Only a GET that the gateway can read can be replayed.
fn check_recordable(flag: &Spanned<bool>, allow: &[Spanned<Allow>], reader: &mut Reader) {
    if allow.is_empty() {
        let help = "add an `allow` for what it downloads, or remove `record`";
        reader.refuse(flag.span, "this step has no network to record", help);
    }
    for rule in allow {
        let Allow::Host(HostAccess { methods, git, tls, .. }) = &rule.value else { continue };
        let only_downloads = methods.is_empty()
            || (methods.iter().any(|method| method == "GET")
                && methods.iter().all(|method| method == "GET" || method == "HEAD"));
        let (message, help) = match (git, tls) {
            (Some(_), _) => ("git cannot be recorded", "download an archive of the commit"),
            (_, Some(_)) => ("opaque TLS cannot be recorded", "remove `tls=opaque`"),
            _ if only_downloads => continue,
            _ => ("a recorded step can only download", "remove `methods=`"),
        };
        reader.refuse(rule.span, message, &format!("{help}, or remove `record`"));
    }
}
