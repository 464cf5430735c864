//! Lets the sandbox run programs that were built for another processor.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use envc_error::{Error, Result};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags};
use rustix::thread::UnshareFlags;

const HOST: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
/// The other processor, as QEMU calls it and as ELF numbers it.
const FOREIGN: (&str, u8) =
    if cfg!(target_arch = "aarch64") { ("x86_64", 0x3e) } else { ("aarch64", 0xb7) };

/// Call it in a worker. Nothing changes for the rest of the machine.
pub(crate) fn provide(architecture: &str) -> Result<()> {
    /// The handler lasts as long as this mount.
    static OWN_HANDLER: OnceLock<Option<OwnedFd>> = OnceLock::new();
    if architecture == HOST
        || is_registered_on_host()
        || OWN_HANDLER.get_or_init(|| register(&emulator()?).ok()).is_some()
    {
        return Ok(());
    }
    let message =
        format!("programs for linux/{architecture} cannot run on this linux/{HOST} machine");
    let help = format!(
        "it needs an emulator (install `qemu-user-static`) or a native builder\n\
         `--platform linux/{HOST}` leaves it out"
    );
    Err(Error::outside(message).help(help).about("image.platform"))
}

/// Only a handler with the flag `F` works below another root.
fn is_registered_on_host() -> bool {
    let entry = fs::read_to_string(format!("/proc/sys/fs/binfmt_misc/qemu-{}", FOREIGN.0));
    entry.is_ok_and(|text| {
        text.starts_with("enabled")
            && text.lines().any(|line| line.starts_with("flags:") && line.contains('F'))
    })
}

fn emulator() -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let names = ["-static", ""].map(|ending| format!("qemu-{}{ending}", FOREIGN.0));
    let places =
        names.iter().flat_map(|name| std::env::split_paths(&path).map(move |f| f.join(name)));
    places.into_iter().find(|place| place.is_absolute() && place.is_file())
}

/// From Linux 6.7, a user namespace can have handlers of its own.
fn register(emulator: &Path) -> io::Result<OwnedFd> {
    let magic = format!(r"\x7fELF\x02\x01\x01{}\x02\x00\x{:02x}\x00", r"\x00".repeat(9), FOREIGN.1);
    let mask = format!(r"{}\x00{}\xfe\xff\xff\xff", r"\xff".repeat(7), r"\xff".repeat(8));
    let rule = format!(":envc:M::{magic}:{mask}:{}:FP", emulator.display());
    let mount = move || {
        crate::unshare(UnshareFlags::NEWNS)?;
        let system = rustix::mount::fsopen("binfmt_misc", FsOpenFlags::FSOPEN_CLOEXEC)?;
        rustix::mount::fsconfig_create(&system)?;
        let mount =
            rustix::mount::fsmount(system, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
        let flags = OFlags::WRONLY | OFlags::CLOEXEC;
        let register = rustix::fs::openat(&mount, "register", flags, Mode::empty())?;
        File::from(register).write_all(rule.as_bytes()).map(|()| mount)
    };
    // On a thread of its own, which alone leaves the worker's mount namespace.
    std::thread::spawn(mount).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
