//! The readers and the resolver, against an index on loopback.

mod pages;
mod recipes;
mod requirements;
mod tools;
mod uv;
mod wheels;

use envc_error::Result;
use envc_fetch::{Address, Fetcher};
use envc_fixtures::{Site, Wheel};
use envc_schema::model::RepositoryFile;
use envc_store::Store;
use tempfile::TempDir;

use crate::index::Index;
use crate::platform::{CLibrary, PythonPlatform};
use crate::project::{Project, select};

/// A repository, a store and an index.
struct Bench {
    folder: TempDir,
    store: Store,
    site: Site,
    format: &'static str,
}

fn target() -> PythonPlatform {
    PythonPlatform::new("3.12.4", "", "amd64", CLibrary::Glibc(36)).unwrap()
}

fn root(site: &Site, format: &str) -> Address {
    Address::parse(&format!("http://127.0.0.1:{}/{format}", site.port)).unwrap()
}

impl Bench {
    fn new(wheels: &[Wheel]) -> Self {
        let bench = Self::empty();
        bench.site.serve_wheels(wheels);
        bench
    }

    fn empty() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("store")).unwrap();
        Self { folder, store, site: Site::http(), format: "json" }
    }

    fn with_index<T>(&self, work: impl FnOnce(&Index) -> T) -> T {
        let fetcher = Fetcher::new(&self.store, &Default::default());
        work(&Index::at(&fetcher, vec![root(&self.site, self.format)]))
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) -> RepositoryFile {
        let absolute = self.folder.path().join("repository").join(path);
        std::fs::create_dir_all(absolute.parent().unwrap()).unwrap();
        std::fs::write(&absolute, content).unwrap();
        RepositoryFile { path: path.into(), absolute }
    }

    /// The file names of the wheels that a lock file leads to.
    fn select(&self, path: &str, content: impl AsRef<[u8]>) -> Result<Vec<String>> {
        let project = Project::read(&self.write(path, content))?;
        let selected = self.with_index(|index| select(&[project], index, &target()))?;
        Ok(selected.into_iter().map(|one| one.wheel.file).collect())
    }
}

/// An error with these words and a next step, and without the tests' password.
#[track_caller]
fn assert_fails<T>(result: Result<T>, words: &str) {
    let error = result.err().unwrap_or_else(|| panic!("no error with `{words}`"));
    let all = format!("{error:?}");
    assert!(all.contains(words) && error.help.is_some() && !all.contains("hunter2"), "{all}");
}
