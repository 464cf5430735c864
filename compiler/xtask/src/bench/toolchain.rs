//! `examples/toolchain` in a repository, with its packages on disk.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::output;
use crate::{Result, succeed, workspace};

const FILES: usize = 1000;

pub(super) struct Toolchain {
    target: PathBuf,
    pub folder: PathBuf,
    pub packages: Vec<String>,
}

impl Toolchain {
    /// Downloads the packages, and makes a mirror on disk of exactly those.
    pub(super) fn prepare() -> Result<Self> {
        let target =
            workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
        let folder = target.canonicalize()?.join("bench");
        let mirror = folder.join("mirror");
        for stale in [&mirror, &folder.join("project"), &folder.join("state")] {
            let _ = fs::remove_dir_all(stale);
            fs::create_dir_all(stale)?;
        }
        fs::copy(workspace().join("examples/toolchain/envc.kdl"), folder.join("project/envc.kdl"))?;
        let mut toolchain = Self { target, folder, packages: Vec::new() };
        succeed(toolchain.envc("build --target oci,vm").stderr(Stdio::inherit()))?;

        let lock = fs::read_to_string(toolchain.folder.join("project/envc.lock"))?;
        let mut index = String::new();
        // Read by hand, so that every `cargo xtask` need not first compile the schema crate.
        for line in lock.lines() {
            let ["    deb ", name, .., hash, ""] = Vec::from_iter(line.split('"'))[..] else {
                continue;
            };
            let file = format!("{name}.deb");
            let size = fs::copy(
                toolchain.folder.join("store/v1/blobs/sha256").join(hash),
                mirror.join(&file),
            )?;
            index += &output(Command::new("dpkg-deb").arg("--field").arg(mirror.join(&file)))?;
            index += &format!("Filename: {file}\nSize: {size}\nSHA256: {hash}\n\n");
            toolchain.packages.push(name.into());
        }
        fs::write(mirror.join("Packages"), index)?;
        toolchain.commit_files()?;
        Ok(toolchain)
    }

    pub(super) fn envc(&self, arguments: &str) -> Command {
        let mut command = Command::new(self.target.join("release/envc"));
        command.args(arguments.split(' ')).current_dir(self.folder.join("project"));
        command.env("ENVC_STORE", self.folder.join("store"));
        command.env("ENVC_STATE", self.folder.join("state"));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    fn commit_files(&self) -> Result {
        let project = self.folder.join("project");
        for number in 0..FILES {
            let file = project.join(format!("src/{}/{number}.txt", number % 40));
            fs::create_dir_all(file.parent().unwrap_or(&project))?;
            fs::write(
                file,
                (0..200).map(|line| format!("line {line} of file {number}\n")).collect::<String>(),
            )?;
        }
        let commit = "git init -q && git add . && git -c user.name=Bench -c user.email=bench@envc.example commit -qm files && git gc -q";
        succeed(Command::new("sh").args(["-ec", commit]).current_dir(&project))
    }
}
