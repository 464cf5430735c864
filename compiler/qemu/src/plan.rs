//! What the monitor and the agent are told, and the files that the agent starts from.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};
use envc_sandbox::{Mount, Mounted};
use envc_vm::shell_quoted;
use serde::{Deserialize, Serialize};

use crate::{Hardware, agent};

/// Among the mounts, the place of those that are the agent's and not the task's.
pub const OWN_FOLDER: &str = "/.envc";
/// Where the initramfs mounts them all.
pub(crate) const SHARE: &str = "/task";
pub(crate) const GUEST_FILE: &str = "/.envc/guest.json";
pub(crate) const KEPT_FOLDER: &str = "/.envc/kept";

/// The monitor's `config.json`.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    /// The folder of the `vm` artifact.
    pub vm: PathBuf,
    pub kernel: PathBuf,
    pub hardware: Hardware,
    /// The task's, which gets the scratch disk.
    pub folder: PathBuf,
    /// Gets the error, if the VM fails.
    pub report: PathBuf,
    pub boot_seconds: u64,
    /// Whether the guest's ids are real ones on the host.
    pub has_own_ids: bool,
    pub command: Vec<String>,
    pub has_terminal: bool,
    pub guest: Guest,
}

#[derive(Serialize, Deserialize)]
pub struct Guest {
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
    pub published: Vec<u16>,
    pub memory: Option<u64>,
    pub processes: Option<u32>,
    pub shared_memory: u64,
}

impl Plan {
    /// This program with the libraries that it has loaded, since the image's may not suit it.
    pub fn agent_mounts(&self) -> Result<Vec<Mount>> {
        let own = |name: &Path| Path::new(OWN_FOLDER).join(name.file_name().unwrap_or_default());
        let in_guest = |path: &Path| shell_quoted(&format!("{SHARE}{}", path.display()));
        let program = std::env::current_exe().could_not("find envc's own program")?;
        let (loader, libraries) = loaded(&program).could_not("find envc's own libraries")?;
        let mut words = Vec::new();
        if let Some(loader) = &loader {
            words = vec![
                in_guest(&own(loader)),
                "--library-path".into(),
                in_guest(OWN_FOLDER.as_ref()),
            ];
        }
        words.extend([in_guest(&own("envc".as_ref())), agent::NAME.into()]);
        // The loader looks for `libz.so.1`, and the file may be `libz.so.1.3`.
        let short = |path: &PathBuf| {
            let name = path.to_string_lossy();
            let (stem, version) = name.split_once(".so.")?;
            Some(own(format!("{stem}.so.{}", version.split('.').next()?).as_ref()))
        };
        let files = libraries.iter().map(|path| (short(path).unwrap_or(own(path)), path.clone()));
        let files = files.chain(loader.map(|path| (own(&path), path)));
        let files = files.chain([(own("envc".as_ref()), program)]);
        let read_only = |(at, what)| Mount { at, what, writable: false };
        let guest = serde_json::to_vec(&self.guest).could_not("describe the task")?;
        let texts = [
            ("/.envc/start", format!("exec {}\n", words.join(" ")).into_bytes()),
            (GUEST_FILE, guest),
        ];
        let kept = self.folder.join("upper");
        fs::create_dir_all(&kept).could_not(format_args!("make {}", kept.display()))?;
        let kept = Mount { at: KEPT_FOLDER.into(), what: Mounted::Given(kept), writable: true };
        let files = files.map(|(at, path)| (at, Mounted::Host(path)));
        let texts = texts.map(|(at, bytes)| (at.into(), Mounted::Bytes(bytes)));
        Ok(files.chain(texts).map(read_only).chain([kept]).collect())
    }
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
