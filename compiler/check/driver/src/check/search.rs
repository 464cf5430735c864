//! Searches a folder for the files that decide what an agent can do.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use envc_facts::{Checkout, is_left_out, is_policy};
use envc_report::{PassedOver, Reason};
use envc_schema::{
    Repository, Sources, decode_lossy, is_checked_when_named, is_definition, may_start_an_agent,
    starts_an_agent,
};

use crate::exclusions::Exclusions;
use crate::load::{self, Options};

/// Limits on what one search opens only to see whether it starts an agent.
const MAX_OPENED_FILES: usize = 1_000;
const MAX_OPENED_BYTES: usize = 4 << 20;

/// What the searches of one check have found.
#[derive(Default)]
pub(crate) struct Search {
    pub files: BTreeSet<PathBuf>,
    pub policies: BTreeSet<PathBuf>,
    passed: BTreeMap<PathBuf, Reason>,
}

impl Search {
    /// Returns whether the folder has any file of the kinds that are always read, taken or not.
    pub(crate) fn add(
        &mut self,
        folder: &Path,
        checkout: &Checkout,
        repository: &Repository,
        options: &Options,
    ) -> bool {
        let found = checkout.find(folder, |path| {
            is_definition(path) || is_policy(path) || may_start_an_agent(path)
        });
        let exclusions = Exclusions::of(repository, options);
        let has_definition = found.iter().any(|path| is_definition(path));
        let mut candidates = Vec::new();
        for path in found {
            let reason = if path.strip_prefix(folder).is_ok_and(is_left_out) {
                Some(Reason::LeftOut)
            } else {
                let is_own_policy = path == repository.root.join(load::PROJECT_POLICY);
                (!is_own_policy && exclusions.cover(&path)).then_some(Reason::Excluded)
            };
            match reason {
                Some(reason) => self.pass_if_notable(path, reason),
                None if is_policy(&path) => _ = self.policies.insert(path),
                None if is_definition(&path) => self.take(path),
                None => candidates.push(path),
            }
        }
        self.open(candidates, repository);
        has_definition
    }

    pub(super) fn pass(&mut self, path: PathBuf, reason: Reason) {
        self.passed.insert(path, reason);
    }

    /// A file that was named, or that a checked one draws on, was not passed over after all.
    pub(super) fn passed_over(self, checked: &[PathBuf], drawn_on: &BTreeSet<&Path>) -> PassedOver {
        let mut all = Vec::from_iter(self.passed);
        all.retain(|(path, _)| !checked.contains(path) && !drawn_on.contains(path.as_path()));
        all.sort_by_cached_key(|(path, _)| rank(path));
        let mut passed = PassedOver::new();
        for (path, reason) in all {
            passed.entry(reason).or_default().push(path);
        }
        passed
    }

    fn take(&mut self, path: PathBuf) {
        let real = load::locate(&path);
        // Settings are known by their folder's name, which the target of a link may not have.
        if is_definition(&real) || real.ends_with("devcontainer.json") {
            self.files.insert(real);
        } else {
            self.pass(path, Reason::Linked);
        }
    }

    /// Nobody expects a check to cover every script and YAML file, so those are not listed.
    fn pass_if_notable(&mut self, path: PathBuf, reason: Reason) {
        if is_definition(&path) || is_checked_when_named(&path) {
            self.pass(path, reason);
        }
    }

    /// Takes those of `candidates` that start an agent.
    fn open(&mut self, mut candidates: Vec<PathBuf>, repository: &Repository) {
        candidates.sort_by_cached_key(|path| rank(path));
        let mut bytes = 0;
        for (count, path) in candidates.into_iter().enumerate() {
            if count >= MAX_OPENED_FILES || bytes >= MAX_OPENED_BYTES {
                self.pass(path, Reason::OverLimit);
                continue;
            }
            let Ok(start) = repository.files.read(&path, load::MAX_SCANNED_BYTES) else {
                self.pass_if_notable(path, Reason::Unreadable);
                continue;
            };
            bytes += start.len();
            if !starts_an_agent(&path, &decode_lossy(&start)) {
                match start.len() < load::MAX_SCANNED_BYTES {
                    true => self.pass_if_notable(path, Reason::NoAgent),
                    false => self.pass(path, Reason::OverLimit),
                }
            } else if is_checked_when_named(&path)
                || load::definition(repository, &path, &mut Sources::default()).is_ok()
            {
                self.files.insert(path);
            } else {
                // Its name promises no format, and it may be a template, so it is not invalid.
                self.pass(path, Reason::Unreadable);
            }
        }
    }
}

/// Compose files and Dockerfiles come first, and then what is nearest to the root.
fn rank(path: &Path) -> (bool, usize) {
    (!is_checked_when_named(path), path.iter().count())
}
