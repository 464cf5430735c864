//! Asks git about a checkout, and tells a folder in no repository from a git that failed.
//!
//! git runs only in ways that start nothing that its configuration names: no fetch of a missing
//! object, no file monitor, and no command that compares the working tree (which runs filters).

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use envc_schema::{Disk, Files, Problem, shell_quoted};

const UNIGNORED: &[&str] = &["ls-files", "-z", "--cached", "--others", "--exclude-standard"];

/// What git tracks or would add below the absolute `folder`, by paths from there. `None` if no
/// folder at or above it has a `.git`. It is an error if git fails, or cannot read all that
/// decides the list.
pub fn unignored_files(folder: &Path) -> Result<Option<Vec<PathBuf>>, Problem> {
    if top(folder).is_none() {
        return Ok(None);
    }
    let listing = succeed(folder, UNIGNORED)?;
    // git only warns of a folder or an ignore file that it cannot read. What it also says
    // without a look at the working tree is about its settings.
    if !listing.stderr.is_empty() {
        let usual = succeed(folder, &["ls-files", "--cached", "--", ".git"])?.stderr;
        let (said, usual) =
            (String::from_utf8_lossy(&listing.stderr), String::from_utf8_lossy(&usual));
        if let Some(warning) = said.lines().find(|line| !usual.lines().any(|own| own == *line)) {
            let problem =
                Problem::new(format!("git cannot tell which files it ignores: {warning}"));
            return Err(problem.help("make that readable, or have git ignore it"));
        }
    }
    Ok(Some(names(&listing.stdout).collect()))
}

/// Every file that git tracks, and the others that it sees and does not ignore. `None` outside a
/// repository.
pub fn working_files(root: &Path) -> Result<Option<Vec<PathBuf>>, Problem> {
    top(root).map(|_| paths(root, UNIGNORED)).transpose()
}

/// Whether git says that it ignores the absolute `path`. If it cannot say, it does not.
pub fn is_ignored(root: &Path, path: &Path) -> bool {
    let output = git(root).args(["check-ignore", "--quiet", "--"]).arg(path).output();
    output.is_ok_and(|output| output.status.success())
}

/// The absolute paths that a command with `-z` lists.
pub(crate) fn paths(root: &Path, arguments: &[&str]) -> Result<Vec<PathBuf>, Problem> {
    Ok(names(&succeed(root, arguments)?.stdout).map(|name| root.join(name)).collect())
}

/// The one line that a command prints. `None` if it fails and says nothing, which is git's "no".
pub(crate) fn answer(folder: &Path, arguments: &[&str]) -> Result<Option<String>, Problem> {
    let output = run(folder, arguments)?;
    match output.status.code() {
        Some(0) => Ok(Some(String::from_utf8_lossy(&output.stdout).trim().into())),
        Some(1) => Ok(None),
        _ => Err(failure(folder, &output)),
    }
}

pub(crate) fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(folder).stdin(Stdio::null());
    command.args(["--no-pager", "--no-replace-objects", "-c", "core.fsmonitor=false"]);
    command
        .env("GIT_NO_LAZY_FETCH", "1")
        .env("GIT_ALLOW_PROTOCOL", "none")
        .env("GIT_OPTIONAL_LOCKS", "0")
        .env("GIT_TRACE", "0");
    // git must take the nearest `.git`, as envc does, and not pass over it if it is damaged.
    let ceiling = top(folder).and_then(Path::parent).unwrap_or(Path::new(""));
    command.env("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1").env("GIT_CEILING_DIRECTORIES", ceiling);
    // A hook sets these for its own repository, which a submodule is not.
    command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE");
    command
}

pub(crate) fn file_name(bytes: &[u8]) -> OsString {
    #[cfg(unix)]
    let name = std::os::unix::ffi::OsStringExt::from_vec(bytes.into());
    #[cfg(not(unix))]
    let name = String::from_utf8_lossy(bytes).into_owned().into();
    name
}

fn top(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|each| Disk.kind(&each.join(".git")).is_some())
}

fn run(folder: &Path, arguments: &[&str]) -> Result<Output, Problem> {
    git(folder).args(arguments).output().map_err(|error| {
        Problem::new(format!("git did not start in {}: {error}", folder.display()))
            .help("install git, and check that you may enter the folder")
    })
}

fn succeed(folder: &Path, arguments: &[&str]) -> Result<Output, Problem> {
    let output = run(folder, arguments)?;
    if output.status.success() { Ok(output) } else { Err(failure(folder, &output)) }
}

fn failure(folder: &Path, output: &Output) -> Problem {
    let said = String::from_utf8_lossy(&output.stderr);
    let why = said.lines().next().map_or_else(|| output.status.to_string(), Into::into);
    let help = top(folder).map_or("run this inside a git repository".into(), |top| {
        format!(
            "`git status` says more. If another user owns the checkout and you trust them, run \
             `git config --global --add safe.directory {}`",
            shell_quoted(&top.to_string_lossy())
        )
    });
    Problem::new(format!("git cannot read the repository: {why}")).help(help)
}

fn names(listing: &[u8]) -> impl Iterator<Item = PathBuf> {
    let names = listing.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    names.map(|name| file_name(name).into())
}
