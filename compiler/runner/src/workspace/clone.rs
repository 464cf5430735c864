//! The private clone. Beside it is envc's own git directory, which the guest never sees: it
//! borrows the host's objects, and later is the quarantine for what comes back.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::{Rules, as_path};
use crate::git::{Git, items, joined};

pub(crate) const USUAL_IDENTITY: [&str; 2] = ["envc", "agent@envc.invalid"];
const GITLINK: &[u8] = b"160000 ";

/// The repository that a workspace is in.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub root: PathBuf,
    /// The workspace's folder in it, ending in `/` unless it is the root.
    pub prefix: String,
    /// What all its worktrees share.
    pub common: PathBuf,
    index: PathBuf,
    format: String,
    pub head: String,
    /// The user's name and address.
    pub identity: [String; 2],
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PrivateClone {
    pub origin: Origin,
    pub work: PathBuf,
    pub directory: PathBuf,
    /// The commit that the work is based on.
    pub base: String,
    /// The guest's first commit: `base`, or a synthetic one with only what it may see.
    pub start: String,
    pub submodules: Vec<PrivateClone>,
}

impl Origin {
    pub(crate) fn find(folder: &Path) -> Result<Self> {
        let git = Git::user(folder);
        let ask = [
            "rev-parse",
            "--path-format=absolute",
            "--show-toplevel",
            "--show-prefix",
            "--git-common-dir",
        ];
        let answer = git.line(
            &[&ask[..], &["--git-path", "index", "--show-object-format", "HEAD^{commit}"]].concat(),
        );
        let unusable = |details: Vec<String>| {
            Error::input(format!(
                "the workspace {} is not in a git repository with a commit",
                folder.display()
            ))
            .details(
                details
                    .into_iter()
                    .filter(|line| !line.contains("'HEAD^") && line.starts_with("fatal")),
            )
            .help("commit what the agent should see, after `git init` if need be")
        };
        let answer = answer.map_err(|error| {
            if error.details.is_empty() && folder.is_dir() {
                error
            } else {
                unusable(error.details)
            }
        })?;
        let [root, prefix, common, index, format, head] =
            answer.split('\n').collect::<Vec<_>>()[..]
        else {
            return Err(unusable(Vec::new()));
        };
        let (root, common, index) = (root.into(), common.into(), index.into());
        Ok(Self {
            root,
            prefix: prefix.into(),
            common,
            index,
            format: format.into(),
            head: head.into(),
            identity: Self::identity(folder),
        })
    }

    pub(crate) fn identity(folder: &Path) -> [String; 2] {
        let settings = Git::user(folder)
            .line(&["config", "-z", "--get-regexp", r"^user\.(name|email)$"])
            .unwrap_or_default();
        [("user.name\n", USUAL_IDENTITY[0]), ("user.email\n", USUAL_IDENTITY[1])].map(
            |(key, usual)| {
                settings
                    .rsplit('\0')
                    .find_map(|item| item.strip_prefix(key))
                    .filter(|value| !value.is_empty())
                    .unwrap_or(usual)
                    .into()
            },
        )
    }

    /// HEAD with the uncommitted changes to tracked files on top. The user's index is untouched.
    pub(crate) fn with_uncommitted(&self, scratch: &Path) -> Result<String> {
        let index = scratch.join("dirty-index");
        // With its time, by which git knows which entries it must look at again.
        let copy = || {
            fs::copy(&self.index, &index).and_then(|_| {
                fs::File::open(&index)?.set_modified(fs::metadata(&self.index)?.modified()?)
            })
        };
        copy().could_not("copy git's index")?;
        let git =
            Self::signed(&self.identity, Git::user(&self.root)).with("GIT_INDEX_FILE", &index);
        let tree = git.line(&["add", "--update"]).and_then(|_| git.line(&["write-tree"]));
        fs::remove_file(index).could_not("remove a copy of git's index")?;
        match tree? {
            tree if tree == git.line(&["rev-parse", "HEAD^{tree}"])? => Ok(self.head.clone()),
            tree => git.line(&[
                "commit-tree",
                "--no-gpg-sign",
                "-p",
                &self.head,
                "-m",
                "Changes that were uncommitted when the task began",
                &tree,
            ]),
        }
    }

    pub(crate) fn variables_of([name, email]: &[String; 2]) -> [(&'static str, &str); 4] {
        [
            ("GIT_AUTHOR_NAME", name),
            ("GIT_AUTHOR_EMAIL", email),
            ("GIT_COMMITTER_NAME", name),
            ("GIT_COMMITTER_EMAIL", email),
        ]
    }

    pub(crate) fn signed(identity: &[String; 2], git: Git) -> Git {
        Self::variables_of(identity)
            .into_iter()
            .fold(git, |git, (name, value)| git.with(name, value))
    }

    pub(crate) fn config(&self) -> String {
        match self.format.as_str() {
            "sha1" => "[core]\n\trepositoryformatversion = 0\n".into(),
            other => format!(
                "[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = {other}\n"
            ),
        }
    }
}

impl PrivateClone {
    /// `work` and `directory` are set, and `start` is not yet.
    pub(crate) fn planned(origin: Origin, base: String, work: PathBuf, directory: PathBuf) -> Self {
        Self { origin, work, directory, start: base.clone(), base, submodules: Vec::new() }
    }

    /// Makes the clone. `within` is its place in the workspace, which is where `rules` start.
    pub(crate) fn make(
        mut self,
        branch: &str,
        rules: &Rules,
        within: &Path,
        with_submodules: bool,
    ) -> Result<Self> {
        self.lay_out(branch).could_not("make the clone")?;
        let is_whole = !rules.leave_out_files() && self.origin.prefix.is_empty();
        // A partial clone lacks some of its history, and then gives only the present.
        if !is_whole || self.fill().is_err() {
            self.start = self.synthetic(rules, within)?;
            self.fill()?;
        }
        let finish = || {
            let guest = self.work.join(".git");
            let head = guest.join("refs/heads").join(branch);
            fs::create_dir_all(head.parent().unwrap_or(&guest))?;
            fs::write(head, format!("{}\n", self.start))?;
            if self.start == self.base && self.origin.common.join("shallow").exists() {
                fs::copy(self.origin.common.join("shallow"), guest.join("shallow"))?;
            }
            fs::copy(self.directory.join("index"), guest.join("index"))
        };
        finish().could_not("make the clone")?;
        if with_submodules {
            self.clone_submodules(branch, rules, within)?;
        }
        Ok(self)
    }

    pub(crate) fn git(&self) -> Git {
        Origin::signed(&self.origin.identity, Git::private(&self.directory, &self.work))
    }

    fn lay_out(&self, branch: &str) -> io::Result<()> {
        for directory in [&self.directory, &self.work.join(".git")] {
            for folder in ["objects/pack", "objects/info", "refs", "info"] {
                fs::create_dir_all(directory.join(folder))?;
            }
            fs::write(directory.join("HEAD"), format!("ref: refs/heads/{branch}\n"))?;
            fs::write(directory.join("config"), self.origin.config())?;
        }
        let objects = self.origin.common.join("objects");
        fs::write(
            self.directory.join("objects/info/alternates"),
            objects.as_os_str().as_encoded_bytes(),
        )?;
        // The root's ignore file may be left out of the clone, and build products are still no work.
        for (from, to) in [
            (self.origin.common.join("shallow"), "shallow"),
            (self.origin.root.join(".gitignore"), "info/exclude"),
        ] {
            if from.is_file() {
                fs::copy(from, self.directory.join(to))?;
            }
        }
        Ok(())
    }

    /// Copies the objects that `start` needs, and no others, while its files are checked out.
    fn fill(&self) -> Result<()> {
        let (git, objects) = (self.git(), self.work.join(".git/objects"));
        // git writes a pack among its own objects first, and cannot move it to another volume.
        let own = self.directory.join("objects").to_string_lossy().replace('\\', r"\\");
        let own = format!("\"{}\"", own.replace('"', "\\\""));
        let packer = git.with("GIT_OBJECT_DIRECTORY", &objects);
        let (packer, pack) =
            (packer.with("GIT_ALTERNATE_OBJECT_DIRECTORIES", own), objects.join("pack/pack"));
        let pack = [
            "pack-objects",
            "--quiet",
            "--revs",
            "--window=0",
            "--compression=1",
            &pack.to_string_lossy(),
        ];
        let (packed, checked_out) = std::thread::scope(|scope| {
            let packing =
                scope.spawn(|| packer.line_from(&pack, format!("{}\n", self.start).as_bytes()));
            let checked_out = git.line(&["read-tree", "--reset", "-u", &self.start]);
            (packing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), checked_out)
        });
        packed.and(checked_out).map(drop)
    }

    /// One commit with no parent, so that what is left out is in no object either.
    fn synthetic(&self, rules: &Rules, within: &Path) -> Result<String> {
        let (git, matcher) = (
            self.git().with("GIT_INDEX_FILE", self.directory.join("synthetic-index")),
            rules.matcher(),
        );
        let listing = git.feed(
            &[
                "ls-tree",
                "-r",
                "-z",
                "--full-tree",
                &format!("{}:{}", self.base, self.origin.prefix),
            ],
            b"",
        )?;
        let is_visible = |line: &&[u8]| {
            let (path, is_folder) = (within.join(path_in(line)), line.starts_with(GITLINK));
            matcher.is_selected(&path, is_folder) && !matcher.is_hidden(&path, is_folder)
        };
        git.feed(
            &["update-index", "-z", "--index-info"],
            &joined(items(&listing).filter(is_visible)),
        )?;
        git.line(&[
            "commit-tree",
            "-m",
            "The files that this task may see",
            &git.line(&["write-tree"])?,
        ])
    }

    fn clone_submodules(&mut self, branch: &str, rules: &Rules, within: &Path) -> Result<()> {
        let listing = self.git().feed(&["ls-tree", "-r", "-z", "--full-tree", &self.start], b"")?;
        for line in items(&listing).filter(|line| line.starts_with(GITLINK)) {
            let (path, commit) = (
                path_in(line),
                String::from_utf8_lossy(line).split([' ', '\t']).nth(2).unwrap_or_default().into(),
            );
            let folder = self.origin.root.join(&self.origin.prefix).join(path);
            let absent = || {
                Error::input(format!("the submodule {} is not checked out", path.display()))
                    .help("run `git submodule update --init --recursive`")
            };
            let origin = Origin::find(&folder)
                .ok()
                .filter(|origin| origin.prefix.is_empty())
                .ok_or_else(absent)?;
            let directory = self.directory.join(format!("submodule-{}", self.submodules.len()));
            let planned = Self::planned(origin, commit, self.work.join(path), directory);
            self.submodules.push(planned.make(branch, rules, &within.join(path), true)?);
        }
        Ok(())
    }
}

/// The path in a line of `ls-tree`.
fn path_in(line: &[u8]) -> &Path {
    as_path(line.splitn(2, |byte| *byte == b'\t').nth(1).unwrap_or_default())
}
