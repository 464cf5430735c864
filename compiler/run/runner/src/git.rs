//! The host's git. It is never pointed at a git directory that a guest could write.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use envc_error::{Context, Error, Result};

/// No hook, monitor or fetch may start, whoever configured it.
const SETTINGS: [&str; 6] =
    ["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "gc.auto=0"];

/// By default git leaves a new ref to the kernel, and a loss of power then leaves it empty.
const DURABLY: [&str; 2] = ["-c", "core.fsync=pack,pack-metadata,reference"];

/// Takes revisions on its standard input.
pub(crate) const PACK: [&str; 4] = ["pack-objects", "--quiet", "--revs", "--stdout"];

#[derive(Clone)]
pub(crate) struct Git {
    folder: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    settings: &'static [&'static str],
    time_limit: Option<Duration>,
}

impl Git {
    /// In the user's own repository, with the user's settings.
    pub(crate) fn user(folder: &Path) -> Self {
        Self { folder: folder.into(), variables: Vec::new(), settings: &[], time_limit: None }
    }

    /// The same, named by its git directory, so that git cannot find another repository above it.
    pub(crate) fn directory(directory: &Path) -> Self {
        Self { settings: &DURABLY, ..Self::user(directory) }.with("GIT_DIR", directory)
    }

    /// In a git directory of envc's, with none of the user's settings, so that no filter is defined.
    pub(crate) fn private(directory: &Path, work_tree: &Path) -> Self {
        let git = Self::user(work_tree).with("GIT_DIR", directory).with("GIT_WORK_TREE", work_tree);
        git.with("GIT_CONFIG_GLOBAL", "/dev/null")
            .with("GIT_CONFIG_NOSYSTEM", "1")
            .with("GIT_CONFIG_COUNT", "0")
            .with("GIT_CONFIG_PARAMETERS", "")
            .with("XDG_CONFIG_HOME", "/dev/null")
    }

    pub(crate) fn with(&self, name: &'static str, value: impl Into<OsString>) -> Self {
        let mut git = self.clone();
        git.variables.push((name, value.into()));
        git
    }

    /// This needs coreutils, which a sidecar has.
    pub(crate) fn within(self, time_limit: Duration) -> Self {
        Self { time_limit: Some(time_limit), ..self }
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(if self.time_limit.is_some() { "timeout" } else { "git" });
        if let Some(limit) = self.time_limit {
            command.args([&limit.as_secs_f64().to_string(), "git"]);
        }
        // A hook that starts envc has set some of these for its own repository.
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            let is_kept = text.starts_with("GIT_CONFIG_") || text == "GIT_EXEC_PATH";
            if text.starts_with("GIT_") && !is_kept {
                command.env_remove(&name);
            }
        }
        tracing::debug!("running git {}", arguments[0]);
        command.current_dir(&self.folder).args(SETTINGS).args(self.settings).args(arguments);
        command
            .env("GIT_NO_LAZY_FETCH", "1")
            .env("GIT_OPTIONAL_LOCKS", "0")
            .env("GIT_ALLOW_PROTOCOL", "none")
            .env("GIT_NO_REPLACE_OBJECTS", "1")
            .envs(self.variables.iter().cloned());
        // A late Ctrl-C, meant for the agent, must not break the hand-off.
        command.process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn feed(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.feed_into(arguments, input, Stdio::piped())
    }

    /// For output that may be too large to hold.
    pub(crate) fn write(
        &self,
        arguments: &[&str],
        input: &str,
        to: impl Into<Stdio>,
    ) -> Result<()> {
        self.feed_into(arguments, input.as_bytes(), to.into()).map(drop)
    }

    fn feed_into(&self, arguments: &[&str], input: &[u8], to: Stdio) -> Result<Vec<u8>> {
        let run = || {
            let mut child = self.command(arguments).stdout(to).spawn()?;
            let pipe = child.stdin.take();
            std::thread::scope(|scope| {
                scope.spawn(|| pipe.map(|mut pipe| pipe.write_all(input)));
                child.wait_with_output()
            })
        };
        stdout_of(arguments[0], run())
    }

    /// For input that may be too large to hold.
    pub(crate) fn read(&self, arguments: &[&str], input: impl Into<Stdio>) -> Result<()> {
        stdout_of(arguments[0], self.command(arguments).stdin(input).output()).map(drop)
    }

    pub(crate) fn has_commit(&self, id: &str) -> bool {
        self.line(&["cat-file", "-e", &format!("{id}^{{commit}}")]).is_ok()
    }

    /// The output, without its last line end.
    pub(crate) fn line(&self, arguments: &[&str]) -> Result<String> {
        self.line_from(arguments, b"")
    }

    pub(crate) fn line_from(&self, arguments: &[&str], input: &[u8]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.feed(arguments, input)?).trim_end_matches('\n').into())
    }
}

fn stdout_of(subcommand: &str, output: io::Result<Output>) -> Result<Vec<u8>> {
    let output = output.could_not("run git").map_err(|error| error.help("install git"))?;
    let Output { status, stdout, stderr } = output;
    if status.success() { Ok(stdout) } else { Err(failure(subcommand, &stderr)) }
}

pub(crate) fn failure(subcommand: &str, stderr: &[u8]) -> Error {
    let lines = String::from_utf8_lossy(stderr).lines().take(8).map(Into::into).collect::<Vec<_>>();
    Error::outside(format!("`git {subcommand}` failed")).details(lines)
}

/// The items of output that was asked for with `-z`.
pub(crate) fn items(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|item| !item.is_empty())
}

/// Input for a command with `-z --stdin`.
pub(crate) fn joined(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<u8> {
    let ended = |path: &Path| [path.as_os_str().as_bytes(), b"\0"].concat();
    paths.into_iter().flat_map(|path| ended(path.as_ref())).collect()
}

pub(crate) const GITLINK: &str = "160000";
/// The mode of a path that is not there.
pub(crate) const ABSENT: &str = "000000";

/// A path in a tree or an index.
#[derive(Clone, PartialEq)]
pub(crate) struct Entry {
    pub mode: String,
    pub id: String,
}

impl Entry {
    /// Input for `update-index -z --index-info`.
    pub(crate) fn line(&self, path: &Path) -> Vec<u8> {
        let start = format!("{} {}\t", self.mode, self.id);
        [start.as_bytes(), path.as_os_str().as_encoded_bytes(), b"\0"].concat()
    }
}

/// The words and the path of each line that `ls-tree -z` or `ls-files -z --stage` prints.
pub(crate) fn listed(output: &[u8]) -> impl Iterator<Item = (Vec<&str>, &Path)> {
    items(output).filter_map(|line| {
        let (words, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
        Some((str::from_utf8(words).ok()?.split(' ').collect(), as_path(&path[1..])))
    })
}

/// One path that `diff-tree` reports. A mode of zeros removes it.
#[derive(Clone)]
pub(crate) struct Change {
    /// Empty unless commits were given on standard input.
    pub commit: String,
    pub path: PathBuf,
    pub old_mode: String,
    pub entry: Entry,
}

impl Git {
    /// Compares the commits in `arguments`, or those on each line of `input`.
    pub(crate) fn changes(&self, arguments: &[&str], input: &str) -> Result<Vec<Change>> {
        let ask = ["diff-tree", "-r", "--raw", "-z", "--no-renames", "--ignore-submodules=none"];
        let output = self.feed(&[&ask, arguments].concat(), input.as_bytes())?;
        let (mut items, mut commit, mut changes) = (items(&output), String::new(), Vec::new());
        while let Some(line) = items.next().map(String::from_utf8_lossy) {
            // A change is `:MODE MODE ID ID STATUS` and then its path.
            if let [old_mode, mode, _, id, _] = line.split(' ').collect::<Vec<_>>()[..] {
                let entry = Entry { mode: mode.into(), id: id.into() };
                let path = as_path(items.next().unwrap_or_default()).into();
                let old_mode = old_mode.trim_start_matches(':').into();
                changes.push(Change { commit: commit.clone(), path, old_mode, entry });
            } else {
                commit = line.into();
            }
        }
        Ok(changes)
    }

    /// Commits the index on top of `parent`, or returns `parent` if that has the same files.
    pub(crate) fn commit_index(&self, parent: &str, message: &str) -> Result<String> {
        let tree = self.line(&["write-tree"])?;
        if tree == self.line(&["rev-parse", &format!("{parent}^{{tree}}")])? {
            return Ok(parent.into());
        }
        self.line(&["commit-tree", "--no-gpg-sign", "-p", parent, "-m", message, &tree])
    }

    pub(crate) fn commit(&self, tree: &str, parents: &[&str], message: &str) -> Result<String> {
        let mut ask = vec!["commit-tree", "--no-gpg-sign", "-m", message, tree];
        ask.extend(parents.iter().flat_map(|parent| ["-p", *parent]));
        self.line(&ask)
    }

    /// Those of `paths` that a rule ignores, even if they are tracked. None are if git fails.
    pub(crate) fn ignored(&self, paths: impl Iterator<Item: AsRef<Path>>) -> BTreeSet<PathBuf> {
        // With this start, git takes none for a pattern.
        let paths = joined(paths.map(|path| Path::new(".").join(path)));
        let listing = self.feed(&["check-ignore", "--no-index", "-z", "--stdin"], &paths);
        let listing = listing.unwrap_or_default();
        items(&listing).filter_map(|it| Some(as_path(it.strip_prefix(b"./")?).into())).collect()
    }

    /// A commit is its own ancestor.
    pub(crate) fn is_ancestor(&self, old: &str, new: &str) -> Result<bool> {
        self.verdict(&["merge-base", "--is-ancestor", old, new]).map(|(_, is_so)| is_so)
    }

    /// The tree of two commits merged, and whether that is free of conflicts.
    pub(crate) fn merge(&self, ours: &str, theirs: &str) -> Result<(String, bool)> {
        let merged = self.verdict(&["merge-tree", "--write-tree", ours, theirs]);
        merged.map_err(|error| error.help("this needs git 2.38 or later, and a common history"))
    }

    /// The first line of a command that says no with the exit code 1, and whether it said yes.
    fn verdict(&self, arguments: &[&str]) -> Result<(String, bool)> {
        let output = self.command(arguments).output().could_not("run git")?;
        let line = String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or("").to_owned();
        match output.status.code() {
            Some(code @ (0 | 1)) => Ok((line, code == 0)),
            _ => Err(failure(arguments[0], &output.stderr)),
        }
    }

    pub(crate) fn tree(&self, tree: &str) -> Result<BTreeMap<PathBuf, Entry>> {
        let listing = self.feed(&["ls-tree", "-r", "-z", "--full-tree", tree], b"")?;
        let entry = |words: Vec<&str>| Entry { mode: words[0].into(), id: words[2].into() };
        Ok(listed(&listing).map(|(words, path)| (path.into(), entry(words))).collect())
    }
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
