//! A repository as it was at a git revision, read through `git cat-file`.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Stdio};
use std::rc::Rc;

use envc_schema::{Disk, FileKind, Files, Problem, resolve_links};

use crate::git_command::{answer, file_name, git, paths};

const LARGEST_TREE: usize = 64 << 20;

/// The revision's files at the place of the checkout. What git does not track comes from the
/// disk, so that it is the same on both sides of a comparison: `.git`, ignored files, and
/// everything outside.
pub struct Revision {
    root: PathBuf,
    top: Entry,
    trees: RefCell<BTreeMap<String, Rc<Tree>>>,
    ignored: OnceCell<Result<BTreeSet<PathBuf>, Problem>>,
}

type Tree = BTreeMap<OsString, Entry>;

#[derive(Clone)]
struct Entry {
    kind: FileKind,
    id: String,
    /// Of the repository or submodule that has it.
    objects: Rc<Objects>,
}

impl Revision {
    /// Where nothing is committed yet, `HEAD` is a revision with no files.
    pub fn open(root: &Path, name: &str) -> Result<Self, Problem> {
        // git knows the empty tree without having stored it.
        if name == "HEAD"
            && answer(root, &["rev-parse", "--verify", "--quiet", "HEAD"])?.is_none()
            && answer(root, &["symbolic-ref", "--quiet", "HEAD"])?.is_some()
            && let Some(empty) = answer(root, &["hash-object", "-t", "tree", "--stdin"])?
        {
            return Self::existing(root, &empty);
        }
        Self::existing(root, name)
    }

    fn existing(root: &Path, name: &str) -> Result<Self, Problem> {
        let ask = format!("{name}^{{tree}}");
        let id = answer(root, &["rev-parse", "--verify", "--quiet", "--end-of-options", &ask])?;
        let id = id.ok_or_else(|| {
            Problem::new(format!("there is no git revision `{name}`"))
                .help("check the name; in a shallow clone, fetch that revision first")
        })?;
        let objects = Objects::at(root);
        let (trees, ignored) = Default::default();
        let top = Entry { kind: FileKind::Directory, id, objects };
        let revision = Self { root: root.into(), top, trees, ignored };
        match revision.tree(&revision.top, root) {
            Ok(_) => Ok(revision),
            Err(error) => Err(Problem::new(format!("git cannot read `{name}`: {error}"))
                .help("in a partial clone, fetch that revision's files first")),
        }
    }

    /// The last commit that both revisions descend from.
    pub fn merge_base(root: &Path, one: &str, other: &str) -> Result<String, Problem> {
        Self::existing(root, one)?;
        Self::existing(root, other)?;
        answer(root, &["merge-base", "--end-of-options", one, other])?.ok_or_else(|| {
            Problem::new(format!("git finds no common commit of `{one}` and `{other}`"))
                .help("in a shallow clone, fetch more history first")
        })
    }

    /// Every file of the revision, submodules aside.
    pub fn tracked(&self) -> Result<Vec<PathBuf>, Problem> {
        paths(&self.root, &["ls-tree", "-r", "-z", "--name-only", "--full-tree", &self.top.id])
    }

    fn tree(&self, entry: &Entry, path: &Path) -> io::Result<Rc<Tree>> {
        if let Some(known) = self.trees.borrow().get(&entry.id) {
            return Ok(known.clone());
        }
        let bytes = entry.objects.read(&format!("{}^{{tree}}", entry.id), LARGEST_TREE)?;
        let (mut tree, mut rest) = (Tree::new(), &bytes[..]);
        // Each entry is a mode, a space, a name, a NUL and an id.
        while let Some(end) = rest.iter().position(|byte| *byte == 0) {
            let space = rest[..end].iter().position(|byte| *byte == b' ');
            let (mode, name) = rest[..end].split_at(space.ok_or(io::ErrorKind::InvalidData)?);
            let name = file_name(&name[1..]);
            let id =
                rest.split_off(..end + 1 + entry.id.len() / 2).ok_or(io::ErrorKind::InvalidData)?;
            let id = id[end + 1..].iter().map(|byte| format!("{byte:02x}")).collect();
            let (kind, objects) = match mode {
                b"160000" => (FileKind::Directory, Objects::at(&path.join(&name))),
                b"120000" => (FileKind::Link, entry.objects.clone()),
                b"40000" | b"040000" => (FileKind::Directory, entry.objects.clone()),
                _ => (FileKind::File, entry.objects.clone()),
            };
            tree.insert(name, Entry { kind, id, objects });
        }
        Ok(self.trees.borrow_mut().entry(entry.id.clone()).or_insert(tree.into()).clone())
    }

    /// `Ok(None)` for what comes from the disk. Links on the way are followed, but not a last one.
    fn find(&self, path: &Path) -> io::Result<Option<Entry>> {
        let Ok(relative) = path.strip_prefix(&self.root) else { return Ok(None) };
        let (mut entry, mut here) = (self.top.clone(), self.root.clone());
        for name in relative {
            let found = match entry.kind {
                FileKind::Directory => self.tree(&entry, &here)?.get(name).cloned(),
                FileKind::Link => {
                    let folder = resolve_links(self, &here).ok_or(io::ErrorKind::NotFound)?;
                    return self.find(&folder.join(path.strip_prefix(&here).unwrap_or(path)));
                }
                _ => return Err(io::ErrorKind::NotADirectory.into()),
            };
            here.push(name);
            match found {
                Some(found) => entry = found,
                None if self.is_untracked_by_nature(path)? => return Ok(None),
                None => return Err(io::ErrorKind::NotFound.into()),
            }
        }
        Ok(Some(entry))
    }

    fn is_untracked_by_nature(&self, path: &Path) -> io::Result<bool> {
        let mut inside = path.ancestors().take_while(|each| *each != self.root);
        if Disk.kind(path).is_none() {
            return Ok(false);
        }
        if inside.clone().any(|each| each.ends_with(".git")) {
            return Ok(true);
        }
        let ignored = self.ignored.get_or_init(|| {
            let arguments =
                ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
            paths(&self.root, &arguments).map(BTreeSet::from_iter)
        });
        let ignored =
            ignored.as_ref().map_err(|problem| io::Error::other(problem.message.clone()))?;
        Ok(inside.any(|each| ignored.contains(each)))
    }

    fn find_resolved(&self, path: &Path) -> io::Result<(PathBuf, Option<Entry>)> {
        let path = resolve_links(self, path).ok_or(io::ErrorKind::NotFound)?;
        self.find(&path).map(|entry| (path, entry))
    }
}

impl Files for Revision {
    fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        match self.find_resolved(path)? {
            (path, None) => Disk.read(&path, limit),
            (_, Some(entry)) if entry.kind == FileKind::File => {
                entry.objects.read(&entry.id, limit)
            }
            _ => Err(io::Error::other("not a regular file")),
        }
    }

    fn kind(&self, path: &Path) -> Option<FileKind> {
        match self.find(path) {
            Ok(Some(entry)) => Some(entry.kind),
            Ok(None) => Disk.kind(path),
            Err(error) => FileKind::after(&error),
        }
    }

    fn link_target(&self, path: &Path) -> Option<PathBuf> {
        let Some(entry) = self.find(path).ok()? else { return Disk.link_target(path) };
        let target = (entry.kind == FileKind::Link).then(|| entry.objects.read(&entry.id, 4096))?;
        Some(String::from_utf8_lossy(&target.ok()?).into_owned().into())
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, FileKind)>> {
        let (path, entry) = self.find_resolved(directory)?;
        let Some(entry) = entry else { return Disk.list(&path) };
        if entry.kind != FileKind::Directory {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let tree = self.tree(&entry, &path)?;
        let mut all: BTreeMap<_, _> =
            tree.iter().map(|(name, entry)| (name.clone(), entry.kind)).collect();
        let others = match Disk.list(&path) {
            Err(error) if crate::is_absent(&error) => Vec::new(),
            listing => listing?,
        };
        for (name, kind) in others {
            if !tree.contains_key(&name) && self.is_untracked_by_nature(&path.join(&name))? {
                all.insert(name, kind);
            }
        }
        Ok(all.into_iter().collect())
    }
}

/// One repository's objects. Its git process starts on first use.
struct Objects {
    folder: PathBuf,
    process: RefCell<Option<(Child, BufReader<ChildStdout>)>>,
}

impl Objects {
    fn at(folder: &Path) -> Rc<Self> {
        Rc::new(Self { folder: folder.into(), process: RefCell::default() })
    }

    fn read(&self, name: &str, limit: usize) -> io::Result<Vec<u8>> {
        let mut process = self.process.borrow_mut();
        let (child, output) = match &mut *process {
            Some(running) => running,
            none => {
                let mut command = git(&self.folder);
                let command = command.args(["cat-file", "--batch"]).stdin(Stdio::piped());
                // "Not found" would be taken to be said of the object, and not of git or the folder.
                let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
                let mut child = child.map_err(io::Error::other)?;
                let output = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
                none.insert((child, output))
            }
        };
        writeln!(child.stdin.as_ref().ok_or(io::ErrorKind::BrokenPipe)?, "{name}")?;
        let mut header = String::new();
        output.read_line(&mut header)?;
        let size = header.split_whitespace().nth(2).and_then(|size| size.parse::<u64>().ok());
        let size = size.ok_or_else(|| io::Error::other("this clone does not have the object"))?;
        let mut bytes = Vec::new();
        output.take(size.min(limit as u64)).read_to_end(&mut bytes)?;
        let rest = size + 1 - bytes.len() as u64;
        if io::copy(&mut output.take(rest), &mut io::sink())? != rest {
            return Err(io::Error::other("git gave only a part of the object"));
        }
        Ok(bytes)
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        if let Some((mut child, _)) = self.process.take() {
            _ = child.wait();
        }
    }
}
