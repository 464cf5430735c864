//! What git ignores. It is often most of a clone and no hand-off takes it, so it stays in its pod.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use envc_error::{Context, Result};

use crate::disk;
use crate::git::{Git, as_path, items};
use crate::handoff::has_own_commits;
use crate::workspace::ignore_rules::EXCLUDE;

/// git would wait for ever at a `.gitignore` that is a FIFO.
const LONGEST_LOOK: Duration = Duration::from_secs(60);

pub(super) struct LeftOut {
    work: PathBuf,
    /// An empty git directory, so that the agent's settings are never read.
    directory: PathBuf,
    longest_look: Duration,
}

impl LeftOut {
    pub(super) fn new(work: &Path, directory: &Path, object_format: &str) -> Result<Self> {
        let make = || {
            fs::create_dir_all(directory.join("info"))?;
            let (work, directory) = (work.canonicalize()?, directory.canonicalize()?);
            io::Result::Ok(Self { work, directory, longest_look: LONGEST_LOOK })
        };
        let own = make().could_not("make a git directory")?;
        let init = ["init", "--quiet", "--bare", "--template=", "--object-format", object_format];
        Git::user(&own.directory).line(&init).map(|_| own)
    }

    /// While the agent runs. A failure only makes a save larger.
    pub(super) fn now(&self) -> BTreeSet<PathBuf> {
        self.ask_git().unwrap_or_default()
    }

    /// Once the agent is gone. What it made unreadable is made readable, and a repository in which
    /// it has committed is not left out.
    pub(super) fn at_the_end(&self) -> BTreeSet<PathBuf> {
        let mut repositories = Vec::new();
        _ = disk::walk(&self.work, |path, _| {
            let path = path.strip_prefix(&self.work).unwrap_or(path);
            let is_own =
                path.ends_with(".git") && has_own_commits(&self.work, path).unwrap_or(true);
            repositories.extend(path.parent().filter(|_| is_own).map(Path::to_owned));
            Ok(true)
        });
        let mut places = self.now();
        for repository in repositories {
            for folder in Vec::from_iter(repository.ancestors()).into_iter().rev() {
                if places.remove(folder) && folder != repository {
                    let names = disk::names(&self.work.join(folder)).unwrap_or_default();
                    places.extend(names.iter().map(|name| folder.join(name)));
                }
            }
        }
        places
    }

    fn ask_git(&self) -> io::Result<BTreeSet<PathBuf>> {
        let index = disk::read(&self.work, ".git/index")?.ok_or(io::ErrorKind::NotFound)?;
        fs::write(self.directory.join("index"), index)?;
        let rules = disk::read(&self.work, EXCLUDE)?.unwrap_or_default();
        fs::write(self.directory.join("info/exclude"), rules)?;
        let git = Git::private(&self.directory, &self.work).within(self.longest_look);
        let ask = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        let listing = git.feed(&ask, b"").map_err(io::Error::other)?;
        let places = items(&listing).map(|path| as_path(path.strip_suffix(b"/").unwrap_or(path)));
        // That listing also has a folder that only happens to hold nothing but ignored files. The
        // hand-off needs every rule, even one that ignores its own file.
        Ok(git.ignored(places.filter(|path| !path.ends_with(".gitignore"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_ignored_is_left_out_unless_it_is_tracked_or_has_commits() {
        let folder = tempfile::tempdir().unwrap();
        let shell = |script| {
            let mut command = std::process::Command::new("sh");
            assert!(command.args(["-ec", script]).current_dir(&folder).status().unwrap().success());
        };
        let paths = |names: &str| BTreeSet::from_iter(names.split_whitespace().map(PathBuf::from));
        shell(
            "git init -q work; cd work; printf 'build\\n*.log\\n' > .gitignore
            echo own > .git/info/exclude; mkdir -p build own logs new/build forced/build venv/lib
            touch build/a own/a logs/a.log new/a new/build/a forced/build/a forced/build/b venv/lib/a
            git add -f forced/build/a; git config core.excludesFile ../mine; echo new > ../mine
            echo '*' > venv/.gitignore; git init -q own/fetched; git init -q build/in/made
            git -C build/in/made -c user.name=A -c user.email=a@b.example commit -q --allow-empty -m a",
        );
        let [work, directory] = ["work", "git"].map(|name| folder.path().join(name));
        let mut left_out = LeftOut::new(&work, &directory, "sha1").unwrap();
        let usual = "forced/build/b logs/a.log new/build own venv/lib";
        assert_eq!(left_out.now(), paths(&format!("{usual} build")));
        assert_eq!(left_out.at_the_end(), paths(&format!("{usual} build/a")));

        // The hand-off would then take every file of HEAD to be tracked.
        shell("mv work/.git/index .");
        assert_eq!(left_out.now(), paths(""));
        shell("mv index work/.git; mkfifo work/new/.gitignore");
        left_out.longest_look = Duration::from_millis(200);
        assert_eq!(left_out.now(), paths(""));
    }
}
