//! `examples/toolchain` with its packages on disk, and repositories to use it in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{shell, timed};
use crate::{Result, succeed, workspace};

pub(super) struct Toolchain {
    program: PathBuf,
    pub folder: PathBuf,
    /// A repository of 1,000 files.
    pub project: PathBuf,
}

/// A package of a lock.
pub(super) struct Deb {
    pub name: String,
    pub file: PathBuf,
    pub hash: String,
}

impl Toolchain {
    /// `ready` is an envc to time in place of the release build.
    pub(super) fn prepare(ready: Option<PathBuf>) -> Result<Self> {
        let target =
            workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
        fs::create_dir_all(&target)?;
        let program = ready.unwrap_or_else(|| target.join("release/envc"));
        let folder = target.canonicalize()?.join("bench");
        let toolchain = Self { program, project: folder.join("project"), folder };
        toolchain.fresh("state")?;
        toolchain.repository("project", 1000, "")?;
        succeed(toolchain.envc("build").stderr(Stdio::inherit())).map(|()| toolchain)
    }

    pub(super) fn fresh(&self, name: &str) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        _ = fs::remove_dir_all(&folder);
        Ok(fs::create_dir_all(&folder).map(|()| folder)?)
    }

    /// With the definition, `more` in its environment, and `files` files of 200 lines.
    pub(super) fn repository(&self, name: &str, files: usize, more: &str) -> Result<PathBuf> {
        let folder = self.fresh(name)?;
        let definition = fs::read_to_string(workspace().join("examples/toolchain/envc.kdl"))?;
        let (open, _) = definition.rsplit_once('}').ok_or("the example has no environment")?;
        fs::write(folder.join("envc.kdl"), format!("{open}{more}\n}}\n"))?;
        _ = fs::copy(self.project.join("envc.lock"), folder.join("envc.lock"));
        for number in 0..files {
            let file = folder.join(format!("src/{}/{number}.txt", number / 25));
            fs::create_dir_all(file.parent().unwrap_or(&folder))?;
            let lines = (0..200).map(|line| format!("line {line} of file {number}\n"));
            fs::write(file, String::from_iter(lines))?;
        }
        succeed(&mut shell("git init -q", &folder))?;
        commit(&folder).map(|()| folder)
    }

    pub(super) fn envc(&self, arguments: &str) -> Command {
        self.envc_in(&self.project, arguments)
    }

    /// Seconds that envc takes to succeed in `folder`.
    pub(super) fn time(&self, folder: &Path, arguments: &str) -> Result<f64> {
        timed(|| succeed(&mut self.envc_in(folder, arguments)))
    }

    pub(super) fn envc_in(&self, folder: &Path, arguments: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments.split(' ')).current_dir(folder);
        command.env("ENVC_STORE", self.folder.join("store"));
        command.env("ENVC_STATE", self.folder.join("state"));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// Starts the cold store afresh, with these downloads and nothing else, and no task's state.
    pub(super) fn only_downloads(&self, downloads: &[Deb]) -> Result {
        self.fresh("cold")?;
        let blobs = self.fresh("cold/store/v1/blobs/sha256")?;
        Ok(downloads.iter().try_for_each(|it| fs::hard_link(&it.file, blobs.join(&it.hash)))?)
    }

    /// envc with the cold store.
    pub(super) fn cold(&self, folder: &Path, arguments: &str) -> Command {
        let mut command = self.envc_in(folder, arguments);
        command.env("ENVC_STORE", self.folder.join("cold/store"));
        command.env("ENVC_STATE", self.folder.join("cold/state"));
        command
    }

    pub(super) fn packages(&self, repository: &Path) -> Result<Vec<Deb>> {
        self.downloads(repository, &["deb"])
    }

    /// The lock is read by hand, so that `cargo xtask` need not first compile the schema crate.
    pub(super) fn downloads(&self, repository: &Path, kinds: &[&str]) -> Result<Vec<Deb>> {
        let deb = |line: &str| {
            let [kind, name, .., hash, ""] = Vec::from_iter(line.split('"'))[..] else {
                return None;
            };
            let file = self.folder.join("store/v1/blobs/sha256").join(hash);
            kinds.contains(&kind.trim()).then(|| Deb { name: name.into(), file, hash: hash.into() })
        };
        Ok(fs::read_to_string(repository.join("envc.lock"))?.lines().filter_map(deb).collect())
    }

    /// Runs `script` in the same image with nothing of envc: a chroot, with `folder` at `/mnt`.
    pub(super) fn outside(&self, folder: &Path, script: &str) -> Result<Command> {
        succeed(&mut self.envc("build --target bundle --out ../out"))?;
        let enter = r#"mount --bind . "$0/mnt"; mount --rbind /dev "$0/dev"; exec chroot "$0" env -i PATH=/usr/bin sh -ec "cd /mnt; $1""#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", enter]);
        command.arg(self.folder.join("out/toolchain.bundle/rootfs"));
        command.arg(script).current_dir(folder).stdin(Stdio::null());
        Ok(command)
    }
}

pub(super) fn commit(folder: &Path) -> Result {
    let script = "git add .; git -c gc.auto=0 -c user.name=Bench -c user.email=bench@envc.example commit -qm files; git gc -q";
    succeed(&mut shell(script, folder))
}
