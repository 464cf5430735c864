//! What the monitor and the guest init are told, and the files that the guest init starts from.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};
use envc_sandbox::{Mount, Mounted};
use envc_schema::shell_quoted;
use serde::{Deserialize, Serialize};

use crate::{Hardware, guest_init};

/// Among the mounts, the place of those that are the guest init's and not the task's.
pub const OWN_FOLDER: &str = "/.envc";
/// Where the initramfs mounts them all.
pub(crate) const SHARE: &str = "/task";
pub(crate) const GUEST_FILE: &str = "/.envc/guest.json";
pub(crate) const KEPT_FOLDER: &str = "/.envc/kept";

/// The monitor's `config.json`.
#[derive(Serialize, Deserialize)]
pub struct MonitorPlan {
    /// Absent for a container.
    pub vm: Option<VmPlan>,
    /// Gets the error, if the guest fails.
    pub report: PathBuf,
    pub boot_seconds: u64,
    pub command: Vec<String>,
    pub has_terminal: bool,
    pub guest: GuestPlan,
}

#[derive(Serialize, Deserialize)]
pub struct VmPlan {
    /// The folder of the `vm` artifact.
    pub artifact: PathBuf,
    pub kernel: PathBuf,
    pub hardware: Hardware,
    /// The task's, which gets the scratch disk.
    pub folder: PathBuf,
    /// Whether the guest's ids are real ones on the host.
    pub has_own_ids: bool,
}

#[derive(Serialize, Deserialize)]
pub struct GuestPlan {
    pub ids: (u32, u32),
    /// Otherwise the task owns the VM.
    pub is_confined: bool,
    /// As `NAME=value`.
    pub variables: Vec<String>,
    pub workspace: PathBuf,
    /// The mounts that are in no other.
    pub mounts: Vec<PathBuf>,
    /// Reads below these are reported.
    pub watched: Vec<PathBuf>,
    /// From the root.
    pub keep: Vec<PathBuf>,
    pub served: Vec<u16>,
    pub direct: envc_sandbox::network::DirectPorts,
    pub published: Vec<u16>,
    pub memory: Option<u64>,
    pub processes: Option<u32>,
    pub shared_memory: u64,
    /// Absent in a VM.
    pub container: Option<ContainerPlan>,
}

impl GuestPlan {
    pub(crate) fn is_remote(&self) -> bool {
        self.container.as_ref().is_some_and(|container| container.is_remote)
    }
}

/// What an engine was not told, and what it was told and may have ignored.
#[derive(Serialize, Deserialize)]
pub struct ContainerPlan {
    pub files: Vec<PlacedFile>,
    /// The user's ids in the image, which may not be those that it runs with.
    pub image_ids: (u32, u32),
    pub home: PathBuf,
    /// Each mount's place, in order, and whether it is writable.
    pub rights: Vec<(PathBuf, bool)>,
    pub cpus: Option<f64>,
    /// Whether it has copies in place of mounts, and a relay among its processes.
    pub is_remote: bool,
}

#[derive(Serialize, Deserialize)]
pub struct PlacedFile {
    pub at: PathBuf,
    pub content: Content,
}

#[derive(Serialize, Deserialize)]
pub enum Content {
    Public(Vec<u8>),
    /// Only the guest's user can read it.
    Secret(Vec<u8>),
    /// What the image has there follows.
    BeforeImages(Vec<u8>),
    /// A trust store with the certificates of this file, which has been placed already.
    JavaStoreOf(PathBuf),
}

/// This program with the libraries that it has loaded, since an image's may not suit it.
pub struct Program {
    /// Each name in [`OWN_FOLDER`], and the file.
    pub files: Vec<(PathBuf, PathBuf)>,
    loader: Option<PathBuf>,
}

impl Program {
    pub fn current() -> Result<Self> {
        let name = |path: &Path| PathBuf::from(path.file_name().unwrap_or_default());
        let program = std::env::current_exe().could_not("find envc's own program")?;
        let (loader, libraries) = loaded(&program).could_not("find envc's own libraries")?;
        // The loader looks for `libz.so.1`, and the file may be `libz.so.1.3`.
        let short = |path: &Path| {
            let (stem, version) = path.file_name()?.to_str()?.split_once(".so.")?;
            Some(format!("{stem}.so.{}", version.split('.').next()?).into())
        };
        let files = libraries.into_iter().map(|path| (short(&path).unwrap_or(name(&path)), path));
        let files = files.chain(loader.clone().map(|path| (name(&path), path)));
        let files = files.chain([("envc".into(), program)]).collect();
        Ok(Self { files, loader: loader.as_deref().map(name) })
    }

    pub(crate) fn mounts(self) -> Vec<Mount> {
        let own = |(name, path)| read_only(Path::new(OWN_FOLDER).join(name), Mounted::Host(path));
        self.files.into_iter().map(own).collect()
    }

    /// What starts it, where its files are in `folder`.
    pub fn command(&self, folder: &str) -> Vec<String> {
        let through = |name: &PathBuf| {
            [format!("{folder}/{}", name.display()), "--library-path".into(), folder.into()]
        };
        self.loader.iter().flat_map(through).chain([format!("{folder}/envc")]).collect()
    }
}

impl MonitorPlan {
    /// What the guest init needs, and the command that starts it. `folder` is the task's.
    pub fn guest_init(&self, folder: &Path) -> Result<(Vec<Mount>, Vec<String>)> {
        let (program, share) = (Program::current()?, if self.vm.is_some() { SHARE } else { "" });
        let mut command = program.command(&format!("{share}{OWN_FOLDER}"));
        command.push(guest_init::NAME.into());
        let mut mounts = program.mounts();
        if self.vm.is_some() {
            let words = Vec::from_iter(command.iter().map(|word| shell_quoted(word))).join(" ");
            let guest = serde_json::to_vec(&self.guest).could_not("describe the task")?;
            let texts = [("/.envc/start", format!("exec {words}\n").into()), (GUEST_FILE, guest)];
            mounts.extend(texts.map(|(at, bytes)| read_only(at.into(), Mounted::Secret(bytes))));
        }
        let kept = folder.join("upper");
        fs::create_dir_all(&kept).could_not(format_args!("make {}", kept.display()))?;
        mounts.push(Mount { at: KEPT_FOLDER.into(), what: Mounted::Given(kept), writable: true });
        Ok((mounts, command))
    }
}

fn read_only(at: PathBuf, what: Mounted) -> Mount {
    Mount { at, what, writable: false }
}

/// The loader and the other code that is mapped. A static program has neither.
fn loaded(program: &Path) -> std::io::Result<(Option<PathBuf>, BTreeSet<PathBuf>)> {
    let maps = fs::read_to_string("/proc/self/maps")?;
    let code = maps
        .lines()
        .filter(|line| line.split(' ').nth(1).is_some_and(|rights| rights.contains('x')));
    let mut libraries: BTreeSet<_> =
        code.filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..]))).collect();
    libraries.retain(|path| path != program && path.is_file());
    let is_loader = |path: &&PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"))
    };
    let loader = libraries.iter().find(is_loader).cloned();
    libraries.retain(|path| Some(path) != loader.as_ref());
    Ok((loader, libraries))
}
