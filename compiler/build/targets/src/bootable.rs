//! From an image and the boot packages to a VM, and from that to a disk.

use std::collections::BTreeSet;
use std::io::{self, Seek};
use std::path::Path;

use envc_error::{Context, Error, Result};
use envc_fetch::Fetcher;
use envc_image::{Cache, Component, Listing, PackageFile};
use envc_oci::Descriptor;
use envc_store::{Blob, Digest, Sparse, Store};
use envc_vm::{BootFiles, Disk, Process};
use serde_json::json;

use crate::inventory::{Release, debs};
use crate::sbom::Line;
use crate::stored::is_whole;
use crate::{Form, Image, Machine};

const RECORD_KIND: &str = "machine";
/// Raise this when a fix changes a VM's bytes, so that older VMs are not reused.
const REVISION: u32 = 1;

pub struct Bootable<'a> {
    pub image: &'a Image,
    pub packages: &'a [PackageFile],
    /// The packages' distribution, such as `debian` and `13`.
    pub distribution: (&'a str, &'a str),
    /// Whether the root file system gets all of the kernel's modules.
    pub has_modules: bool,
    pub fetcher: &'a Fetcher<'a>,
    pub cache: Cache,
}

impl Bootable<'_> {
    /// Makes each of `forms`, in order. The VM that disks are made from is made only once.
    pub fn make(&self, forms: &[Form], announce: &dyn Fn(Form)) -> Result<Vec<Machine>> {
        let mut made = Vec::new();
        forms.iter().map(|form| self.one(*form, &mut made, announce)).collect()
    }

    fn one(&self, form: Form, made: &mut Vec<Machine>, announce: &dyn Fn(Form)) -> Result<Machine> {
        let store = self.fetcher.store();
        let key = json!((env!("CARGO_PKG_VERSION"), REVISION, self.seed(), form.extension()));
        let key = Digest::of(key.to_string());
        let stored = || {
            let top = store.record(RECORD_KIND, key).filter(|_| self.cache == Cache::Use)?;
            Machine::read(top, store).ok().filter(|machine| is_whole(&machine.top, store))
        };
        if let Some(known) = made.iter().find(|each| each.form == form).cloned().or_else(stored) {
            return Ok(known);
        }
        let files = if form == Form::Vm {
            announce(form);
            self.vm()?
        } else {
            let vm = self.one(Form::Vm, made, announce)?;
            announce(form);
            vec![self.disk(&vm, form)?]
        };
        let platform = format!("linux/{}", self.image.settings.architecture);
        let machine = Machine::new(form, &platform, files, store)?;
        if self.cache != Cache::Leave {
            store.put_record(RECORD_KIND, key, &machine.top.blob())?;
        }
        made.push(machine.clone());
        Ok(machine)
    }

    /// The image's documents, about `machine` and with the boot packages.
    pub fn documents(&self, machine: &Machine) -> Result<Vec<Descriptor>> {
        let described = Image { manifest: machine.top.blob(), ..self.image.clone() };
        let (id, version) = self.distribution;
        let release = Some(Release { id: id.into(), version: version.into() });
        let describe = || {
            let mut lines = Vec::new();
            for file in self.packages {
                let control = file.control(&self.image.settings.architecture, self.fetcher)?;
                let hash = Some(file.blob.digest);
                let line = |package| Line { package, hash, release: release.clone() };
                lines.extend(debs(&control).into_iter().map(line));
            }
            Ok(lines)
        };
        let locked = Vec::from_iter(self.packages.iter().map(Component::of_deb));
        described.documents_with(&locked, describe, self.fetcher.store())
    }

    /// The blobs that `machine` has or was made from, beyond the image's.
    pub fn needs(&self, machine: &Machine) -> BTreeSet<Digest> {
        let packages = self.packages.iter().map(|package| package.blob);
        let blobs = packages.chain(machine.files.iter().copied());
        blobs.map(|blob| blob.digest).chain([machine.top.digest, Digest::of("{}")]).collect()
    }

    /// The hash of all that decides the bytes. Every identifier comes from it.
    fn seed(&self) -> Digest {
        let packages = Vec::from_iter(self.packages.iter().map(|package| package.blob.digest));
        Digest::of(json!((self.image.config.digest, packages, self.has_modules)).to_string())
    }

    fn boot_files(&self, is_wanted: impl Fn(&str) -> bool) -> Result<BootFiles> {
        let mut files = BootFiles::default();
        for package in self.packages.iter().filter(|package| is_wanted(&package.name)) {
            package.control(&self.image.settings.architecture, self.fetcher)?;
            let read = files.read(package.open(self.fetcher)?);
            read.could_not(format_args!("read the package {}", package.name))?;
        }
        Ok(files)
    }

    fn vm(&self) -> Result<Vec<Blob>> {
        let (store, Image { settings, rootfs, .. }) = (self.fetcher.store(), self.image);
        let (boot, tree) = std::thread::scope(|threads| {
            let boot = threads.spawn(|| self.boot_files(|_| true));
            let tree = Listing::of(&rootfs.layers, store);
            (boot.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), tree)
        });
        let (boot, mut tree) = (boot?, tree?);
        if self.has_modules {
            for (path, bytes) in boot.modules_with_tables()? {
                tree.add(Path::new(&path), bytes).could_not(format_args!("add /{path}"))?;
            }
        }
        let (variables, command) = self.image.process();
        let process = Process {
            uid: rootfs.account.uid,
            gid: rootfs.account.gid,
            variables: &variables,
            command: &command,
            folder: &settings.working_folder,
        };
        let initrd = envc_vm::initrd(&boot, &process, self.seed())?;
        let root = store.draft()?;
        match envc_vm::write_root(&tree, self.seed(), settings.epoch, root.as_file()) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return Err(Error::input(format!("cannot make the root file system: {error}"))
                    .help("rename or remove that file in a step"));
            }
            written => written.could_not("write the root file system")?,
        }
        drop(tree);
        let command_line = envc_vm::command_line(&settings.architecture) + "\n";
        let (kernel, initrd) = (store.put(boot.kernel()?)?, store.put(&initrd)?);
        Ok(vec![kernel, initrd, store.adopt(root)?, store.put(command_line.as_bytes())?])
    }

    fn disk(&self, vm: &Machine, form: Form) -> Result<Blob> {
        let store = self.fetcher.store();
        let boot = self.boot_files(|name| !name.starts_with("linux-image"))?;
        let disk = Disk {
            architecture: &self.image.settings.architecture,
            stub: boot.stub()?,
            kernel: &vm.content("kernel", store)?,
            initrd: &vm.content("initrd", store)?,
            command_line: &vm.content("cmdline", store)?,
            root_size: vm.file("rootfs.img").size,
            seed: self.seed(),
        };
        let raw = store.draft()?;
        envc_vm::write_disk(&disk, raw.as_file()).could_not("write the disk")?;
        store.copy_verified(vm.file("rootfs.img"), &mut Sparse(raw.as_file()))?;
        if form == Form::RawDisk {
            return store.adopt(raw);
        }
        let (mut raw, packed) = (raw.as_file(), store.draft()?);
        let size = raw.rewind().and_then(|()| raw.metadata()).map(|found| found.len());
        let written = size.and_then(|size| envc_vm::write_qcow2(raw, size, packed.as_file()));
        written.could_not("write the disk").and_then(|()| store.adopt(packed))
    }
}

impl Machine {
    /// Writes a VM's kernel in the form that starts with no unpacking.
    pub fn unpack_kernel(&self, path: &Path, store: &Store) -> Result<()> {
        let written = crate::layout::replace(path, &self.unpacked_kernel(store)?);
        written.could_not(format_args!("write {}", path.display()))
    }

    pub(crate) fn unpacked_kernel(&self, store: &Store) -> Result<Vec<u8>> {
        envc_vm::uncompressed_kernel(&self.content("kernel", store)?).could_not("unpack the kernel")
    }

    pub(crate) fn file(&self, name: &str) -> Blob {
        self.files[self.form.files().iter().position(|each| *each == name).unwrap_or_default()]
    }

    pub(crate) fn content(&self, name: &str, store: &Store) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        store.copy_verified(self.file(name), &mut bytes).map(|()| bytes)
    }
}
