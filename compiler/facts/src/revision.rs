//! A repository as it was at a git revision, read through `git cat-file`.
//!
//! git runs only in ways that start nothing that its configuration names: no fetch of a missing
//! object, no file monitor, and no command that compares the working tree (which runs filters).

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::rc::Rc;

use envc_schema::{Disk, FileKind, Files, Problem, resolve_links};

const LARGEST_TREE: usize = 64 << 20;

/// The revision's files at the place of the checkout. What git does not track comes from the
/// disk, so that it is the same on both sides of a comparison: `.git`, ignored files, and
/// everything outside.
pub struct Revision {
    root: PathBuf,
    top: Entry,
    trees: RefCell<BTreeMap<String, Rc<Tree>>>,
    ignored: OnceCell<BTreeSet<PathBuf>>,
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
        Self::existing(root, name).or_else(|problem| {
            let is_unborn = name == "HEAD"
                && run(root, &["symbolic-ref", "--quiet", "HEAD"]).is_ok()
                && run(root, &["rev-parse", "--verify", "--quiet", "HEAD"]).is_err();
            // git knows the empty tree without having stored it.
            match is_unborn.then(|| run(root, &["hash-object", "-t", "tree", "--stdin"])) {
                Some(Ok(id)) => Self::existing(root, String::from_utf8_lossy(&id).trim()),
                _ => Err(problem),
            }
        })
    }

    fn existing(root: &Path, name: &str) -> Result<Self, Problem> {
        let ask = format!("{name}^{{tree}}");
        let id = run(root, &["rev-parse", "--verify", "--quiet", "--end-of-options", &ask]);
        let id = id.map_err(|why| match why.is_empty() {
            true => Problem::new(format!("there is no git revision `{name}`"))
                .help("check the name; in a shallow clone, fetch that revision first"),
            false => Problem::new(format!("git cannot read `{name}`: {why}"))
                .help("run this inside a git repository, with git installed"),
        })?;
        let (id, objects) = (String::from_utf8_lossy(&id).trim().into(), Objects::at(root));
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
        let id = run(root, &["merge-base", "--end-of-options", one, other]).map_err(|_| {
            let unknown = [one, other].iter().find_map(|name| Self::existing(root, name).err());
            unknown.unwrap_or_else(|| {
                Problem::new(format!("git finds no common commit of `{one}` and `{other}`"))
                    .help("in a shallow clone, fetch more history first")
            })
        })?;
        Ok(String::from_utf8_lossy(&id).trim().into())
    }

    /// Every file of the revision, submodules aside.
    pub fn tracked(&self) -> Vec<PathBuf> {
        paths(&self.root, &["ls-tree", "-r", "-z", "--name-only", "--full-tree", &self.top.id])
    }

    /// Every file of the working tree that git does not ignore.
    pub fn working_files(root: &Path) -> Vec<PathBuf> {
        paths(root, &["ls-files", "-z", "--cached", "--others", "--exclude-standard"])
    }

    fn tree(&self, entry: &Entry, path: &Path) -> io::Result<Rc<Tree>> {
        if let Some(known) = self.trees.borrow().get(&entry.id) {
            return Ok(known.clone());
        }
        let bytes = entry.objects.read(&format!("{}^{{tree}}", entry.id), LARGEST_TREE)?;
        let (mut tree, mut rest) = (Tree::new(), &bytes[..]);
        // Each entry is a mode, a space, a name, a NUL and an id.
        while let Some(end) = rest.iter().position(|byte| *byte == 0) {
            let line = String::from_utf8_lossy(&rest[..end]);
            let (mode, name) = line.split_once(' ').ok_or(io::ErrorKind::InvalidData)?;
            let id =
                rest.split_off(..end + 1 + entry.id.len() / 2).ok_or(io::ErrorKind::InvalidData)?;
            let id = id[end + 1..].iter().map(|byte| format!("{byte:02x}")).collect();
            let (kind, objects) = match mode {
                "160000" => (FileKind::Directory, Objects::at(&path.join(name))),
                "120000" => (FileKind::Link, entry.objects.clone()),
                "40000" | "040000" => (FileKind::Directory, entry.objects.clone()),
                _ => (FileKind::File, entry.objects.clone()),
            };
            tree.insert(name.into(), Entry { kind, id, objects });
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
                None if self.is_untracked_by_nature(path) => return Ok(None),
                None => return Err(io::ErrorKind::NotFound.into()),
            }
        }
        Ok(Some(entry))
    }

    fn is_untracked_by_nature(&self, path: &Path) -> bool {
        let list = || {
            let arguments =
                ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
            paths(&self.root, &arguments).into_iter().collect()
        };
        let mut inside = path.ancestors().take_while(|each| *each != self.root);
        Disk.kind(path).is_some()
            && (inside.clone().any(|each| each.ends_with(".git"))
                || inside.any(|each| self.ignored.get_or_init(list).contains(each)))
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
        self.find(path).ok()?.map_or_else(|| Disk.kind(path), |entry| Some(entry.kind))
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
        let others = Disk.list(&path).unwrap_or_default().into_iter();
        all.extend(others.filter(|(name, _)| {
            !tree.contains_key(name) && self.is_untracked_by_nature(&path.join(name))
        }));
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
                let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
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
        io::copy(&mut output.take(size + 1 - bytes.len() as u64), &mut io::sink())?;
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

fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(folder).args([
        "--no-pager",
        "--no-replace-objects",
        "-c",
        "core.fsmonitor=false",
    ]);
    command
        .env("GIT_NO_LAZY_FETCH", "1")
        .env("GIT_ALLOW_PROTOCOL", "none")
        .env("GIT_OPTIONAL_LOCKS", "0");
    // A hook sets these for its own repository, which a submodule is not.
    command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").stdin(Stdio::null());
    command
}

/// On failure, the first line of git's complaint.
fn run(folder: &Path, arguments: &[&str]) -> Result<Vec<u8>, String> {
    let output = git(folder).args(arguments).output().map_err(|error| error.to_string())?;
    let complaint =
        || String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default().into();
    if output.status.success() { Ok(output.stdout) } else { Err(complaint()) }
}

/// What git tracks or would add below `folder`, by paths from there. Empty outside a repository.
pub fn unignored(folder: &Path) -> Vec<PathBuf> {
    let all = paths(folder, &["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
    all.iter().map(|path| path.strip_prefix(folder).unwrap_or(path).into()).collect()
}

fn paths(root: &Path, arguments: &[&str]) -> Vec<PathBuf> {
    let names = run(root, arguments).unwrap_or_default();
    String::from_utf8_lossy(&names).split_terminator('\0').map(|name| root.join(name)).collect()
}
