//! What a VM takes from its boot packages. None of their scripts runs.

use std::collections::BTreeMap;
use std::io::{self, Read};

use envc_deb::Member;
use envc_error::{Error, Result};

use crate::modules::Modules;

const WANTED: [&str; 4] = [KERNEL, MODULES, SHELL, STUBS];
const KERNEL: &str = "boot/vmlinuz-";
pub(crate) const MODULES: &str = "lib/modules/";
const SHELL: &str = "bin/busybox";
const STUBS: &str = "lib/systemd/boot/efi/linux";

/// By path, without a leading `usr/`.
#[derive(Default)]
pub struct BootFiles(BTreeMap<String, Vec<u8>>);

impl BootFiles {
    pub fn read(&mut self, deb: impl Read) -> io::Result<()> {
        envc_deb::read_members(deb, |member, tar| {
            for file in tar::Archive::new(tar).entries()?.take_while(|_| member == Member::Data) {
                let mut file = file?;
                let path = String::from_utf8_lossy(&file.path_bytes()).into_owned();
                let path = path.trim_start_matches("./").trim_start_matches("usr/");
                if file.header().entry_type().is_file()
                    && WANTED.iter().any(|w| path.starts_with(w))
                {
                    file.read_to_end(self.0.entry(path.into()).or_default())?;
                }
            }
            Ok(())
        })
    }

    pub fn kernel(&self) -> Result<&[u8]> {
        self.only(KERNEL)
    }

    /// The program that starts a kernel under UEFI.
    pub fn stub(&self) -> Result<&[u8]> {
        self.only(STUBS)
    }

    /// Every module, and the tables that `modprobe` reads, each with its path from the root.
    pub fn modules_with_tables(&self) -> Result<Vec<(String, Vec<u8>)>> {
        self.modules()?.with_tables()
    }

    pub(crate) fn shell(&self) -> Result<&[u8]> {
        self.only(SHELL)
    }

    pub(crate) fn modules(&self) -> Result<Modules<'_>> {
        let (path, _) = self.starting(KERNEL).next().ok_or_else(|| lacking(KERNEL))?;
        let folder = format!("{MODULES}{}/", &path[KERNEL.len()..]);
        let files = self.0.iter();
        let files = files.filter_map(|(path, bytes)| Some((path.strip_prefix(&folder)?, &**bytes)));
        Ok(Modules::new(files.collect(), folder))
    }

    fn only(&self, start: &str) -> Result<&[u8]> {
        self.starting(start).last().map(|(_, bytes)| &**bytes).ok_or_else(|| lacking(start))
    }

    fn starting(&self, start: &str) -> impl Iterator<Item = (&String, &Vec<u8>)> {
        self.0.iter().filter(move |(path, _)| path.starts_with(start))
    }
}

pub(crate) fn lacking(what: &str) -> Error {
    Error::outside(format!("the locked boot packages have no `{what}`"))
        .help("lock them again with `envc lock --update`")
}
