//! The objects and tags that a guest gets: all that its first commit needs, and no others.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io;

use envc_error::Result;
use envc_store::Digest;
use serde::{Deserialize, Serialize};

use super::{PrivateClone, objects};
use crate::disk;
use crate::git::Git;

/// In envc's git directory: the tags that the guest was given, as in `packed-refs`.
const TAGS: &str = "tags";
const MOST_LAYERS: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct History {
    /// Each adds to the one before it.
    layers: Vec<Layer>,
    /// Of all the user's tags, when `refs` were chosen from them.
    all_tags: Option<Digest>,
    refs: String,
    annotated: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct Layer {
    commit: String,
    /// The tag objects in this layer and those below.
    annotated: BTreeSet<String>,
    packs: Vec<String>,
}

impl History {
    /// Gives up each layer that has anything which the clone must not, and packs what is missing.
    pub(super) fn advance(&mut self, clone: &PrivateClone) -> Result<()> {
        let (git, start) = (clone.git(), &clone.start);
        if clone.has_history() {
            self.choose_tags(clone)?;
        }
        let fits = |Layer { commit, annotated, .. }: &Layer| {
            annotated.is_subset(&self.annotated)
                && (commit == start
                    || git.line(&["merge-base", "--is-ancestor", commit, start]).is_ok())
        };
        let fitting = self.layers.iter().rposition(fits).map_or(0, |at| at + 1);
        self.layers.truncate(fitting);
        if self
            .layers
            .last()
            .is_some_and(|it| it.commit == *start && it.annotated == self.annotated)
        {
            return Ok(());
        }
        if self.layers.len() >= MOST_LAYERS {
            self.layers.truncate(1);
        }
        let known = self.layers.last().into_iter();
        let known = known.flat_map(|layer| layer.annotated.iter().chain([&layer.commit]));
        let wanted = self.annotated.iter().chain([start]).map(|id| format!("{id}\n"));
        let input = String::from_iter(wanted.chain(known.map(|id| format!("^{id}\n"))));
        let name = clone.packed_in().join("pack/pack").display().to_string();
        let pack = ["pack-objects", "--quiet", "--revs", "--non-empty", "--window=0"];
        let packs =
            git.line_from(&[&pack[..], &["--compression=1", &name]].concat(), input.as_bytes())?;
        self.layers.push(Layer {
            commit: start.clone(),
            annotated: self.annotated.clone(),
            packs: packs.lines().map(Into::into).collect(),
        });
        Ok(())
    }

    /// Finding those that point into the history walks it, so the last answer is used if it can be.
    fn choose_tags(&mut self, clone: &PrivateClone) -> Result<()> {
        // A graft would join another branch to the history.
        let git = Git::user(&clone.origin.root).with("GIT_GRAFT_FILE", "/dev/null");
        let all = git.line(&["for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"])?;
        let is_moved = self.layers.last().is_none_or(|layer| layer.commit != clone.start);
        let digest = Some(Digest::of(&all));
        if self.all_tags == digest && (all.is_empty() || !is_moved) {
            return Ok(());
        }
        let format = "--format=%(objecttype) %(objectname) %(refname)";
        let merged = format!("--merged={}", clone.start);
        let chosen = git.line(&["for-each-ref", format, &merged, "refs/tags"])?;
        (self.all_tags, self.refs, self.annotated) = (digest, String::new(), BTreeSet::new());
        for (kind, line) in chosen.lines().filter_map(|line| line.split_once(' ')) {
            self.refs += &format!("{line}\n");
            self.annotated.extend(line.split(' ').next().filter(|_| kind == "tag").map(Into::into));
        }
        Ok(())
    }

    /// Leaves exactly the layers' packs with envc, and copies of them with the guest.
    pub(super) fn place(&self, clone: &PrivateClone) -> io::Result<()> {
        let guest = clone.work.join(".git");
        let [own, copies] = [clone.packed_in().join("pack"), guest.join("objects/pack")];
        let packs = self.layers.iter().flat_map(|layer| &layer.packs);
        let wanted: BTreeSet<OsString> = packs
            .flat_map(|pack| ["pack", "idx"].map(|kind| format!("pack-{pack}.{kind}").into()))
            .collect();
        for folder in [&own, &copies] {
            for name in disk::names(folder)?.iter().filter(|name| !wanted.contains(*name)) {
                disk::remove(&folder.join(name))?;
            }
        }
        for name in &wanted {
            if !copies.join(name).try_exists()? {
                // A link would let the guest change it.
                objects::copy(&own.join(name), &copies.join(name))?;
            }
        }
        if !self.refs.is_empty() {
            fs::write(guest.join("packed-refs"), &self.refs)?;
            fs::write(clone.directory.join(TAGS), &self.refs)?;
        }
        Ok(())
    }
}

/// What the tags that came with `clone` point to.
pub(crate) fn given_tags(clone: &PrivateClone) -> io::Result<BTreeSet<String>> {
    let refs = disk::text(&clone.directory, TAGS)?;
    Ok(refs.lines().filter_map(|line| Some(line.split_once(' ')?.0.into())).collect())
}
