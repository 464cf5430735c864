//! Every package of every archive, by name and by what it provides.

use std::collections::HashMap;
use std::fmt;

use envc_deb::{Paragraph, Relation, paragraphs, relations};
use envc_error::{Error, Result};
use envc_schema::lock::LockedPackage;
use envc_store::{Blob, Digest};

use crate::archive::OpenArchive;

/// A position in [`Index::packages`].
pub(crate) type Id = usize;

pub(crate) struct IndexedPackage<'a> {
    pub(crate) name: &'a str,
    pub(crate) version: &'a str,
    pub(crate) is_essential: bool,
    pub(crate) fields: Paragraph<'a>,
    pub(crate) archive: &'a OpenArchive,
}

pub(crate) struct Index<'a> {
    pub(crate) architecture: &'a str,
    pub(crate) packages: Vec<IndexedPackage<'a>>,
    by_name: HashMap<&'a str, Vec<Id>>,
    providers: HashMap<&'a str, Vec<(Id, Option<&'a str>)>>,
}

impl<'a> Index<'a> {
    pub(crate) fn new(archives: &'a [OpenArchive], architecture: &'a str) -> Self {
        let (by_name, providers) = Default::default();
        let mut index = Self { architecture, packages: Vec::new(), by_name, providers };
        for archive in archives {
            for fields in archive.indexes.iter().flat_map(|text| paragraphs(text)) {
                index.add(fields, archive);
            }
        }
        index
    }

    fn add(&mut self, fields: Paragraph<'a>, archive: &'a OpenArchive) {
        const WANTED: [&str; 5] = ["Package", "Version", "Architecture", "Provides", "Essential"];
        let mut values = [""; 5];
        for (field, value) in fields.fields() {
            if let Some(at) = WANTED.iter().position(|name| name.eq_ignore_ascii_case(field)) {
                values[at] = value;
            }
        }
        let [name, version, architecture, provides, essential] = values;
        // Of equal versions the earlier archive's wins, so the distribution's beats a copy.
        let is_known = self.named(name).iter().any(|id| self.packages[*id].version == version);
        let fits = architecture == "all" || architecture == self.architecture;
        if is_known || !fits || name.is_empty() || version.is_empty() {
            return;
        }
        let id = self.packages.len();
        let is_essential = essential == "yes" && archive.is_distribution;
        self.packages.push(IndexedPackage { name, version, is_essential, fields, archive });
        self.by_name.entry(name).or_default().push(id);
        for provided in relations(provides) {
            self.providers.entry(provided.name).or_default().push((id, provided.version));
        }
    }

    pub(crate) fn named(&self, name: &str) -> &[Id] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn providers(&self, name: &str) -> impl Iterator<Item = (Id, Option<&'a str>)> {
        self.providers.get(name).into_iter().flatten().copied()
    }

    /// What meets `relation`: the package of that name, then its providers by priority.
    pub(crate) fn matching(&self, relation: &Relation) -> Vec<Id> {
        if !relation.concerns(self.architecture) {
            return Vec::new();
        }
        let providers = self.providers(relation.name);
        let mut providers: Vec<_> =
            providers.filter(|(_, version)| relation.accepts(*version)).map(|(id, _)| id).collect();
        providers.sort_by_cached_key(|id| (self.packages[*id].priority(), self.packages[*id].name));
        let real = self.named(relation.name).iter().copied();
        real.filter(|id| relation.accepts(Some(self.packages[*id].version)))
            .chain(providers)
            .collect()
    }
}

impl<'a> IndexedPackage<'a> {
    pub(crate) fn field(&self, name: &str) -> &'a str {
        self.fields.get(name).unwrap_or_default()
    }

    pub(crate) fn is_installed(&self) -> bool {
        self.archive.locked.name == crate::installed::ARCHIVE
    }

    fn priority(&self) -> usize {
        let order = ["required", "important", "standard"];
        order.iter().position(|name| *name == self.field("Priority")).unwrap_or(order.len())
    }

    pub(crate) fn locked(&self) -> Result<LockedPackage> {
        let (path, blob) = package_blob(self.fields).ok_or_else(|| {
            Error::outside(format!("the index gives no file, size and SHA-256 for {self}"))
                .help("ask the repository's owner to publish SHA-256 hashes")
        })?;
        Ok(LockedPackage {
            name: self.name.into(),
            version: self.version.into(),
            archive: self.archive.locked.name.clone(),
            path: path.into(),
            size: blob.size,
            sha256: blob.digest.hex(),
        })
    }
}

impl fmt::Display for IndexedPackage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

pub(crate) fn package_blob(fields: Paragraph<'_>) -> Option<(&str, Blob)> {
    let digest = Digest::from_hex(fields.get("SHA256")?)?;
    Some((fields.get("Filename")?, Blob { digest, size: fields.get("Size")?.parse().ok()? }))
}
