//! A folder at or below the definition's.

use envc_facts::Checkout;
use envc_schema::model::HostPath;
use envc_schema::projects::ProjectFolder;

#[derive(Clone)]
pub(super) struct Folder<'a> {
    pub checkout: &'a Checkout<'a>,
    /// Absolute.
    pub place: HostPath,
    /// From the definition's folder, for which it is empty.
    pub name: String,
}

impl Folder<'_> {
    pub(super) fn below(&self, name: &str) -> Self {
        Self { checkout: self.checkout, place: self.place.join(name), name: self.path(name) }
    }
}

impl ProjectFolder for Folder<'_> {
    fn has(&self, name: &str) -> bool {
        self.checkout.exists(&self.place.join(name))
    }

    fn text(&self, name: &str) -> String {
        self.checkout.text(&self.place.join(name)).unwrap_or_default()
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let entries = self.checkout.list(&self.place.join(folder));
        let mut names = Vec::from_iter(entries.into_iter().map(|(name, _)| name));
        names.sort();
        names
    }

    fn path(&self, name: &str) -> String {
        if self.name.is_empty() { name.into() } else { format!("{}/{name}", self.name) }
    }

    fn pinned_version(&self, tool: &str) -> Option<String> {
        let depth = self.place.parts.len().saturating_sub(self.checkout.root().parts.len());
        let written = (0..=depth).find_map(|up| {
            super::versions::written(tool, &|name| {
                self.text(&format!("{}{name}", "../".repeat(up)))
            })
        });
        super::versions::numbers(tool, &written?)
    }
}
