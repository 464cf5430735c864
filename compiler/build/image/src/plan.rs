//! The system and the stages of one image, and how much of them the store has already.

use envc_error::{Error, Result};
use envc_fetch::Fetcher;
use envc_sandbox::{Ids, Owners};
use envc_store::{Blob, Digest, Store};

use crate::progress::{Progress, Unit};
use crate::{Blueprint, Rehearsal, Rootfs, Tree, base, system};

const RECORD_KIND: &str = "rootfs";
/// Docker's limit is 125, and a container adds two.
const MOST_LAYERS: usize = 123;

/// One thing that is added to the system.
pub trait Stage {
    /// Such as "conda". It appears in the image's history.
    fn title(&self) -> String;

    /// Its cache key: everything that determines its result, and no source address or secret.
    fn identity(&self) -> serde_json::Value;

    fn apply(&self, tree: &mut Tree) -> Result<()>;
}

/// What a build does with the trees of earlier builds.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Cache {
    Use,
    Replace,
    /// Neither uses nor replaces them.
    Leave,
}

pub struct Plan<'a> {
    blueprint: &'a Blueprint,
    stages: Vec<&'a dyn Stage>,
    /// The cache key of the system, and then of the tree after each stage.
    keys: Vec<Digest>,
}

impl<'a> Plan<'a> {
    pub fn new(blueprint: &'a Blueprint, stages: Vec<&'a dyn Stage>) -> Self {
        let mut keys = vec![blueprint.key()];
        for (below, stage) in stages.iter().enumerate() {
            let all = format!("{} {} {}", keys[below], stage.title(), stage.identity());
            keys.push(Digest::of(all));
        }
        Self { blueprint, stages, keys }
    }

    /// The hash of all that decides the tree.
    pub fn key(&self) -> Digest {
        self.keys[self.stages.len()]
    }

    /// The latest tree whose layers are all in the store, and how many stages it includes.
    pub fn cached(&self, store: &Store) -> Option<(usize, Rootfs)> {
        self.keys.iter().enumerate().rev().find_map(|(done, key)| {
            let rootfs: Rootfs = store.record(RECORD_KIND, *key)?;
            rootfs.layers.iter().all(|layer| store.has(layer.blob)).then_some((done, rootfs))
        })
    }

    /// Runs in a worker.
    pub fn build(&self, fetcher: &Fetcher, ids: Ids, cache: Cache) -> Result<Rootfs> {
        let owners = Owners::new(ids);
        let (rootfs, open) = self.grow(fetcher, ids, &owners, cache)?;
        Ok(open.map_or(rootfs, |tree| tree.close(true)))
    }

    /// Builds in the same way, and then runs `rehearsal` on the tree. Gives what that left as its
    /// result. An error of its own is of the stage after the last.
    pub fn rehearse(
        &self,
        rehearsal: &Rehearsal,
        fetcher: &Fetcher,
        ids: Ids,
        cache: Cache,
    ) -> Result<Option<Blob>> {
        let owners = Owners::new(ids);
        let (rootfs, open) = self.grow(fetcher, ids, &owners, cache)?;
        let tree = match open {
            Some(tree) => tree,
            None => Tree::open(rootfs, self.blueprint, fetcher, &owners, cache)?,
        };
        let bar = Progress::new("Recording", 1, Unit::Items);
        bar.describe(&rehearsal.title);
        let result = rehearsal.run(&tree);
        tree.close(false);
        result.map_err(|error| Error { stage: Some(self.stages.len() as u16), ..error })
    }

    /// Also gives the tree on disk, if one was needed.
    fn grow<'t>(
        &'t self,
        fetcher: &'t Fetcher,
        ids: Ids,
        owners: &'t Owners,
        cache: Cache,
    ) -> Result<(Rootfs, Option<Tree<'t>>)> {
        let (store, blueprint) = (fetcher.store(), self.blueprint);
        let remember = |done: usize, rootfs: &mut Rootfs| {
            rootfs.downloads.extend(fetcher.take_used());
            if rootfs.layers.len() > MOST_LAYERS {
                return Err(Error::input("the image has more layers than a runtime supports")
                    .help("merge some steps, or start from a base with fewer layers"));
            }
            match cache {
                Cache::Leave => Ok(()),
                _ => store.put_record(RECORD_KIND, self.keys[done], rootfs),
            }
        };
        let mut open = None;
        let (done, rootfs) = match self.cached(store).filter(|_| cache == Cache::Use) {
            Some(found) => found,
            None => {
                let mut rootfs = match &blueprint.base {
                    Some(base) => open
                        .insert(base::build(base, blueprint, fetcher, owners, cache)?)
                        .rootfs
                        .clone(),
                    None => system::assemble(blueprint, fetcher, ids, cache)?,
                };
                remember(0, &mut rootfs)?;
                (0, rootfs)
            }
        };
        tracing::info!("the system and {done} of {} stages are ready", self.stages.len());
        if done == self.stages.len() {
            return Ok((rootfs, open));
        }
        let mut tree = match open {
            Some(mut tree) => {
                tree.rootfs = rootfs;
                tree
            }
            None => Tree::open(rootfs, blueprint, fetcher, owners, cache)?,
        };
        let bar = Progress::new("Adding", self.stages.len() as u64, Unit::Items);
        bar.advance(done as u64);
        for (at, stage) in self.stages.iter().enumerate().skip(done) {
            bar.describe(&stage.title());
            tracing::info!("adding {}", stage.title().escape_debug());
            let added = stage.apply(&mut tree).and_then(|()| tree.commit(&stage.title()));
            if let Err(error) = added {
                tree.close(false);
                return Err(Error { stage: Some(at as u16), ..error });
            }
            remember(at + 1, &mut tree.rootfs)?;
            bar.advance(1);
        }
        Ok((tree.rootfs.clone(), Some(tree)))
    }
}
