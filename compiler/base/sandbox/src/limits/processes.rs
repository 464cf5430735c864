//! A guest's processes, as the host sees them in `/proc`. Any of them may end while it is read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::field;

#[derive(Clone)]
pub enum Processes {
    /// A `/proc` that has only the guest and its runtime.
    ListedIn(PathBuf),
    /// The descendants of the container's init that has this as its last argument.
    Marked(String),
}

/// Files that have no name any more, by device and inode, with the bytes that they take.
#[derive(Default)]
pub(super) struct UnlinkedFiles {
    pub(super) in_memory: BTreeMap<(u64, u64), u64>,
    pub(super) on_disk: BTreeMap<(u64, u64), u64>,
    /// There may be others, which cannot be measured.
    pub(super) has_unseen: bool,
}

impl Processes {
    /// The folder of each.
    pub(super) fn list(&self) -> Vec<PathBuf> {
        self.folders().into_iter().map(living_thread).collect()
    }

    fn folders(&self) -> Vec<PathBuf> {
        match self {
            Self::ListedIn(folder) => numbered(folder),
            Self::Marked(mark) => below(mark),
        }
    }

    pub(super) fn threads(&self) -> u64 {
        let count = |folder: PathBuf| Some(fs::metadata(folder.join("task")).ok()?.nlink());
        // A folder has two links, and one more for each folder in it.
        self.folders().into_iter().filter_map(count).map(|n| n.saturating_sub(2).max(1)).sum()
    }
}

fn numbered(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let is_number = |it: &fs::DirEntry| it.file_name().as_encoded_bytes()[0].is_ascii_digit();
    entries.filter(is_number).map(|entry| entry.path()).collect()
}

/// A process can give itself a name that is not UTF-8.
pub(super) fn table(process: &Path, name: &str) -> io::Result<String> {
    fs::read(process.join(name)).map(|bytes| String::from_utf8_lossy(&bytes).into())
}

fn below(mark: &str) -> Vec<PathBuf> {
    let (mut children, mut pending) = (BTreeMap::<u64, Vec<u64>>::new(), Vec::new());
    for folder in numbered(Path::new("/proc")) {
        let Ok(status) = table(&folder, "status") else { continue };
        let (Some(pid), Some(parent)) = (field(&status, "Pid"), field(&status, "PPid")) else {
            continue;
        };
        children.entry(parent).or_default().push(pid);
        let is_first = status.lines().any(|it| it.starts_with("NSpid:") && it.ends_with("\t1"));
        if is_first
            && table(&folder, "cmdline").is_ok_and(|it| it.ends_with(&format!("\0{mark}\0")))
        {
            pending.push(pid);
        }
    }
    let mut found = Vec::new();
    while let Some(parent) = pending.pop() {
        let own = children.remove(&parent).unwrap_or_default();
        found.extend(own.iter().map(|pid| PathBuf::from(format!("/proc/{pid}"))));
        pending.extend(own);
    }
    found
}

/// A process whose first thread has ended shows no memory and no files, but its other threads do.
fn living_thread(process: PathBuf) -> PathBuf {
    let has_memory = |it: &PathBuf| !table(it, "statm").is_ok_and(|sizes| sizes.starts_with("0 "));
    if has_memory(&process) {
        return process;
    }
    numbered(&process.join("task")).into_iter().find(has_memory).unwrap_or(process)
}

/// The guest's `/dev/shm`, and its device. The runtime's processes have the host's.
pub(super) fn shared_memory(processes: &[PathBuf]) -> Option<(PathBuf, u64)> {
    let device = |path: &Path| fs::metadata(path).ok().map(|found| found.dev());
    let hosts = device(Path::new("/dev/shm"));
    let paths = processes.iter().map(|process| process.join("root/dev/shm"));
    paths.filter_map(|path| device(&path).map(|on| (path, on))).find(|it| Some(it.1) != hosts)
}

/// The device of all that `memfd_create`, `shmget` and shared mappings make.
static MEMORY_DEVICE: LazyLock<Option<u64>> = LazyLock::new(|| {
    let file = rustix::fs::memfd_create("probe", rustix::fs::MemfdFlags::CLOEXEC).ok()?;
    Some(fs::File::from(file).metadata().ok()?.dev())
});

impl UnlinkedFiles {
    pub(super) fn of(processes: &[PathBuf]) -> Self {
        let mut all = Self { has_unseen: processes.is_empty(), ..Self::default() };
        let (shared, mut open) = (shared_memory(processes).map(|it| it.1), BTreeSet::new());
        for process in processes {
            let descriptors = all.unless_hidden(process, fs::read_dir(process.join("fd")));
            for descriptor in descriptors.into_iter().flatten().flatten() {
                let Some(found) = all.unless_hidden(process, fs::metadata(descriptor.path()))
                else {
                    continue;
                };
                if found.mode() & libc::S_IFMT == libc::S_IFSOCK {
                    // A file that was sent and not yet received is in no process.
                    let facts =
                        table(&process.join("fdinfo"), &descriptor.file_name().to_string_lossy());
                    all.has_unseen |= facts.is_ok_and(|it| field(&it, "scm_fds") > Some(0));
                } else if Some(found.dev()) != shared && all.add(&found) {
                    open.insert(found.ino());
                }
            }
        }
        for process in processes {
            let maps = all.unless_hidden(process, table(process, "maps")).unwrap_or_default();
            for line in maps.lines().filter(|line| line.ends_with(" (deleted)")) {
                let Some((range, device, inode)) = mapping(line) else { continue };
                if [shared, *MEMORY_DEVICE].contains(&Some(device)) || !open.insert(inode) {
                    continue;
                }
                match fs::metadata(process.join("map_files").join(range)) {
                    Ok(found) => _ = all.add(&found),
                    Err(_) => all.has_unseen = true,
                }
            }
        }
        all
    }

    fn add(&mut self, found: &Metadata) -> bool {
        let is_in_memory = Some(found.dev()) == *MEMORY_DEVICE;
        let files = if is_in_memory { &mut self.in_memory } else { &mut self.on_disk };
        let is_nameless = found.is_file() && found.nlink() == 0;
        files.extend(is_nameless.then(|| ((found.dev(), found.ino()), found.blocks() * 512)));
        is_nameless
    }

    /// A process that has ended refuses too, but holds nothing.
    fn unless_hidden<T>(&mut self, process: &Path, outcome: io::Result<T>) -> Option<T> {
        self.has_unseen |= outcome.as_ref().is_err_and(|cause| {
            cause.kind() == io::ErrorKind::PermissionDenied
                && table(process, "statm").is_ok_and(|sizes| !sizes.starts_with("0 "))
        });
        outcome.ok()
    }
}

/// The addresses, device and inode in a line of `maps`.
fn mapping(line: &str) -> Option<(&str, u64, u64)> {
    let [range, _, _, device, inode, ..] = Vec::from_iter(line.split(' '))[..] else { return None };
    let (major, minor) = device.split_once(':')?;
    let [major, minor] = [major, minor].map(|number| u32::from_str_radix(number, 16).ok());
    Some((range, rustix::fs::makedev(major?, minor?), inode.parse().ok()?))
}
