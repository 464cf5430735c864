//! What envc asks of an ecosystem, and the parts that ecosystems share.
#![cfg(target_os = "linux")]

mod answers;
pub mod git;
mod inventory;
pub mod mirror;
pub mod netrc;
mod recording;
mod sources;
mod stage;

use std::path::PathBuf;

use envc_error::Result;
use envc_fetch::{FetchSettings, Fetcher};
use envc_schema::Sources;
use envc_schema::lock::{LockedEnvironment, LockedPackage, Recorded};
use envc_schema::model::{Image, Platform, Registry, RepositoryFile};
use url::Url;

pub use answers::{ask_client_once, ask_index_once};
pub use envc_fetch::public_addresses;
pub use envc_host::HostEnvironment;
pub use envc_image::Stage;
pub use inventory::{InstalledPackage, InventoryReader, licences};
pub use recording::{OUTPUT_VARIABLE, Recipe, RecordedDownload, Recording};
pub use sources::*;
pub use stage::{BoxedStage, PortableStage, SavedStage};

/// One package manager. What `check` must know of it is its row in `envc_schema::model`.
pub trait Ecosystem {
    /// What `allow registry=` opens.
    fn guest_access(&self, context: &ImageContext, settings: &FetchSettings)
    -> Result<GuestAccess>;

    /// What a [`Recipe`] may download from. It can be more, since envc chooses the client.
    fn recipe_access(
        &self,
        context: &ImageContext,
        settings: &FetchSettings,
    ) -> Result<GuestAccess> {
        self.guest_access(context, settings)
    }

    /// The path and text of each file that a guest needs beside the variables of `guest_access`.
    fn guest_files(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Those files for one image, if they also depend on what it has.
    fn guest_files_for(&self, _context: &ImageContext) -> Result<Vec<(String, String)>> {
        Ok(self.guest_files())
    }

    /// All that decides its lines in the lock, as text. `None` if the image asks for none.
    fn wanted(&self, _context: &ImageContext) -> Option<String> {
        None
    }

    /// Those lines, keeping the versions in `keep` where it can. An error's subject is a `conda`
    /// specification or a tool's name.
    fn solve(
        &self,
        _context: &ImageContext,
        _keep: &[LockedPackage],
        _fetcher: &Fetcher,
    ) -> Result<Vec<LockedPackage>> {
        Ok(Vec::new())
    }

    /// How to learn what `dependencies` needs, if `file` does not pin all of it. It uses no network.
    fn recipe(&self, _file: &RepositoryFile, _context: &ImageContext) -> Result<Option<Recipe>> {
        Ok(None)
    }

    /// The lock's lines for what that recipe downloaded. They must name no package source, and
    /// should leave out what can change, such as an index's pages. `ImageContext::recorded` gives
    /// them back. A recipe with no commands is not run, and its recording is empty.
    fn pin(
        &self,
        _file: &RepositoryFile,
        _recording: &Recording,
        _context: &ImageContext,
        _fetcher: &Fetcher,
    ) -> Result<Vec<LockedPackage>> {
        Ok(Vec::new())
    }

    /// What installs `line`. `None` if an earlier line's stage does that too.
    fn stage(&self, line: ImageLine, context: &ImageContext) -> Result<Option<BoxedStage>>;

    /// In the build's worker. `None` if the stage is not one of its own.
    fn load_stage(&self, saved: &SavedStage) -> Option<Box<dyn Stage>>;

    /// The `TYPE` in `pkg:TYPE/NAME`, which is also the `kind` of what it lists in an image.
    fn purl_type(&self) -> &'static str;

    /// The segments of `NAME`, before they are encoded.
    fn purl_name(&self, name: &str) -> Vec<String> {
        vec![name.into()]
    }

    /// The same for all spellings of one package's name.
    fn canonical_name(&self, name: &str) -> String {
        name.into()
    }

    /// What reads the image's file `name` in `folder`, if it says what is installed. `folder` has
    /// no `/` at either end.
    fn inventory_reader(&self, folder: &str, name: &str) -> Option<InventoryReader>;

    /// Whether distributions ship its packages and patch them without changing their versions. The
    /// bill of materials then lists the distribution's package alone.
    fn is_repackaged(&self) -> bool {
        false
    }
}

/// One environment's image on one platform.
pub struct ImageContext<'a> {
    pub image: &'a Image,
    pub platform: Platform,
    /// While locking, it has the base, the debs and the packages of the earlier ecosystems.
    pub locked: &'a LockedEnvironment,
    /// Absolute, like `repository`.
    pub definition: PathBuf,
    pub repository: PathBuf,
    pub files: &'a Sources,
}

impl<'a> ImageContext<'a> {
    /// What [`Ecosystem::pin`] gave for a `dependencies` line. Empty if that has no recipe.
    pub fn recorded(&self, registry: Registry, file: &RepositoryFile) -> &'a [LockedPackage] {
        let recording = self.locked.recording(&Recorded::Dependencies(registry, file.path.clone()));
        recording.map_or(&[], |recording| &recording.packages)
    }
}

/// A line of `image` that an ecosystem installs.
pub enum ImageLine<'a> {
    /// All the nodes that are named after it, such as `conda`.
    Packages,
    Tool(&'a str),
    Dependencies(&'a RepositoryFile),
}

/// It has no `Debug`, since an address may hold a login.
#[derive(Default)]
pub struct GuestAccess {
    /// What the gateway lets the guest download from.
    pub sources: Vec<Url>,
    /// The scopes that the guest may not look up there, since another registry has them.
    pub closed_scopes: Vec<String>,
    /// Those other registries, where the guest may use them.
    pub scope_sources: Vec<Url>,
    /// What points the guest's clients there. They hold no login.
    pub variables: Vec<(&'static str, String)>,
}
