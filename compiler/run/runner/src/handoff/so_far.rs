//! Shows or hands off the work in a clone, and leaves the clone as it is. The caller holds the task.

use std::io::Read;

use envc_error::{Context, Error, Result};

use super::large_files::Content;
use super::lineage::Lineage;
use super::setup::SetupProducts;
use super::snapshot::Snapshot;
use super::{capture, replay, successive};
use crate::git::{self, Git};
use crate::record::{Outcome, Plan};
use crate::workspace::PrivateClone;

const LARGEST_PATCH: u64 = 64 << 20;

/// As at the task's end. With `has_setup`, it fails until that has ended.
pub(crate) fn hand_off(
    clone: &PrivateClone,
    plan: &Plan,
    has_setup: bool,
    outcome: &mut Outcome,
) -> Result<()> {
    let snapshot = take(clone)?;
    let setup = SetupProducts::read(&snapshot.clone).could_not("read what `setup` made")?;
    if has_setup && !setup.has_run() {
        return Err(Error::outside(
            "envc cannot yet tell the agent's work from what `setup` makes",
        )
        .help("wait for `setup` to end; the image also needs `find` and `stat`"));
    }
    successive::begin(clone)?;
    super::hand_off(&snapshot.clone, plan, outcome)
}

/// All that a hand-off would take now, whether or not it would be refused.
pub(crate) fn patch(
    clone: &PrivateClone,
    plan: &Plan,
    outcome: &Outcome,
    stat: bool,
) -> Result<Vec<u8>> {
    let snapshot = take(clone)?;
    let clone = &snapshot.clone;
    let tip = capture::capture(clone, plan, &mut Outcome::default())?;
    let tip = tip.unwrap_or_else(|| clone.start.clone());
    let lineage = Lineage::of(clone, &tip)?;
    let to = match clone.has_history() {
        true => tip,
        false => {
            // Only the files matter, so one commit stands for all.
            let (git, parent) = (clone.git_without_files(), &lineage.newest().shown);
            let all = git.commit(&format!("{tip}^{{tree}}"), &[parent], "The work so far")?;
            replay::onto_base(clone, &lineage.given, &[&all], &all, &Content::default())?
        }
    };
    let from = super::beginning(clone, lineage.baseline(clone)?, outcome);
    between(&clone.git_without_files(), (&from, &to), stat).map(|it| plan.secrets.mask_bytes(&it))
}

fn take(clone: &PrivateClone) -> Result<Snapshot> {
    let repository = clone.origin.locate(|git| clone.shares_history_with(git));
    clone.borrow_from(repository.as_deref()).could_not("read the clone's objects")?;
    Snapshot::take(clone)
}

/// A binary file is only named, since no secret could be masked in its encoding.
pub(crate) fn between(git: &Git, (from, to): (&str, &str), stat: bool) -> Result<Vec<u8>> {
    let form = if stat { "--stat=100" } else { "--patch" };
    let ask = ["diff-tree", "-r", "-M", "--no-ext-diff", "--no-textconv", "--no-color", form];
    let run = || {
        let mut child =
            git.command(&[&ask[..], &["--ignore-submodules=none", from, to]].concat()).spawn()?;
        let mut patch = Vec::new();
        if let Some(output) = child.stdout.take() {
            output.take(LARGEST_PATCH + 1).read_to_end(&mut patch)?;
        }
        child.wait_with_output().map(|ended| (patch, ended))
    };
    match run().could_not("run git")? {
        (patch, _) if patch.len() as u64 > LARGEST_PATCH => {
            Err(Error::outside("the patch is larger than 64 MiB").help("--stat lists its files"))
        }
        (patch, ended) if ended.status.success() => Ok(patch),
        (_, ended) => Err(git::failure("diff-tree", &ended.stderr)),
    }
}
