//! The `import` lines that name a registry or git, and the pinned copies that they stand for.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::compose::{Block, Composer};
use super::reader::Reader;
use super::{Loader, MAX_FILES, document, finish, names, policy, shipped};
use crate::imports::{Import, ImportSource, LARGEST_FILE, Wanted, read_text};
use crate::lock::{Release, Signers};
use crate::model::Policy;
use crate::syntax::{self, Document, Node, Value};
use crate::{FileId, Problem, Sources, Spanned, grammar};

impl Loader<'_> {
    /// The remote imports of the file at `path` and of the files that it imports, whether or not
    /// they are pinned. `None` if a mistake may hide one. Reading the file in full reports it.
    pub fn wanted_imports(&self, path: &Path, sources: &mut Sources) -> Option<Vec<Wanted>> {
        let mut reader = Reader { loader: self, sources, problems: Vec::new() };
        let (mut all, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), vec![path.to_owned()]);
        while let Some(path) = pending.pop() {
            if seen.len() > MAX_FILES || !seen.insert(path.clone()) {
                continue;
            }
            read_text(self.repository, &path, LARGEST_FILE).ok()?;
            let document =
                syntax::read(self.repository.files, &path, reader.sources, &mut Vec::new())?;
            for node in imports_of(&document) {
                if is_remote(node) {
                    all.push(wanted(node, &mut reader)?);
                    continue;
                }
                for argument in &node.arguments {
                    pending.push(reader.repository_file(argument)?.value.absolute);
                }
            }
        }
        Some(all)
    }

    /// The mistakes in the files of `folder` that are to be published as `release`.
    pub fn check_release(
        &self,
        folder: &Path,
        release: &Release,
        sources: &mut Sources,
    ) -> Result<(), Vec<Problem>> {
        let mut reader = Reader { loader: self, sources, problems: Vec::new() };
        if let Some(name) = release.files.keys().find(|name| Release::is_policy(name)) {
            released_policy(&folder.join(name), &mut reader);
        }
        let (files, mut blocks) =
            released_templates(release, |name| folder.join(name), &mut reader);
        let built_in = shipped::used_by(&blocks, &mut reader);
        blocks.extend(built_in);
        Composer::new(&blocks, false, &mut reader).definition(files);
        finish((), reader.problems)
    }
}

pub(super) fn is_remote(node: &Node) -> bool {
    let is_address = |argument: &Spanned<Value>| match &argument.value {
        Value::String(text) => ImportSource::is_address(text),
        _ => false,
    };
    !node.properties.is_empty() || node.arguments.iter().any(is_address)
}

pub(super) fn imports_of(document: &Document) -> impl Iterator<Item = &Node> {
    document.nodes.iter().filter(|node| node.name.value == "import")
}

/// A policy with those that it imports. It needs no block of its own if it imports one.
pub(super) fn policy_with_imports(document: &Document, reader: &mut Reader) -> Policy {
    let has_block = document.nodes.iter().any(|node| node.name.value == "policy");
    let mut own = match has_block || imports_of(document).next().is_none() {
        true => policy::lower(document, reader),
        false => Policy::default(),
    };
    own.imports.extend(imports_of(document).filter_map(|node| imported_policy(node, reader)));
    own
}

fn imported_policy(node: &Node, reader: &mut Reader) -> Option<Spanned<Import>> {
    let (wanted, release, mut import) = open(node, reader)?;
    let Some(name) = release.files.keys().find(|name| Release::is_policy(name)) else {
        let help = "import its templates in a definition, or publish it with an envc.policy.kdl";
        reader.refuse(node.span, "the imported release has no policy", help);
        return None;
    };
    let path = wanted.copy_of(name);
    import.value.inputs.push(path.clone());
    import.value.policy = Some((released_policy(&path, reader)?, path));
    Some(import)
}

/// An import of a definition, the files that were read for it, and its templates.
pub(super) fn templates(
    node: &Node,
    reader: &mut Reader,
) -> Option<(Spanned<Import>, Vec<FileId>, Vec<Block>)> {
    let (wanted, release, mut import) = open(node, reader)?;
    if release.files.keys().all(|name| Release::is_policy(name)) {
        let help = "move this line to envc.policy.kdl, which is where a policy is imported";
        reader.refuse(node.span, "the imported release has no templates", help);
        return None;
    }
    let (mut files, blocks) = released_templates(&release, |name| wanted.copy_of(name), reader);
    import.value.templates =
        files.iter().map(|file| reader.sources.get(*file).path.clone()).collect();
    // Whoever can change these chooses the templates, so they count as the definition's files.
    files.extend(import.inputs.iter().map(|path| reader.sources.add(path, String::new())));
    Some((import, files, blocks))
}

fn open(node: &Node, reader: &mut Reader) -> Option<(Wanted, Release, Spanned<Import>)> {
    let wanted = wanted(node, reader)?;
    let release = match wanted.pinned(reader.loader.repository) {
        Ok(release) => release,
        Err((message, help)) => {
            reader.refuse(node.span, message, &help);
            return None;
        }
    };
    let keys = wanted.signers.iter().map(|(_, file)| file.clone());
    let import = Import {
        source: wanted.source.clone(),
        signers: wanted.signers.as_ref().map(|(signers, _)| signers.fingerprints()),
        date: release.date,
        digest: release.digest(),
        inputs: keys.chain([wanted.copy_of(Release::FILE_NAME)]).collect(),
        templates: Vec::new(),
        policy: None,
    };
    Some((wanted, release, node.span.with(import)))
}

fn wanted(node: &Node, reader: &mut Reader) -> Option<Wanted> {
    if let Some(extra) = node.arguments.get(1) {
        let message = "an import from a registry or from git has one address";
        reader.refuse(extra.span, message, "give each an `import` of its own");
        return None;
    }
    let mut source = reader.argument(node, "address to import", ImportSource::parse)?.value;
    if let ImportSource::Git { reference, folder, .. } = &mut source {
        if node.property("ref").is_some() {
            *reference = reader.property(node, "ref", git_reference)?.value;
        }
        if node.property("path").is_some() {
            *folder = reader.property(node, "path", names::inner_path)?.value;
        }
    } else if let Some(extra) = node.property("ref").or(node.property("path")) {
        let help = "put a registry's tag in the address, after a `:`";
        reader.refuse(extra.span, "`ref` and `path` are for git", help);
        return None;
    }
    let folder = reader.sources.get(node.span.file).path.parent()?.to_owned();
    let is_unsigned = match node.property("unsigned") {
        Some(value) => reader.flag(value)?.value,
        None => false,
    };
    let signers = match (node.property("key"), is_unsigned) {
        (Some(key), false) => Some(signers(key, &folder, reader)?),
        (None, true) => None,
        _ => {
            let help = "name the publisher's public keys, as in key=\"keys/platform.pub\"";
            reader.refuse(node.span, "this import needs either `key=` or `unsigned=#true`", help);
            return None;
        }
    };
    Some(Wanted { source, span: node.span, folder, signers })
}

fn git_reference(text: &str) -> Result<String, String> {
    let is_valid = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-+/".contains(c));
    if is_valid { Ok(text.into()) } else { Err("write a tag, a branch or a commit".into()) }
}

/// A machine's policy is in no repository, so this is not [`Reader::repository_file`].
fn signers(key: &Spanned<Value>, folder: &Path, reader: &mut Reader) -> Option<(Signers, PathBuf)> {
    let repository = reader.loader.repository;
    let path = folder.join(reader.parse(key, "path", names::relative_path)?.value);
    let read = read_text(repository, &path, LARGEST_FILE)
        .and_then(|text| Signers::parse(&text).map_err(String::from));
    match read {
        Ok(signers) => Some((signers, repository.resolve_inside(&path).unwrap_or(path))),
        Err(why) => {
            let help = "save the publisher's public keys there; the path is relative to this file";
            reader.refuse(key.span, format!("the file of keys {why}"), help);
            None
        }
    }
}

fn released_policy(path: &Path, reader: &mut Reader) -> Option<Policy> {
    let document = document(path, grammar::POLICY, reader)?;
    imports_of(&document).for_each(|node| refuse_import(node, reader));
    Some(policy::lower(&document, reader))
}

fn released_templates(
    release: &Release,
    place: impl Fn(&str) -> PathBuf,
    reader: &mut Reader,
) -> (Vec<FileId>, Vec<Block>) {
    let is_released = |argument: &Spanned<Value>| match &argument.value {
        Value::String(name) => release.files.contains_key(name),
        _ => false,
    };
    let (mut files, mut blocks) = (Vec::new(), Vec::new());
    for name in release.files.keys().filter(|name| !Release::is_policy(name)) {
        let Some(document) = document(&place(name), grammar::DEFINITION, reader) else { continue };
        files.push(document.file);
        for node in document.nodes {
            match node.name.as_str() {
                "template" => blocks.extend(Block::new(node, reader)),
                "environment" => {
                    let help = "make this a `template`, or move it to envc.kdl";
                    reader.refuse(node.span, "a release may hold only templates", help);
                }
                // All of a release's files are read anyway.
                "import" if !node.arguments.iter().all(is_released) => refuse_import(&node, reader),
                _ => {}
            }
        }
    }
    (files, blocks)
}

fn refuse_import(node: &Node, reader: &mut Reader) {
    let help = "put what it needs in the release, or have each repository import both";
    reader.refuse(node.span, "a release cannot import from outside itself", help);
}
