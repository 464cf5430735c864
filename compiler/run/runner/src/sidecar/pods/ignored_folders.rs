//! The folders that no hand-off takes. They are often most of a clone, so they stay in its pod.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};

use crate::disk;
use crate::git::{Git, as_path, items};
use crate::workspace::ignore_rules::EXCLUDE;

pub(super) struct IgnoredFolders {
    work: PathBuf,
    /// An empty git directory, so that the agent's settings are never read.
    directory: PathBuf,
}

impl IgnoredFolders {
    pub(super) fn new(work: &Path, directory: &Path, object_format: &str) -> Result<Self> {
        let make = || {
            fs::create_dir_all(directory.join("info"))?;
            io::Result::Ok(Self {
                work: work.canonicalize()?,
                directory: directory.canonicalize()?,
            })
        };
        let own = make().could_not("make a git directory")?;
        let init = ["init", "--quiet", "--bare", "--template=", "--object-format", object_format];
        Git::user(&own.directory).line(&init).map(|_| own)
    }

    /// Those that a rule matches and that hold no tracked file. A failure only makes a save larger.
    pub(super) fn find(&self) -> Vec<PathBuf> {
        self.ask_git().unwrap_or_default()
    }

    fn ask_git(&self) -> io::Result<Vec<PathBuf>> {
        let index = disk::read(&self.work, ".git/index")?.ok_or(io::ErrorKind::NotFound)?;
        fs::write(self.directory.join("index"), index)?;
        let rules = disk::read(&self.work, EXCLUDE)?.unwrap_or_default();
        fs::write(self.directory.join("info/exclude"), rules)?;
        let git = Git::private(&self.directory, &self.work);
        let ask = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        let listing = git.feed(&ask, b"").map_err(io::Error::other)?;
        let folders = items(&listing).filter_map(|path| path.strip_suffix(b"/")).map(as_path);
        // That listing also has a folder that only happens to hold nothing but ignored files.
        Ok(Vec::from_iter(git.ignored(folders)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_that_is_ignored_and_has_no_tracked_file_is_left_out() {
        let folder = tempfile::tempdir().unwrap();
        let shell = |script| {
            let mut command = std::process::Command::new("sh");
            assert!(command.args(["-ec", script]).current_dir(&folder).status().unwrap().success());
        };
        shell(
            "git init -q work; cd work; printf 'build\\n*.log\\n' > .gitignore
            echo own > .git/info/exclude; mkdir -p build own logs new/build forced/build
            touch build/a own/a logs/a.log new/a new/build/a forced/build/a forced/build/b top.log
            git add -f forced/build/a; git config core.excludesFile ../mine; echo new > ../mine",
        );
        let [work, directory] = ["work", "git"].map(|name| folder.path().join(name));
        let ignored = IgnoredFolders::new(&work, &directory, "sha1").unwrap();
        assert_eq!(ignored.find(), ["build", "new/build", "own"].map(PathBuf::from));
        // The hand-off would then take every file of HEAD to be tracked.
        shell("rm work/.git/index");
        assert_eq!(ignored.find(), [""; 0].map(PathBuf::from));
    }
}
