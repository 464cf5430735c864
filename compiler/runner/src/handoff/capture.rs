//! From the guest's clone to checked objects in quarantine.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;

use envc_error::{Context, Error, Result};

use super::LEFTOVERS;
use super::guest_git::{detached_commits, is_id, refs, unfinished, worktrees};
use crate::disk;
use crate::git::{self, Git, PACK, items, joined};
use crate::workspace::{PrivateClone, as_path};

const LARGEST_WORK: u64 = 1 << 30;

/// The last commit, with what was uncommitted on top. `None` if nothing has changed.
pub(crate) fn capture(
    clone: &PrivateClone,
    left_behind: &mut Vec<String>,
) -> Result<Option<String>> {
    // Opening a FIFO would never return.
    let mut repositories = Vec::new();
    let tidy = |path: &Path, found: &fs::Metadata| {
        repositories.extend(path.parent().filter(|_| path.ends_with(".git")).map(Path::to_owned));
        let is_plain = found.is_dir() || found.is_file() || found.is_symlink();
        if is_plain { Ok(true) } else { fs::remove_file(path).map(|()| false) }
    };
    disk::walk(&clone.work, tidy).could_not("read the clone")?;
    let git = borrow_objects(clone).could_not("read the clone's objects")?;
    let refs = refs(&clone.work).could_not("read the clone's branches")?;
    let head = disk::text(&clone.work, ".git/HEAD").unwrap_or_default();
    let head = head
        .trim()
        .strip_prefix("ref: ")
        .map_or(Some(head.trim()), |name| refs.get(name).map(String::as_str));
    let head = head.filter(|id| is_id(id)).unwrap_or(&clone.start);
    let tip = commit_leftovers(clone, &git, head, left_behind)?;

    // Of a repository that was committed, the branch has only a commit's name.
    repositories.retain(|path| {
        *path != clone.work && clone.submodules.iter().all(|known| known.work != *path)
    });
    if !repositories.is_empty() {
        let tracked = git.feed(&["ls-files", "-z"], b"")?;
        let nested = items(&tracked)
            .map(as_path)
            .filter(|path| repositories.contains(&clone.work.join(path)));
        left_behind
            .extend(nested.map(|path| format!("`{}/` is a repository of its own", path.display())));
    }
    left_behind
        .extend(unfinished(&clone.work).map(|what| {
            format!("a {what} is unfinished, so the branch may hold conflict markers")
        }));
    left_behind.extend(
        worktrees(&clone.work)
            .iter()
            .map(|path| format!("the worktree `/{}` may hold work", path.display())),
    );
    let named = refs.iter().map(|(name, id)| (format!("`{name}`"), id.clone()));
    let detached = detached_commits(&clone.work)
        .into_iter()
        .map(|id| (format!("the detached {}", &id[..10]), id));
    let tips: BTreeSet<_> =
        named.chain(detached).filter(|(_, id)| id != head && *id != clone.start).collect();
    for (name, id) in &tips {
        if !git
            .line(&["rev-list", "-n1", id, &format!("^{tip}"), &format!("^{}", clone.start)])
            .is_ok_and(|new| new.is_empty())
        {
            left_behind.push(format!("{name} has commits that HEAD does not"));
        }
    }
    for submodule in &clone.submodules {
        let path = submodule.work.strip_prefix(&clone.work).unwrap_or(&submodule.work);
        if disk::unlinked(&clone.work, path).is_some_and(|(_, found)| found.is_dir())
            && capture(submodule, left_behind)?.is_some()
        {
            left_behind.push(format!("the submodule `{}` has changes", path.display()));
        }
    }
    if tip == clone.start {
        return Ok(None);
    }
    quarantine(clone, &git, &tip).map(|()| Some(tip))
}

/// A git that also sees the guest's object files: none of its links, alternates or caches.
fn borrow_objects(clone: &PrivateClone) -> io::Result<Git> {
    let (incoming, index) =
        (clone.directory.join("incoming"), clone.directory.join("incoming-index"));
    disk::remove(&incoming)?;
    fs::create_dir_all(incoming.join("info"))?;
    fs::write(incoming.join("info/alternates"), "../objects\n")?;
    if let Some((objects, _)) = disk::unlinked(&clone.work, ".git/objects") {
        disk::walk(&objects, |path, found| {
            let name = path.strip_prefix(&objects).unwrap_or(path);
            let text = name.to_string_lossy();
            let is_pack =
                text.starts_with("pack/") && (text.ends_with(".pack") || text.ends_with(".idx"));
            if found.is_dir() {
                return Ok((text.len() == 2 || text == "pack")
                    && fs::create_dir(incoming.join(name)).is_ok());
            }
            if found.is_file() && (is_pack || is_id(&text.replace('/', ""))) {
                // A sidecar has the two on different volumes.
                fs::hard_link(path, incoming.join(name))
                    .or_else(|_| fs::copy(path, incoming.join(name)).map(drop))?;
            }
            Ok(false)
        })?;
    }
    // git replaces an index and never writes into it, so the first one stays as it was.
    disk::remove(&index)?;
    disk::remove(&index.with_extension("lock"))?;
    fs::hard_link(clone.directory.join("index"), &index)?;
    Ok(clone.git().with("GIT_OBJECT_DIRECTORY", incoming).with("GIT_INDEX_FILE", index))
}

/// `git add` is not used: it would start git in nested repositories, with the guest's settings.
fn commit_leftovers(
    clone: &PrivateClone,
    git: &Git,
    head: &str,
    left_behind: &mut Vec<String>,
) -> Result<String> {
    if head != clone.start {
        git.line(&["read-tree", "--reset", head])?;
    }
    let Staged { added: staged, skipped } = follow_guest_index(clone, git, head)?;
    let tracked = git.feed(
        &["diff-files", "--name-status", "-z", "--no-renames", "--ignore-submodules=all"],
        b"",
    )?;
    let tracked: Vec<_> = items(&tracked).collect();
    let (mut removed, changed): (Vec<&[_; 2]>, Vec<_>) =
        tracked.as_chunks::<2>().0.iter().partition(|[status, _]| *status == b"D");
    removed.retain(|[_, path]| !skipped.contains(*path));
    let new = git.feed(&["ls-files", "-z", "--others", "--exclude-standard"], b"")?;
    let (nested, new): (Vec<_>, Vec<_>) = items(&new).partition(|path| path.ends_with(b"/"));
    left_behind.extend(
        nested
            .iter()
            .map(|path| format!("`{}` is a repository of its own", as_path(path).display())),
    );

    let added: Vec<_> = changed
        .iter()
        .map(|[_, path]| *path)
        .chain(new)
        .chain(staged.iter().flatten().map(Vec::as_slice))
        .collect();
    if added.is_empty() && removed.is_empty() && staged.is_none() {
        return Ok(head.into());
    }
    let sizes =
        added.iter().filter_map(|path| fs::symlink_metadata(clone.work.join(as_path(path))).ok());
    if sizes.fold(0, |sum: u64, found| sum.saturating_add(found.len())) > LARGEST_WORK {
        return Err(too_large());
    }
    git.feed(
        &["update-index", "--force-remove", "-z", "--stdin"],
        &joined(removed.iter().map(|[_, path]| *path)),
    )?;
    git.feed(&["update-index", "--add", "--remove", "--replace", "-z", "--stdin"], &joined(added))?;
    match git.line(&["write-tree"])? {
        tree if tree == git.line(&["rev-parse", &format!("{head}^{{tree}}")])? => Ok(head.into()),
        tree => git.line(&["commit-tree", "-p", head, "-m", LEFTOVERS, &tree]),
    }
}

#[derive(Default)]
struct Staged {
    /// Files that the guest has begun to track, ignored or not. `None` if it tracks the same.
    added: Option<Vec<Vec<u8>>>,
    /// Those that a sparse checkout leaves out.
    skipped: BTreeSet<Vec<u8>>,
}

/// Stops tracking what the guest has. Of its index, only the names are believed.
fn follow_guest_index(clone: &PrivateClone, git: &Git, head: &str) -> Result<Staged> {
    let index = disk::unlinked(&clone.work, ".git/index")
        .filter(|(_, found)| found.is_file() && found.len() < LARGEST_WORK);
    let Some((index, _)) = index else { return Ok(Staged::default()) };
    if head == clone.start && fs::read(&index).ok() == fs::read(clone.directory.join("index")).ok()
    {
        return Ok(Staged::default());
    }
    let Ok(theirs) = git.with("GIT_INDEX_FILE", index).feed(&["ls-files", "-z", "-t"], b"") else {
        return Ok(Staged::default());
    };
    let ours = git.feed(&["ls-files", "-z"], b"")?;
    let skipped =
        items(&theirs).filter_map(|line| Some(line.strip_prefix(b"S ")?.into())).collect();
    let theirs: BTreeSet<_> = items(&theirs).filter_map(|line| line.get(2..)).collect();
    let ours: BTreeSet<_> = items(&ours).collect();
    if ours == theirs {
        return Ok(Staged { added: None, skipped });
    }
    git.feed(
        &["update-index", "--force-remove", "-z", "--stdin"],
        &joined(ours.difference(&theirs).copied()),
    )?;
    let is_there = |path: &Path| {
        let folder = path.parent().and_then(|folder| disk::unlinked(&clone.work, folder));
        folder.is_some()
            && fs::symlink_metadata(clone.work.join(path)).is_ok_and(|found| !found.is_dir())
    };
    let added =
        theirs.difference(&ours).filter(|path| is_there(as_path(path))).map(|path| path.to_vec());
    Ok(Staged { added: Some(added.collect()), skipped })
}

fn quarantine(clone: &PrivateClone, untrusted: &Git, tip: &str) -> Result<()> {
    let mut command = untrusted.command(&PACK);
    let mut packer = command.stderr(std::process::Stdio::null()).spawn().could_not("run git")?;
    _ = packer.stdin.take().map(|mut input| write!(input, "{tip}\n^{}\n", clone.start));
    let admitted = packer.stdout.take().map_or(Ok(()), |pack| admit(clone, pack, tip));
    packer.wait().could_not("run git").and(admitted)
}

/// `index-pack` hashes each object again, so nothing that the guest said of one is believed.
pub(crate) fn admit(clone: &PrivateClone, pack: impl Read + Send, tip: &str) -> Result<()> {
    if !is_id(tip) {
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
        _ => clone
            .git()
            .line(&[
                "rev-list",
                "--quiet",
                "--objects",
                &format!("{tip}^{{commit}}"),
                &format!("^{}", clone.start),
            ])
            .map(drop),
    }
}

fn too_large() -> Error {
    Error::outside("the changes are larger than the limit of 1 GiB")
}
