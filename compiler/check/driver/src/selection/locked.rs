//! Judges the packages that are about to be built, which the first check may not have seen.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use envc_facts::Checkout;
use envc_lints::{Finding, Inputs};
use envc_schema::lock::{FILE_NAME, Lock, LockedEnvironment};
use envc_schema::model::{Ban, Severity};
use envc_schema::{Disk, FileKind, Files, Repository};

use super::Selection;
use crate::{Failure, FailureKind, load};

impl Selection {
    /// Fails if `entries` have a package that a policy bans. They are not read from the lock,
    /// since `--locked` takes a renamed environment's entry without writing it there.
    pub fn check_locked<'e>(
        &self,
        entries: impl Iterator<Item = &'e LockedEnvironment>,
    ) -> Result<(), Failure> {
        let bans = self.policies.iter().flat_map(|policy| &policy.bans);
        let bans = bans.filter(|ban| matches!(ban.value, Ban::Package { .. }));
        let bans = Vec::from_iter(bans.map(|ban| ban.span));
        if bans.is_empty() {
            return Ok(());
        }
        let text = Lock { environments: entries.cloned().collect(), ..Lock::default() }.to_string();
        let files = WithLock { path: self.place().with_file_name(FILE_NAME), text };
        let repository = Repository { files: &files, root: self.repository() };
        let (sources, checkout) = (&*self.sources, &Checkout::new(&repository));
        let (policies, today) = (&self.policies, load::today());
        let definition = self.with_only(self.chosen().into_iter().cloned().collect());
        let inputs = Inputs { sources, checkout, policies, today, target: None };
        let mut findings = envc_lints::check(&definition, &inputs).findings;
        let is_banned = |it: &Finding| {
            it.severity == Severity::Error
                && !it.is_from_date
                && it.see.as_ref().is_some_and(|rule| bans.contains(&rule.span))
        };
        findings.retain(|finding| finding.with_related().any(is_banned));
        if findings.is_empty() {
            return Ok(());
        }
        Err(Failure::of_findings(FailureKind::Refused, findings).within(self.sources.clone()))
    }
}

/// The disk, with `text` as the file at `path`.
struct WithLock {
    path: PathBuf,
    text: String,
}

impl Files for WithLock {
    fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        if path == self.path {
            return Ok(self.text.bytes().take(limit).collect());
        }
        Disk.read(path, limit)
    }

    fn kind(&self, path: &Path) -> Option<FileKind> {
        if path == self.path { Some(FileKind::File) } else { Disk.kind(path) }
    }

    fn link_target(&self, path: &Path) -> Option<PathBuf> {
        Disk.link_target(path).filter(|_| path != self.path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, FileKind)>> {
        Disk.list(directory)
    }
}
