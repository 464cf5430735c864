//! After the guest has ended, whether or not envc lived to see it.

use std::sync::Arc;

use envc_error::{Context, Result};

use crate::handoff::{Fingerprints, disarm, ignored, interrupted};
use crate::log::{Entry, Kind, Log};
use crate::record::{Record, State};
use crate::{FAILED, KILLED, TIMED_OUT, Task, disk, handoff, is_real_root, limits};

/// Hands the work back and clears up. `exit` is `None` for a task whose envc was killed. A guest
/// that never started has added nothing, and its hand-off is not logged again.
pub(crate) fn finish(
    task: &mut Task,
    log: Option<Arc<Log>>,
    exit: Option<i32>,
    has_started: bool,
) -> Result<()> {
    crate::logins::update_secrets(task)?;
    let put_away = crate::logins::put_away(task);
    let saved_files = task.ignored_files();
    // After one of these ends, envc may not have seen the guest's last process go.
    let is_orderly = exit.is_some_and(|code| ![FAILED, KILLED, TIMED_OUT].contains(&code));
    let checkout = task.checkout.take().filter(|_| is_orderly);
    let changes = checkout.as_ref().and_then(|checkout| checkout.changes(&task.work()));
    let Record { name, plan, outcome, .. } = &mut task.record;
    limits::release(&mut plan.cgroups);
    let worktrees = plan.clone.iter().flat_map(|clone| handoff::worktrees(&clone.work));
    let lasting: Vec<_> = plan.keep.iter().cloned().chain(worktrees).collect();
    // First, so that a full disk has room for the rest.
    let cleared = ["run", "overlay", crate::instructions::FOLDER]
        .into_iter()
        .try_for_each(|name| disk::remove(&task.folder.join(name)));
    let cleared = cleared.and_then(|()| disk::prune(&task.folder.join("upper"), &lasting));
    let cleared = cleared.and(put_away);

    // The doubt lasts until another guest starts.
    plan.boot_id.take_if(|id| envc_store::boot_id().is_ok_and(|now| now == *id));
    plan.takes_only_commits = plan.boot_id.is_some();
    if let Some(clone) = plan.clone.as_ref().filter(|_| plan.takes_only_commits) {
        outcome.left_behind.extend(interrupted::doubts(name, &clone.work));
    }

    outcome.exit = exit;
    let mut entries = Vec::new();
    if let Some(clone) = &plan.clone {
        let restored = outcome.ignored.clone();
        let rearmed = disarm::rearm(clone).could_not("give the clone its git settings back");
        let hand_off = |()| handoff::hand_off_changes(clone, changes.as_ref(), plan, outcome);
        if let Err(error) = rearmed.and_then(hand_off) {
            outcome.refuse(error);
        }
        let collected = task.folder.join("collected");
        match handoff::collect(&clone.work, &plan.collect, &collected) {
            Ok(collected) => outcome.collected = collected,
            Err(error) => outcome.left_behind.push(error.message),
        }
        if outcome.is_whole()
            && let Err(cause) = ignored::drop_restored(&restored, &saved_files)
                .and_then(|()| ignored::save(&mut outcome.ignored, &clone.work, &saved_files))
        {
            outcome.left_behind.push(format!("could not save the ignored files: {cause}"));
        }
        // These are copies, and their originals go with the clone.
        if let Err(cause) = disk::sync(&saved_files).and_then(|()| disk::sync(&collected)) {
            outcome.left_behind.push(format!("could not write the saved files: {cause}"));
        }
        outcome.mask(&plan.secrets);
        let branch = outcome.branch.as_ref().map_or(&plan.branch, |(name, _)| name);
        let mut entry = Entry::new(Kind::Handoff, branch.clone(), outcome.refusals.is_empty());
        entry.detail = outcome.in_brief();
        if let Some(reason) = outcome.left_behind.first() {
            entry.detail += &format!("; the clone is kept, since {reason}");
        }
        entries.extend(has_started.then_some(entry));
    }
    let is_kept = !outcome.is_whole();
    let (kept, spent) = if is_kept { (plan.clone.take(), None) } else { (None, plan.clone.take()) };
    let disarmed = kept.as_ref().map_or(Ok(()), |clone| {
        // Root has given it to an engine's guest, and git distrusts another's repository.
        let reclaim = || envc_sandbox::give(&clone.work, (0, 0));
        disarm::disarm(clone)?;
        if is_real_root() { reclaim() } else { Ok(()) }
    });
    let lasts = kept.is_some() || !plan.keep.is_empty();
    let synced = if lasts { disk::sync_file_system(&task.folder) } else { Ok(()) };
    plan.clone = kept;
    // Files that outlast the clone can bring a secret to a later run.
    if !is_kept && plan.keep.is_empty() && !saved_files.exists() {
        plan.secrets = Fingerprints::default();
    }

    if let Some(log) = log.or_else(|| Log::open(&task.log_path()).ok().map(Arc::new)) {
        // A log that cannot be written has stopped the task already. The work still matters more.
        entries.into_iter().for_each(|entry| _ = log.record(entry));
        task.record.log_end = Some(log.end());
    }
    (task.record.state, task.record.running) =
        (if is_kept { State::Kept } else { State::Finished }, None);
    task.save()?;
    if let (Some(checkout), Some(clone), Some(changes)) = (checkout, spent, changes)
        && let Err(cause) = checkout.retire(&clone, changes)
    {
        tracing::info!("not keeping the clone as a spare: {cause}");
    }
    let removed = task.clear_up();
    cleared
        .and(disarmed)
        .and(synced)
        .and(removed)
        .could_not(format_args!("clear up {}", task.folder.display()))
}
