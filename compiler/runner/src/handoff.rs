//! Takes the work back, once the guest is gone.
//!
//! The guest's git directory is only ever read as plain files. Its objects are packed up to a
//! size limit, checked by fsck in quarantine, and held commit by commit against the workspace's
//! rules. Only then does anything reach the user's repository: some objects and one ref.

mod capture;
mod guest_git;
mod replay;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};

use crate::disk;
use crate::git::{Git, PACK, items};
use crate::record::{Outcome, Plan, UNCOMMITTED};
use crate::workspace::{Matcher, PrivateClone, as_path};

pub(crate) use capture::{admit, capture};
pub(crate) use guest_git::worktrees;

const LEFTOVERS: &str = "Changes that the task left uncommitted";
const MOST_COMMITS: usize = 10_000;
const MOST_REFUSALS: usize = 10;
const LARGEST_COLLECTION: u64 = 1 << 30;

/// Fills in `outcome`. On entry, its branch is that of the run that was resumed, if any.
pub(crate) fn hand_off(clone: &PrivateClone, plan: &Plan, outcome: &mut Outcome) -> Result<()> {
    let tip = capture(clone, &mut outcome.left_behind)?;
    tip.map_or(Ok(()), |tip| accept(clone, tip, plan, outcome))
}

/// The rest of that, once `tip` is in quarantine.
pub(crate) fn accept(
    clone: &PrivateClone,
    tip: String,
    plan: &Plan,
    outcome: &mut Outcome,
) -> Result<()> {
    let (git, matcher) = (clone.git(), plan.rules.matcher());
    let commits =
        git.line(&["rev-list", "--reverse", "--topo-order", &tip, &format!("^{}", clone.start)])?;
    let commits: Vec<_> = commits.lines().collect();
    if commits.len() > MOST_COMMITS {
        outcome.refusals.push(format!("there are more than {MOST_COMMITS} commits"));
        return Ok(());
    }
    // The commit that envc made of the leftovers is not in the clone that the user will mend.
    let name = |commit: &str| match git.line(&["rev-list", "-n1", "--format=%s", commit]) {
        Ok(text) if text.lines().nth(1) == Some(LEFTOVERS) => UNCOMMITTED.into(),
        _ => format!("commit {commit}"),
    };
    outcome.refusals =
        objections(&git, &(commits.join("\n") + "\n"), (&clone.start, ""), &matcher, name)?;
    if !outcome.refusals.is_empty() {
        return Ok(());
    }
    let tip =
        if clone.start == clone.base { tip } else { replay::onto_base(clone, &commits, &tip)? };
    // Going back in history changes files with no new commit, and a new file can displace a hidden folder.
    outcome.refusals = objections(
        &git,
        &format!("{tip} {}\n", clone.base),
        (&clone.base, &clone.origin.prefix),
        &matcher,
        |_| "the work as a whole".into(),
    )?;
    if outcome.refusals.is_empty() {
        // An envc that was killed may have made the branch, and not recorded it.
        let made = outcome.exit.is_none().then(|| delivered(clone, &tip, &plan.branch));
        outcome.branch = match made.transpose()?.flatten() {
            None => Some((deliver(clone, &tip, &plan.branch, outcome.branch.as_ref())?, tip)),
            made => made,
        };
        outcome.commits = Some(commits.len());
    }
    Ok(())
}

/// `commits` has a line for each: alone for its own changes, or followed by what to compare it to.
/// Making a path what it is at `start` changes nothing, and an amended commit does just that.
fn objections(
    git: &Git,
    commits: &str,
    (start, prefix): (&str, &str),
    matcher: &Matcher,
    name: impl Fn(&str) -> String,
) -> Result<Vec<String>> {
    let ask = [
        "diff-tree",
        "--stdin",
        "-r",
        "-m",
        "--root",
        "--raw",
        "-z",
        "--no-renames",
        "--ignore-submodules=none",
    ];
    let output = git.feed(&ask, commits.as_bytes())?;
    let listing = git.feed(&["ls-tree", "-r", "-z", "--full-tree", start], b"")?;
    let original: HashMap<_, _> = items(&listing)
        .filter_map(|line| {
            let (entry, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
            Some((as_path(&path[1..]), (word(entry, 0), word(entry, 2))))
        })
        .collect();
    let (mut items, mut commit, mut found) = (items(&output), String::new(), Vec::new());
    while let Some(item) = items.next() {
        let Some(modes) = item.strip_prefix(b":") else {
            commit = String::from_utf8_lossy(&item[..item.len().min(10)]).into();
            continue;
        };
        let path = as_path(items.next().unwrap_or_default());
        let result = Some((word(modes, 1), word(modes, 3))).filter(|(mode, _)| *mode != b"000000");
        if result == original.get(path).copied() {
            continue;
        }
        let is_plain_file =
            modes.get(7..).is_some_and(|new| new.starts_with(b"100") || new.starts_with(b"000"));
        let objection =
            path.strip_prefix(prefix).map_or(Some("is outside the workspace"), |path| {
                matcher.objection(path, is_plain_file)
            });
        found.extend(objection.map(|why| (commit.clone(), path, why)));
    }
    let told = found.iter().take(MOST_REFUSALS).map(|(commit, path, why)| {
        format!("{} changes `{}`, which {why}", name(commit), path.display())
    });
    let rest = found.len().saturating_sub(MOST_REFUSALS);
    Ok(told.chain((rest > 0).then(|| format!("and {rest} more"))).collect())
}

fn word(line: &[u8], position: usize) -> &[u8] {
    line.split(|byte| *byte == b' ').nth(position).unwrap_or_default()
}

/// The name and the tip of a branch like `wanted` whose tip has the files, parents and subject of `tip`.
fn delivered(clone: &PrivateClone, tip: &str, wanted: &str) -> Result<Option<(String, String)>> {
    let content = clone.git().line(&["rev-list", "-n1", "--format=%T %P %s", tip])?;
    let branches = Git::user(&clone.origin.root).line(&[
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
fn deliver(
    clone: &PrivateClone,
    tip: &str,
    wanted: &str,
    earlier: Option<&(String, String)>,
) -> Result<String> {
    let (git, host) = (clone.git(), Git::user(&clone.origin.root));
    let pack = git.feed(&PACK, format!("{tip}\n^{}\n", clone.base).as_bytes())?;
    host.feed(&["index-pack", "--stdin"], &pack)?;
    let point = |name: &str, old: &str| {
        host.line(&[
            "update-ref",
            "--no-deref",
            "-m",
            "envc: hand-off",
            &format!("refs/heads/{name}"),
            tip,
            old,
        ])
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
    let mut names = [wanted.clone()]
        .into_iter()
        .chain((2..).map(|number| format!("{wanted}-{number}")))
        .filter(is_free);
    // Another task may take a name meanwhile.
    let mut attempt = || {
        names
            .next()
            .map(|name| point(&name, "").map(|_| name))
            .transpose()
            .map(Option::unwrap_or_default)
    };
    (0..20).find_map(|_| attempt().ok()).map_or_else(attempt, Ok)
}

/// Copies regular files only, and none as a program. Returns the copies of `paths` that exist.
pub(crate) fn collect(work: &Path, paths: &[String], to: &Path) -> Result<Vec<PathBuf>> {
    let (mut collected, mut room) = (Vec::new(), LARGEST_COLLECTION);
    let mut copy = |file: &Path, found: &fs::Metadata| {
        // With a `.git`, the copy would be a repository with the guest's settings.
        let is_git = file.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"));
        if found.is_file() && !is_git {
            room = room
                .checked_sub(found.len())
                .ok_or_else(|| std::io::Error::other("there is more than 1 GiB"))?;
            let copy = to.join(file.strip_prefix(work).unwrap_or(file));
            fs::create_dir_all(copy.parent().unwrap_or(to))?;
            std::io::copy(&mut fs::File::open(file)?, &mut fs::File::create(copy)?)?;
        }
        Ok(!is_git)
    };
    for name in paths {
        let Some((path, found)) = disk::unlinked(work, name) else { continue };
        copy(&path, &found)
            .and_then(|_| disk::walk(&path, &mut copy))
            .could_not(format_args!("collect {name}"))?;
        collected.push(to.join(name));
    }
    Ok(collected)
}

/// Someone will look into a clone that is kept, and git would run what its settings name.
pub(crate) fn disarm(clone: &PrivateClone) -> std::io::Result<()> {
    disk::walk(&clone.work, |path, found| {
        if !path.ends_with(".git") {
            return Ok(true);
        }
        if !found.is_dir() {
            return disk::remove(path).map(|()| false);
        }
        for name in ["config", "config.worktree", "commondir", "hooks", "modules"] {
            disk::remove(&path.join(name))?;
        }
        fs::write(path.join("config"), clone.origin.config()).map(|()| false)
    })
}
