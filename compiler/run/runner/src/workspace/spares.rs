//! A clone whose work is all on a branch is scrubbed and kept as a spare, so that the next task
//! writes only the files that differ.
//!
//! A spare is a folder `BOOT.KEY.TIME`. It comes and goes by one rename, so no task shares it or
//! sees a part of it. Its files are never synced, so one from before a reboot is not used.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};
use envc_sandbox::limits::FreeSpace;
use envc_store::Digest;
use jiff::Timestamp;

use super::checkout::{Contents, Recipe};
use super::manifest::{self, Changes, Manifest};
use super::{PrivateClone, Rules, scrub};
use crate::disk;

/// Changes with what a spare holds, or how.
const FORMAT: u32 = 1;
const MOST: usize = 8;
const MOST_OF_A_KIND: usize = 4;
const LONGEST_IDLE_SECONDS: i64 = 7 * 24 * 60 * 60;
/// On a fuller disk, room matters more than a quick start.
const LEAST_FREE: u64 = 1 << 30;

/// In a task's folder: a spare that is being taken apart or put together.
pub(crate) const IN_TRANSIT: &str = "spare";
const DESCRIPTION: &str = "spare.json";
const MANIFEST: &str = "manifest";
const DISCARDED: &str = "discarded.";

/// What the process that made a clone knows of it. None of it is stored with the task, so the clone
/// of a killed envc is searched whole, and never becomes a spare.
pub(crate) struct Checkout {
    /// What the clone takes of the disk, if that is known.
    pub size: Option<u64>,
    contents: Contents,
    /// `None` where changes cannot be told from ctimes.
    manifest: Option<Manifest>,
    owner: Option<(u32, u32)>,
    spares: PathBuf,
    /// How the name of a spare for such a task starts.
    kind: String,
}

/// What a clone's folders start with.
#[derive(Default)]
struct Spare {
    contents: Contents,
    manifest: Manifest,
    /// The paths that are not as `manifest` has them.
    touched: BTreeSet<PathBuf>,
}

impl Checkout {
    /// Makes the clone that is `planned`, from one of the `spares` if it can.
    pub(crate) fn make(
        planned: PrivateClone,
        recipe: &Recipe,
        rules: &Rules,
        spares: &Path,
    ) -> Result<(PrivateClone, Self)> {
        let kind = kind(&planned, recipe, rules).could_not("read the repository")?;
        let from = |spare: Spare| Self::from_spare(planned.clone(), recipe, spare, spares, &kind);
        let claimed = claim(spares, &kind, &planned).could_not("take a spare clone");
        match claimed.and_then(|spare| spare.map(from).transpose()) {
            Ok(Some(made)) => return Ok(made),
            Ok(None) => {}
            Err(error) => {
                tracing::info!("not using a spare clone: {}", error.message);
                let all = [planned.work.clone(), planned.directory.clone(), in_transit(&planned)];
                all.iter().try_for_each(|it| disk::remove(it)).could_not("remove a spare clone")?;
            }
        }
        from(Spare::default())
    }

    fn from_spare(
        mut clone: PrivateClone,
        recipe: &Recipe,
        Spare { mut contents, mut manifest, touched }: Spare,
        spares: &Path,
        kind: &str,
    ) -> Result<(PrivateClone, Self)> {
        let changed = clone.check_out(recipe, Path::new(""), &mut contents, &touched)?;
        let stale = changed.iter().chain(&touched).flat_map(|path| path.ancestors());
        let stale = BTreeSet::from_iter(stale.map(Path::to_owned));
        let owner = recipe.guest.and_then(|guest| guest.owner);
        let mut record = || {
            if !manifest::can_watch(&clone.work) {
                let given = owner.map_or(Ok(()), |owner| envc_sandbox::give(&clone.work, owner));
                return given.map(|()| false);
            }
            let newest = manifest.renew(&clone.work, &stale, owner)?;
            manifest::clock_has_passed(newest, &clone.directory.join("clock"))
        };
        let manifest = record().could_not("make the clone")?.then_some(manifest);
        let size = manifest.as_ref().map(Manifest::size);
        let (spares, kind) = (spares.into(), kind.into());
        Ok((clone, Self { size, contents, manifest, owner, spares, kind }))
    }

    /// The Git LFS files that have no content.
    pub(crate) fn pointers(&self) -> Vec<PathBuf> {
        self.contents.pointers()
    }

    /// What the guest did. `None` if only a search of the whole clone can tell.
    pub(crate) fn changes(&self, work: &Path) -> Option<Changes> {
        let changes = self.manifest.as_ref()?.changes(work);
        changes.inspect_err(|cause| tracing::info!("searching the whole clone: {cause}")).ok()
    }

    /// Makes a spare of a clone that holds no work. On an error, the task removes what is left.
    pub(crate) fn retire(self, clone: &PrivateClone, changes: Changes) -> io::Result<()> {
        let Some(manifest) = self.manifest else { return Ok(()) };
        if FreeSpace::of(&clone.directory)?.bytes < LEAST_FREE {
            return Err(io::Error::other("the disk is nearly full"));
        }
        scrub::scrub(clone, &changes, self.owner)?;
        let touched = BTreeSet::from_iter(changes.folders.into_keys().chain(changes.lost));
        let spare = in_transit(clone);
        fs::create_dir(&spare)?;
        fs::write(spare.join(DESCRIPTION), serde_json::to_vec(&(self.contents, touched))?)?;
        manifest.write(&spare.join(MANIFEST))?;
        fs::rename(&clone.work, spare.join("work"))?;
        fs::rename(&clone.directory, spare.join("git"))?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.spares)?;
        let name = format!("{}{}", self.kind, Timestamp::now().as_nanosecond());
        fs::rename(spare, self.spares.join(name))?;
        trim(&self.spares)
    }
}

fn in_transit(clone: &PrivateClone) -> PathBuf {
    clone.work.with_file_name(IN_TRANSIT)
}

fn boot() -> io::Result<String> {
    Ok(envc_store::boot_id()? + ".")
}

fn kind(clone: &PrivateClone, recipe: &Recipe, rules: &Rules) -> io::Result<String> {
    let (origin, shown) = (&clone.origin, (&rules.only, &rules.hide, recipe.with_submodules));
    let repository = (origin.common.to_string_lossy(), origin.common_id, origin.shape()?);
    let key = (FORMAT, repository, &origin.prefix, &origin.identity, shown, recipe.guest);
    Ok(format!("{}{}.", boot()?, &Digest::of(serde_json::to_vec(&key)?).hex()[..32]))
}

/// The names in `spares`, the newest first, and whether each is recent enough to use.
fn listed(spares: &Path) -> io::Result<Vec<(String, bool)>> {
    let oldest = i128::from(Timestamp::now().as_second() - LONGEST_IDLE_SECONDS) * 1_000_000_000;
    let time = |name: &str| name.rsplit('.').next().and_then(|it| it.parse::<i128>().ok());
    let names = disk::names(spares)?.into_iter().filter_map(|name| name.into_string().ok());
    let mut all = Vec::from_iter(names.map(|name| (time(&name), name)));
    all.sort();
    Ok(all.into_iter().rev().map(|(time, name)| (name, time > Some(oldest))).collect())
}

/// Moves the newest spare of this kind to where the clone will be.
fn claim(spares: &Path, kind: &str, clone: &PrivateClone) -> io::Result<Option<Spare>> {
    let (place, mut all) = (in_transit(clone), listed(spares)?);
    all.retain(|(name, is_recent)| *is_recent && name.starts_with(kind));
    // Another task may be quicker.
    if !all.iter().any(|(name, _)| fs::rename(spares.join(name), &place).is_ok()) {
        return Ok(None);
    }
    let (contents, touched) = serde_json::from_slice(&fs::read(place.join(DESCRIPTION))?)?;
    let manifest = Manifest::parse(&fs::read(place.join(MANIFEST))?);
    let manifest = manifest.ok_or_else(|| io::Error::other("its manifest is damaged"))?;
    fs::rename(place.join("work"), &clone.work)?;
    fs::rename(place.join("git"), &clone.directory)?;
    disk::remove(&place)?;
    Ok(Some(Spare { contents, manifest, touched }))
}

fn trim(spares: &Path) -> io::Result<()> {
    let (boot, mut kept) = (boot()?, Vec::new());
    for (name, is_recent) in listed(spares)? {
        let kind = name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
        let has_room =
            kept.len() < MOST && kept.iter().filter(|it| **it == kind).count() < MOST_OF_A_KIND;
        if is_recent && name.starts_with(&boot) && has_room {
            kept.push(kind);
        } else {
            discard(spares, &name)?;
        }
    }
    Ok(())
}

/// Under a name that no task claims, since removing takes time and may be interrupted.
fn discard(spares: &Path, name: &str) -> io::Result<()> {
    let doomed = spares.join(format!("{DISCARDED}{}", name.trim_start_matches(DISCARDED)));
    disk::present(fs::rename(spares.join(name), &doomed))?;
    disk::present(disk::remove(&doomed)).map(drop)
}

/// Removes all spares, unless `dry_run`. Returns how many there were.
pub(crate) fn free(spares: &Path, dry_run: bool) -> io::Result<usize> {
    let all = listed(spares)?;
    if !dry_run {
        all.iter().try_for_each(|(name, _)| discard(spares, name))?;
    }
    Ok(all.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spares_are_bounded_in_number_and_age_and_do_not_outlast_a_boot() {
        let (spares, boot) = (tempfile::tempdir().unwrap(), boot().unwrap());
        let now = Timestamp::now().as_nanosecond();
        let name = |key: &str, age: i128| format!("{boot}{key}.{}", now - age);
        let mut names = Vec::from_iter((10..16).map(|age| name("a", age)));
        names.extend([name("old", 8 * 86_400_000_000_000), format!("other-boot.a.{now}")]);
        names.push(format!("{DISCARDED}{}", name("b", 0)));
        let trimmed = |names: &[String]| {
            names.iter().for_each(|it| fs::create_dir_all(spares.path().join(it)).unwrap());
            trim(spares.path()).unwrap();
            Vec::from_iter(listed(spares.path()).unwrap().into_iter().map(|(name, _)| name))
        };
        assert_eq!(trimmed(&names), names[..MOST_OF_A_KIND]);
        let newer = Vec::from_iter((0..8).map(|age| name(&format!("k{age}"), age)));
        assert_eq!(trimmed(&newer), newer);
        assert_eq!([true, false, false].map(|dry| free(spares.path(), dry).unwrap()), [8, 8, 0]);
    }
}
