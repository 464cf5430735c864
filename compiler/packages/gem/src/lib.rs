//! `dependencies gem=`: a project's gems, in a folder that Bundler reads as its cache.
#![cfg(target_os = "linux")]

mod project;
mod sources;

use std::collections::BTreeSet;
use std::io;

use envc_error::Result;
use envc_fetch::{FetchSettings, Fetcher};
use envc_image::{Component, Entry, Kind, Owner, Tree};
use envc_packages::git::{self, GitSource};
use envc_packages::mirror::{Mirror, PackageFile, folder_and_name};
use envc_packages::{
    BoxedStage, Ecosystem, GuestAccess, HostEnvironment, ImageContext, ImageLine, InventoryReader,
    Recipe, Recording, SavedStage, Stage, public_address,
};
use envc_schema::lock::LockedPackage;
use envc_schema::model::{Registry, RepositoryFile};
use envc_store::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const MIRROR: Mirror = Mirror {
    registry: Registry::Gem,
    purl_type: "gem",
    folder: "/opt/envc/gem",
    identify,
    descriptions: &[],
    sources: sources::find,
};
const CACHE: &str = "/opt/envc/gem/gems";
/// The `archive` of a line whose `path` is a repository's address, and whose `version` is a commit.
const GIT: &str = "git";

pub struct Gem;

impl Ecosystem for Gem {
    fn guest_access(&self, _: &ImageContext, settings: &FetchSettings) -> Result<GuestAccess> {
        let sources = sources::find(&HostEnvironment::current(), settings)?;
        let first = public_address(&sources[0]) + "/";
        let mut variables = vec![("ENVC_GEM_SOURCE", first.clone())];
        // With several sources, this would look for one's gems in another.
        variables.extend((sources.len() == 1).then_some(("BUNDLE_MIRROR__ALL", first)));
        Ok(GuestAccess { sources, variables, ..GuestAccess::default() })
    }

    fn recipe(&self, file: &RepositoryFile, context: &ImageContext) -> Result<Option<Recipe>> {
        let (folder, name) = folder_and_name(file)?;
        project::recipe(&context.repository, folder, name)
    }

    fn pin(
        &self,
        _: &RepositoryFile,
        recording: &Recording,
        _: &ImageContext,
        _: &Fetcher,
    ) -> Result<Vec<LockedPackage>> {
        let mut lines = MIRROR.pin(recording);
        let lock = String::from_utf8_lossy(&recording.output);
        for (name, GitSource { url, commit }) in project::git_sources(&lock)? {
            let (archive, size, sha256) = (GIT.into(), 0, String::new());
            lines.push(LockedPackage { name, version: commit, archive, path: url, size, sha256 });
        }
        Ok(lines)
    }

    fn stage(&self, line: ImageLine, context: &ImageContext) -> Result<Option<BoxedStage>> {
        let ImageLine::Dependencies(file) = line else { return Ok(None) };
        Ok(Some(Box::new(Gems { lines: context.recorded(Registry::Gem, file).to_vec() })))
    }

    fn load_stage(&self, saved: &SavedStage) -> Option<Box<dyn Stage>> {
        saved.load::<Gems>()
    }

    fn purl_type(&self) -> &'static str {
        MIRROR.purl_type
    }

    fn inventory_reader(&self, folder: &str, _: &str) -> Option<InventoryReader> {
        MIRROR.inventory_reader(folder)
    }
}

#[derive(Serialize, Deserialize)]
struct Gems {
    lines: Vec<LockedPackage>,
}

impl Stage for Gems {
    fn title(&self) -> String {
        "dependencies gem".into()
    }

    fn identity(&self) -> Value {
        json!(self.lines)
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        // The image's Bundler runs, whichever wrote the lock, and installs outside the workspace.
        tree.set_variable("BUNDLE_VERSION", "system");
        tree.set_variable("BUNDLE_PATH", "~/.local/share/bundle");
        // A project that keeps its own cache has no lines.
        if self.lines.is_empty() {
            return Ok(());
        }
        let (in_git, files): (Vec<_>, Vec<_>) =
            self.lines.iter().cloned().partition(|line| line.archive == GIT);
        // Bundler copies here each gem that a task adds.
        let owner = Owner { uid: tree.account().uid, gid: tree.account().gid };
        tree.place("", &Entry { owner, ..Entry::new(CACHE, Kind::Folder) }, io::empty())?;
        MIRROR.place(&files, tree)?;
        tree.set_variable("BUNDLE_CACHE_PATH", CACHE);
        tree.set_variable("BUNDLE_CACHE_ALL", "false");
        tree.set_variable("BUNDLE_NO_PRUNE", "true");

        let mut sources = BTreeSet::new();
        for LockedPackage { name, version, path, .. } in in_git {
            let hash = Digest::of(&version);
            tree.list(Component::new(MIRROR.purl_type, &name, &version, hash));
            sources.insert(GitSource { url: path, commit: version });
        }
        if sources.is_empty() { Ok(()) } else { git::mirror(&Vec::from_iter(sources), tree) }
    }
}

/// `gems/NAME-VERSION.gem` or `gems/NAME-VERSION-PLATFORM.gem`. A name's parts may be numbers too.
fn identify(path: &str) -> Option<PackageFile> {
    let file = path.strip_prefix("gems/")?.strip_suffix(".gem").filter(|it| !it.contains('/'))?;
    let parts = Vec::from_iter(file.split('-'));
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let is_dotted = |at: &usize| parts[*at].split_once('.').is_some_and(|it| is_number(it.0));
    let at = (1..parts.len()).find(is_dotted);
    let at = at.or_else(|| (1..parts.len()).find(|at| is_number(parts[*at])))?;
    let kind = if at + 1 == parts.len() { "ruby".into() } else { parts[at + 1..].join("-") };
    Some(PackageFile { name: parts[..at].join("-"), version: parts[at].into(), kind })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_names_its_gem() {
        for (path, expected) in [
            ("gems/http-2-1.0.0.rc1.gem", ["http-2", "1.0.0.rc1", "ruby"]),
            ("gems/xml-1.2-x86_64-linux-gnu.gem", ["xml", "1.2", "x86_64-linux-gnu"]),
            ("gems/a-2fa-7.gem", ["a-2fa", "7", "ruby"]),
        ] {
            let PackageFile { name, version, kind } = identify(path).unwrap();
            assert_eq!([name, version, kind], expected);
        }
        assert_eq!([identify("info/a"), identify("gems/a.gem")], [None, None]);
    }
}
