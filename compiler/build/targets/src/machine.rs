//! A VM or a disk as an OCI artifact: a manifest whose layers are its files, as they are.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use envc_error::{Context, Error, Result};
use envc_oci::{Descriptor, Manifest, media};
use envc_store::{Blob, Digest, Sparse, Store};

use crate::{Artifact, Output};

const TITLE: &str = "org.opencontainers.image.title";
const PLATFORM: &str = "envc.platform";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Vm,
    RawDisk,
    Qcow2Disk,
}

#[derive(Clone)]
pub struct Machine {
    pub form: Form,
    pub top: Descriptor,
    pub platform: String,
    /// One for each of [`Form::files`].
    pub files: Vec<Blob>,
}

impl Form {
    const ALL: [Self; 3] = [Self::Vm, Self::RawDisk, Self::Qcow2Disk];

    pub fn target(self) -> &'static str {
        if self == Self::Vm { "vm" } else { "disk" }
    }

    /// Ends its name on disk, and its tag.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Vm => "vm",
            Self::RawDisk => "raw",
            Self::Qcow2Disk => "qcow2",
        }
    }

    pub fn files(self) -> &'static [&'static str] {
        match self {
            Self::Vm => &["kernel", "initrd", "rootfs.img", "cmdline"],
            Self::RawDisk => &["disk.raw"],
            Self::Qcow2Disk => &["disk.qcow2"],
        }
    }

    fn artifact_type(self) -> String {
        format!("application/vnd.envc.{}.v1", self.extension())
    }

    /// What a manifest says that it is.
    pub fn of(manifest: &Manifest) -> Option<Self> {
        Self::ALL.into_iter().find(|form| manifest.artifact_type == Some(form.artifact_type()))
    }

    /// What a file or a folder looks like.
    pub fn at(path: &Path) -> Option<Self> {
        let mut start = [0; 520];
        if path.join("rootfs.img").exists() {
            Some(Self::Vm)
        } else if !path.is_file() || File::open(path).ok()?.read_exact(&mut start).is_err() {
            None
        } else if start.starts_with(b"QFI\xfb") {
            Some(Self::Qcow2Disk)
        } else {
            start.ends_with(b"EFI PART").then_some(Self::RawDisk)
        }
    }
}

impl Machine {
    /// Puts the manifest in the store.
    pub(crate) fn new(form: Form, platform: &str, files: Vec<Blob>, store: &Store) -> Result<Self> {
        let layer = |(name, blob): (&&str, &Blob)| Descriptor {
            annotations: [(TITLE.into(), (*name).into())].into(),
            ..Descriptor::new("application/octet-stream", *blob)
        };
        let config = Descriptor::new(media::EMPTY, store.put(b"{}")?);
        let manifest = Manifest {
            artifact_type: Some(form.artifact_type()),
            annotations: [(PLATFORM.into(), platform.into())].into(),
            ..Manifest::new(config, form.files().iter().zip(&files).map(layer).collect())
        };
        Ok(Self { form, top: manifest.put(store)?, platform: platform.into(), files })
    }

    /// Only the manifest need be in the store. File names never come from it.
    pub fn read(top: Blob, store: &Store) -> Result<Self> {
        let manifest = Manifest::read(store, top)?;
        let titles = manifest.layers.iter().map(|layer| layer.annotations.get(TITLE).map(|t| &**t));
        let is_whole = |form: &Form| titles.clone().eq(form.files().iter().copied().map(Some));
        let known = ["linux/amd64", "linux/arm64"];
        let platform = manifest.annotations.get(PLATFORM).filter(|text| known.contains(&&***text));
        let Some((form, platform)) = Form::of(&manifest).filter(is_whole).zip(platform) else {
            return Err(Error::input(format!("{} is no VM or disk that envc reads", top.digest))
                .help("push it again with this version of envc"));
        };
        let files = manifest.layers.iter().map(Descriptor::blob).collect();
        Ok(Self { form, top: manifest.descriptor(top), platform: platform.clone(), files })
    }

    /// Copies the files at `path` into the store.
    pub fn import(form: Form, path: &Path, platform: &str, store: &Store) -> Result<Self> {
        let import = |name: &&str| {
            let path = if form == Form::Vm { path.join(name) } else { path.into() };
            if !path.is_file() {
                return Err(Error::input(format!("{} is not a file", path.display()))
                    .help("name a VM or a disk, as `envc build` writes them"));
            }
            let draft = store.draft()?;
            let mut out = io::BufWriter::with_capacity(1 << 20, Sparse(draft.as_file()));
            let copied = File::open(&path).and_then(|mut file| io::copy(&mut file, &mut out));
            let copied = copied.and_then(|_| io::Write::flush(&mut out));
            drop(out);
            copied.could_not(format_args!("copy {}", path.display()))?;
            store.adopt(draft)
        };
        Self::new(form, platform, form.files().iter().map(import).collect::<Result<_>>()?, store)
    }

    /// A VM's is its manifest's, and a disk's is the file's.
    pub fn digest(&self) -> Digest {
        if self.form == Form::Vm { self.top.digest } else { self.files[0].digest }
    }

    pub fn write(&self, name: &str, output: &Output) -> Result<Artifact> {
        let path = output.path(self.digest(), name, self.form.extension())?;
        if self.form == Form::Vm {
            if path.symlink_metadata().is_ok() && !path.is_dir() {
                return Err(envc_store::not_ours(&path));
            }
            let paths = self.form.files().iter().map(|name| path.join(name));
            let files = Vec::from_iter(self.files.iter().copied().zip(paths));
            files.iter().try_for_each(|(blob, path)| output.check_free(*blob, path))?;
            fs::create_dir_all(&path).could_not(format_args!("make {}", path.display()))?;
            output.place(&files)?;
        } else if !self.files[0].is_at(&path) {
            output.check_free(self.files[0], &path)?;
            // Never a link to the store's own, since firmware writes to a disk.
            crate::place::copy(self.files[0], &path, output.store)?;
        }
        let platforms = vec![self.platform.clone()];
        Ok(Artifact { digest: self.digest(), path, platforms, warning: None })
    }
}
