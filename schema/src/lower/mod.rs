//! From KDL nodes to the model: imports, templates, and the meaning of each node.

mod access;
mod choices;
mod compose;
mod environment;
mod image;
mod login;
mod names;
mod policy;
mod reader;
mod remote;
mod shipped;

use std::collections::BTreeSet;
use std::path::Path;

use crate::imports::Import;
use crate::model::{Definition, Policy};
use crate::syntax::{self, Document, Node, Shape, Value};
use crate::{FileId, FileKind, Problem, Repository, Sources, Span, Spanned, formats, grammar};
use compose::{Block, Composer};
pub(crate) use names::CAPABILITIES;
use reader::Reader;
pub(crate) use shipped::TEMPLATES;

const MAX_FILES: usize = 64;
const MAX_PROBLEMS: usize = 100;

/// Reads the definitions and policies of one repository.
pub struct Loader<'a> {
    pub repository: &'a Repository<'a>,
    /// The ids that a waiver or a policy may name.
    pub rules: &'a [&'a str],
}

impl Loader<'_> {
    /// Reads the definition at the absolute `path`, or gives all of its mistakes. The file's name
    /// decides its format, or else its content does.
    pub fn definition(
        &self,
        path: &Path,
        sources: &mut Sources,
    ) -> Result<Definition, Vec<Problem>> {
        let (definition, problems) =
            formats::of(self.repository.files, path).read(path, self, sources);
        finish(definition, problems)
    }

    /// Reads the policy at the absolute `path`, or gives all of its mistakes.
    pub fn policy(&self, path: &Path, sources: &mut Sources) -> Result<Policy, Vec<Problem>> {
        let mut reader = Reader { loader: self, sources, problems: Vec::new() };
        let document = document(path, grammar::POLICY, &mut reader);
        let policy = document.map(|document| remote::policy_with_imports(&document, &mut reader));
        finish(policy.unwrap_or_default(), reader.problems)
    }

    /// The valid lines of a policy that has mistakes, for comparison with a fixed version. It must
    /// not be enforced. `None` if the file has no readable `policy` block.
    pub fn readable_part_of_policy(&self, path: &Path, sources: &mut Sources) -> Option<Policy> {
        let mut reader = Reader { loader: self, sources, problems: Vec::new() };
        let document = document(path, grammar::POLICY, &mut reader)?;
        let has_block = document.nodes.iter().any(|node| node.name.value == "policy");
        let policy = remote::policy_with_imports(&document, &mut reader);
        // What an import limited is unknown if its copy cannot be read.
        let has_imports = policy.imports.len() == remote::imports_of(&document).count();
        (has_imports && (has_block || !policy.imports.is_empty())).then_some(policy)
    }
}

/// Reads a KDL definition.
pub(crate) fn definition(path: &Path, loader: &Loader, sources: &mut Sources) -> formats::Reading {
    let mut reader = Reader { loader, sources, problems: Vec::new() };
    let mut imports = Imports::default();
    imports.load(path, &mut reader);
    let shipped = shipped::used_by(&imports.blocks, &mut reader);
    imports.blocks.extend(shipped);
    let definition =
        Composer::new(&imports.blocks, imports.is_partial, &mut reader).definition(imports.files);
    (Definition { imports: imports.remote, ..definition }, reader.problems)
}

fn finish<T>(value: T, mut problems: Vec<Problem>) -> Result<T, Vec<Problem>> {
    // A template is lowered once for each environment that uses it.
    let mut seen = BTreeSet::new();
    problems
        .retain(|problem| seen.insert((problem.span.map(Span::place), problem.message.clone())));
    problems.sort_by_key(|problem| problem.span);
    if let Some(next) = problems.get(MAX_PROBLEMS) {
        let more = Problem::new(format!("{} more mistakes follow", problems.len() - MAX_PROBLEMS));
        let more = Problem { span: next.span, ..more.help("fix the first 100, and check again") };
        problems.truncate(MAX_PROBLEMS);
        problems.push(more);
    }
    if problems.is_empty() { Ok(value) } else { Err(problems) }
}

/// Reads a file, checks its version, and keeps the nodes that `shapes` knows.
fn document(path: &Path, shapes: &[Shape], reader: &mut Reader) -> Option<Document> {
    let repository = reader.loader.repository;
    // Mistakes are shown with their lines, so a link must not lead a check to some private file.
    if path.starts_with(&repository.root) && repository.resolve_inside(path).is_none() {
        let span = Span::new(reader.sources.add(path, String::new()), 0..0);
        let help = "replace it with the file, or name the file itself";
        reader.refuse(span, "this symlink does not stay inside the repository", help);
        return None;
    }
    let mut document = syntax::read(repository.files, path, reader.sources, &mut reader.problems)?;
    let mut versions = document.nodes.iter().filter(|node| node.name.value == "envc");
    match versions.next().map(|node| node.arguments.first()) {
        None => reader.report(
            Problem::at(Span::new(document.file, 0..0), "the file does not declare its version")
                .help("start it with the line `envc 1`")
                .fix("envc 1\n"),
        ),
        Some(Some(version)) if !matches!(version.value, Value::Integer(1) | Value::Invalid) => {
            // What the other nodes mean is unknown, so nothing more is said about them.
            let help = "write `envc 1`, or upgrade envc";
            reader.refuse(version.span, "this envc reads only version 1 of the language", help);
            return None;
        }
        Some(_) => {}
    }
    for again in versions {
        reader.refuse(again.span, "the version is given twice", "remove this line");
    }
    syntax::conform(&mut document.nodes, shapes, reader.sources, &mut reader.problems);
    Some(document)
}

/// The environments and templates of a file and of all that it imports.
#[derive(Default)]
struct Imports {
    files: Vec<FileId>,
    /// The files that are being read, outermost first.
    open: Vec<FileId>,
    blocks: Vec<Block>,
    remote: Vec<Spanned<Import>>,
    /// A file could not be read, so templates may be missing.
    is_partial: bool,
}

impl Imports {
    fn load(&mut self, path: &Path, reader: &mut Reader) {
        let Some(Document { file, nodes }) = document(path, grammar::DEFINITION, reader) else {
            self.is_partial = true;
            return;
        };
        self.files.push(file);
        self.open.push(file);
        for node in nodes {
            match node.name.as_str() {
                "import" if remote::is_remote(&node) => self.import_remote(&node, reader),
                "import" => self.import(&node, reader),
                "environment" if self.open.len() > 1 => reader.report(
                    Problem::at(node.span, "an imported file may hold only templates")
                        .help("make this a `template`, or move it to a file of its own"),
                ),
                "environment" | "template" => self.blocks.extend(Block::new(node, reader)),
                _ => {}
            }
        }
        self.open.pop();
    }

    fn import_remote(&mut self, node: &Node, reader: &mut Reader) {
        let Some((import, files, blocks)) = remote::templates(node, reader) else {
            self.is_partial = true;
            return;
        };
        // Two files of one definition may import the same release.
        if !self.remote.iter().any(|known| known.digest == import.digest) {
            self.blocks.extend(blocks);
        }
        self.files.extend(files);
        self.remote.push(import);
    }

    fn import(&mut self, node: &Node, reader: &mut Reader) {
        for argument in &node.arguments {
            let Some(target) = reader.repository_file(argument) else {
                self.is_partial = true;
                continue;
            };
            let is_target = |file: &FileId| reader.sources.get(*file).path == target.absolute;
            let (message, help) = if self.open.iter().any(is_target) {
                ("these files import each other".into(), "move what they share to a third file")
            } else if self.files.iter().any(is_target) {
                continue;
            } else if self.files.len() >= MAX_FILES {
                ("a definition may span at most 64 files".into(), "merge some of them")
            } else if reader.loader.repository.files.kind(&target.absolute) != Some(FileKind::File)
            {
                let message = format!("there is no file `{}` to import", target.path);
                (message, "the path is relative to the file that names it")
            } else {
                self.load(&target.absolute, reader);
                continue;
            };
            self.is_partial = true;
            reader.refuse(argument.span, message, help);
        }
    }
}
