//! From the guest's object files to checked objects in envc's own git directory.

use std::fs;
use std::io::{self, Read, Write};

use envc_error::{Context, Error, Result};
use envc_gateway::is_object_id;

use super::sync;
use crate::disk;
use crate::git::{self, Git, PACK};
use crate::workspace::ignore_rules::EXCLUDE;
use crate::workspace::{INDEX, PrivateClone, objects};

pub(super) const LARGEST_WORK: u64 = 1 << 30;
/// In envc's git directory: the index of [`untrusted_git`].
pub(super) const WORK_INDEX: &str = "incoming-index";

/// A git that also sees the guest's object files, and ignores what the guest's does.
pub(super) fn untrusted_git(clone: &PrivateClone) -> io::Result<Git> {
    let (incoming, index) = (clone.directory.join("incoming"), clone.directory.join(WORK_INDEX));
    disk::remove(&incoming)?;
    fs::create_dir_all(incoming.join("info"))?;
    fs::write(incoming.join("info/alternates"), "../objects\n")?;
    if let Some((objects, _)) = disk::unlinked(&clone.work, ".git/objects") {
        objects::transfer(&objects, &incoming, objects::link)?;
    }
    let rules = disk::read(&clone.work, EXCLUDE)?.unwrap_or_default();
    fs::write(clone.directory.join("info/exclude"), rules)?;
    // git replaces an index and never writes into it, so the first one stays as it was.
    disk::remove(&index)?;
    disk::remove(&index.with_extension("lock"))?;
    fs::hard_link(clone.directory.join(INDEX), &index)?;
    Ok(clone.git().with("GIT_OBJECT_DIRECTORY", incoming).with("GIT_INDEX_FILE", index))
}

pub(super) fn take(clone: &PrivateClone, untrusted: &Git, tip: &str) -> Result<()> {
    let known = sync::exclusions(clone)?.join("\n");
    let mut command = untrusted.command(&PACK);
    let mut packer = command.stderr(std::process::Stdio::null()).spawn().could_not("run git")?;
    _ = packer.stdin.take().map(|mut input| writeln!(input, "{tip}\n{known}"));
    let admitted = packer.stdout.take().map_or(Ok(()), |pack| admit(clone, pack, tip));
    packer.wait().could_not("run git").and(admitted)
}

/// `index-pack` hashes each object again, so no id or size that the guest wrote is trusted.
fn admit(clone: &PrivateClone, pack: impl Read + Send, tip: &str) -> Result<()> {
    if !is_object_id(tip) {
        return Err(Error::outside("the work names no commit"));
    }
    let pipe = || {
        let mut checker = clone.git().command(&["index-pack", "--stdin", "--strict"]).spawn()?;
        let to = checker.stdin.take();
        std::thread::scope(|scope| {
            let copying = scope.spawn(|| io::copy(&mut pack.take(LARGEST_WORK + 1), &mut to?).ok());
            let checked = checker.wait_with_output();
            io::Result::Ok((copying.join().ok().flatten(), checked?))
        })
    };
    match pipe().could_not("run git")? {
        (Some(size), _) if size > LARGEST_WORK => Err(too_large()),
        (_, checked) if !checked.status.success() => Err(Error {
            message: "git's fsck refuses the commits".into(),
            ..git::failure("index-pack", &checked.stderr)
        }),
        _ => {
            let range = format!("{tip}^{{commit}}\n{}\n", sync::exclusions(clone)?.join("\n"));
            let walk = ["rev-list", "--quiet", "--objects", "--stdin"];
            clone.git().feed(&walk, range.as_bytes()).map(drop)
        }
    }
}

pub(super) fn too_large() -> Error {
    Error::outside("the changes are larger than the limit of 1 GiB")
}
