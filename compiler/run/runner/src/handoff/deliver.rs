//! The last step: some objects and one ref reach the user's repository.

use std::io::{self, Seek};
use std::path::Path;

use envc_error::{Context, Error, Result};

use super::sync;
use crate::git::{Git, PACK};
use crate::workspace::PrivateClone;

/// The name and the tip of `wanted` or `wanted-N`, if it has the files, parents and subject of `tip`.
pub(super) fn delivered(
    clone: &PrivateClone,
    host: &Git,
    tip: &str,
    wanted: &str,
) -> Result<Option<(String, String)>> {
    let content = clone.git().line(&["rev-list", "-n1", "--format=%T %P %s", tip])?;
    let branches = host.line(&[
        "for-each-ref",
        "--format=%(refname:strip=2) %(objectname) %(tree) %(parent) %(subject)",
        &format!("refs/heads/{wanted}"),
        &format!("refs/heads/{wanted}-[0-9]*"),
    ])?;
    Ok(branches.lines().find_map(|line| {
        let (name, rest) = line.split_once(' ')?;
        let (id, theirs) = rest.split_once(' ')?;
        (Some(theirs) == content.lines().nth(1)).then(|| (name.into(), id.into()))
    }))
}

/// Returns the branch's name. No branch is ever moved but the task's own, and that only forward.
pub(super) fn deliver(
    clone: &PrivateClone,
    host: &Git,
    tip: &str,
    wanted: &str,
    earlier: Option<&(String, String)>,
) -> Result<String> {
    send_objects(clone, host, tip)?;
    let point = |name: &str, old: &str| {
        let name = format!("refs/heads/{name}");
        host.line(&["update-ref", "--no-deref", "-m", "envc: hand-off", &name, tip, old])
    };

    if let Some((name, old)) = earlier {
        let worktrees = host.line(&["worktree", "list", "--porcelain"])?;
        let is_checked_out =
            worktrees.lines().any(|line| line == format!("branch refs/heads/{name}"));
        if !is_checked_out
            && host.line(&["merge-base", "--is-ancestor", old, tip]).is_ok()
            && point(name, old).is_ok()
        {
            return Ok(name.clone());
        }
    }
    let taken = host.line(&["for-each-ref", "--format=%(refname:strip=2)", "refs/heads"])?;
    // `agent/x` cannot be made beside a branch named `agent`.
    let is_blocked = taken.lines().any(|name| wanted.starts_with(&format!("{name}/")));
    let wanted = if is_blocked { wanted.replace('/', "-") } else { wanted.into() };
    let is_free = |name: &String| {
        !taken.lines().any(|other| other == name || other.starts_with(&format!("{name}/")))
    };
    let numbered = (2..).map(|number| format!("{wanted}-{number}"));
    let mut made = Err(Error::outside(format!("could not make the branch {wanted}")));
    // Another task may take a name meanwhile.
    for name in [wanted.clone()].into_iter().chain(numbered).filter(is_free).take(21) {
        made = point(&name, "").map(|_| name);
        if made.is_ok() {
            break;
        }
    }
    made
}

/// The user may have pruned the commit that the work is based on, or cloned the project anew.
pub(super) fn send_objects(clone: &PrivateClone, host: &Git, tip: &str) -> Result<()> {
    let is_whole =
        |id: &str| host.line(&["rev-list", "--quiet", "--objects", id, "--not", "--all"]);
    let has_base = is_whole(&clone.base).is_ok();
    let known = match has_base {
        true => {
            let synced = sync::given(clone)?.into_iter().skip(1).map(|it| it.real);
            let synced = synced.filter(|id| is_whole(id).is_ok());
            Vec::from_iter(synced.chain([clone.base.clone()])).join("\n")
        }
        false => host.line(&["rev-parse", "--branches", "--remotes"])?,
    };
    let known = String::from_iter(known.lines().map(|id| format!("^{id}\n")));
    let mut pack = tempfile::tempfile_in(&clone.directory).could_not("pack the work")?;
    let to = pack.try_clone().could_not("pack the work")?;
    clone.git().write(&PACK, &format!("{tip}\n{known}"), to)?;
    pack.rewind().could_not("pack the work")?;
    host.read(&["index-pack", "--stdin"], pack)?;
    if has_base { Ok(()) } else { is_whole(tip).map(drop) }
}

/// The clone is about to go, and may be on another disk. git syncs files, but not their folders.
pub(super) fn make_durable(repository: &Path, branch: &str) -> io::Result<()> {
    let name = Path::new("refs/heads").join(branch);
    let places = name.ancestors().take_while(|it| *it != Path::new("refs"));
    for place in places.chain(["objects/pack", "reftable"].map(Path::new)) {
        let place = repository.join(place);
        // Only one of the two ways to store refs is in use.
        if place.exists() {
            envc_store::sync(&place)?;
        }
    }
    Ok(())
}

/// With no repository to take it, the branch and all its history become one file.
pub(super) fn to_bundle(clone: &PrivateClone, tip: &str, branch: &str) -> Result<Error> {
    let (git, bundle) = (clone.git(), clone.directory.with_file_name("work.bundle"));
    let (name, path) = (format!("refs/heads/{branch}"), bundle.to_string_lossy());
    git.line(&["update-ref", "--", &name, tip])?;
    git.line(&["bundle", "create", "--quiet", &path, "HEAD", &name])?;
    let root: &Path = &clone.origin.root;
    Ok(Error::outside(format!("the repository is no longer at {}", root.display())).help(format!(
        "resume the task where it is now, or take the branch: `git fetch {} {branch}:{branch}`",
        envc_schema::shell_quoted(&path)
    )))
}
