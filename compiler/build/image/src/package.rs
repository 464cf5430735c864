//! A `.deb`: its control files in memory, and its other files in a spool once they are needed.

pub(crate) mod spool;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::OnceLock;

use envc_deb::{Member, paragraphs, read_members};
use envc_error::{Context, Error, Result, WRONG_FILE};
use envc_fetch::Fetcher;
use envc_store::{Blob, read_start};

use crate::PackageFile;
use crate::entry::{Entry, Kind, invalid};
use spool::Spool;
pub(crate) const BAD_PACKAGE: &str =
    "remove the package or its repository, and tell whoever publishes it";
const CONTROL_LIMIT: u64 = 64 << 20;
const SCRIPTS: [&str; 5] = ["preinst", "postinst", "prerm", "postrm", "config"];

#[derive(Default)]
pub(crate) struct Package {
    pub(crate) name: String,
    /// The skeleton has none.
    pub(crate) download: Option<Blob>,
    pub(crate) control: String,
    /// Scripts and lists by name, with their modes.
    pub(crate) control_files: BTreeMap<String, (u32, Vec<u8>)>,
    places: Places,
    spool: OnceLock<Result<Spool>>,
}

/// Where a package's files come from and go.
#[derive(Default)]
pub(crate) struct Places {
    pub(crate) deb: PathBuf,
    pub(crate) draft: PathBuf,
    /// A spool that an earlier build may have left.
    pub(crate) earlier: Option<PathBuf>,
    /// Where to leave a new one.
    pub(crate) kept: Option<PathBuf>,
}

impl Package {
    /// What must be there before any package: mount points, and a merged `/usr`.
    pub(crate) fn skeleton(architecture: &str) -> Self {
        let mut entries = Vec::new();
        let mut add = |entry| entries.push(entry);
        for name in ["dev", "proc", "sys", "usr"] {
            add(Entry::new(name, Kind::Folder));
        }
        add(Entry { mode: 0o1777, ..Entry::new("tmp", Kind::Folder) });
        let lib64 = (architecture == "amd64").then_some("lib64");
        for name in ["bin", "lib", "sbin"].into_iter().chain(lib64) {
            add(Entry::new(format!("usr/{name}"), Kind::Folder));
            add(Entry::new(name, Kind::Symlink(format!("usr/{name}").into())));
        }
        Self { name: "base-files".into(), spool: Ok(Spool::of(entries)).into(), ..Self::default() }
    }

    /// Reads only its control files, and checks them against the lock.
    pub(crate) fn open(deb: File, locked: &PackageFile, architecture: &str) -> Result<Self> {
        let mut package =
            Self { name: locked.name.clone(), download: Some(locked.blob), ..Self::default() };
        let read = read_members(deb, |member, tar| match member {
            Member::Control => package.read_control(tar),
            Member::Data => Ok(()),
        });
        blamed(read, &locked.name, &locked.version)?;
        locked.check(&package.control, architecture).map(|()| package)
    }

    pub(crate) fn at(self, places: Places) -> Self {
        Self { places, ..self }
    }

    /// The first caller unpacks them, and any other waits for that.
    pub(crate) fn files(&self) -> Result<&Spool> {
        self.spool.get_or_init(|| self.unpack()).as_ref().map_err(Error::clone)
    }

    fn unpack(&self) -> Result<Spool> {
        let Places { deb, draft, earlier, kept } = &self.places;
        if let Some(spool) = earlier.as_ref().and_then(|path| Spool::open(path).ok()) {
            return Ok(spool);
        }
        let mut spool = Spool::default();
        let read =
            read_members(File::open(deb).could_not("read from the store")?, |member, tar| {
                if member == Member::Data {
                    spool = Spool::write(tar, File::create_new(draft)?)?;
                }
                Ok(())
            });
        blamed(read, &self.name, self.field("Version"))?;
        // It stays open, so this build goes on wherever the file is.
        kept.iter().for_each(|kept| _ = fs::rename(draft, kept));
        Ok(spool)
    }

    pub(crate) fn field(&self, name: &str) -> &str {
        paragraphs(&self.control).next().and_then(|fields| fields.get(name)).unwrap_or_default()
    }

    pub(crate) fn control_text(&self, name: &str) -> String {
        let file = self.control_files.get(name);
        file.map(|(_, bytes)| String::from_utf8_lossy(bytes).into_owned()).unwrap_or_default()
    }

    pub(crate) fn source_name(&self) -> &str {
        self.field("Source").split_whitespace().next().unwrap_or(&self.name)
    }

    fn read_control(&mut self, tar: &mut dyn Read) -> io::Result<()> {
        let mut links = BTreeMap::new();
        for file in tar::Archive::new(tar.take(CONTROL_LIMIT)).entries()? {
            let mut file = file?;
            let Some(entry) = Entry::from_tar(&mut file)? else { continue };
            // dpkg ignores names with a dot, which would be mistaken for another package's.
            let name = entry.path.to_str().filter(|name| !name.contains(['/', '.']));
            let Some(name) = name else { continue };
            if let Kind::File { .. } = entry.kind {
                let bytes = read_start(&mut file, CONTROL_LIMIT)?;
                self.control_files.insert(name.into(), (entry.mode & 0o777, bytes));
            } else if let Some(target) = file.link_name_bytes().filter(|_| SCRIPTS.contains(&name))
            {
                links.insert(name.to_owned(), String::from_utf8_lossy(&target).into_owned());
            }
        }
        for (name, target) in links {
            let script = self.control_files.get(target.trim_start_matches("./")).cloned();
            let missing = || invalid(format!("its `{name}` is a link to no control file"));
            let script = script.ok_or_else(missing)?;
            self.control_files.insert(name, script);
        }
        self.control = self.control_text("control");
        Ok(())
    }
}

impl PackageFile {
    /// Returns its control file, after checking it against the lock.
    pub fn control(&self, architecture: &str, fetcher: &Fetcher) -> Result<String> {
        Package::open(self.open(fetcher)?, self, architecture).map(|package| package.control)
    }

    fn check(&self, control: &str, architecture: &str) -> Result<()> {
        let fields = paragraphs(control).next();
        let [name, version, built_for] = ["Package", "Version", "Architecture"]
            .map(|name| fields.and_then(|fields| fields.get(name)).unwrap_or_default());
        let why = if name != self.name || envc_deb::compare_versions(version, &self.version).is_ne()
        {
            format!("its file holds {name} {version}")
        } else if ![architecture, "all"].contains(&built_for) {
            format!("its file is for `{built_for}`, not for {architecture}")
        } else {
            return Ok(());
        };
        Err(refusal(&self.name, &self.version, &why).help(WRONG_FILE))
    }
}

/// An error that is not from the operating system means that the package is invalid.
fn blamed(read: io::Result<()>, name: &str, version: &str) -> Result<()> {
    match read {
        Err(error) if error.raw_os_error().is_none() => {
            Err(refusal(name, version, &error.to_string()).help(BAD_PACKAGE))
        }
        read => read.could_not(format_args!("unpack {name}")),
    }
}

fn refusal(name: &str, version: &str, why: &str) -> Error {
    Error::outside(format!("the package {name} {version} is refused: {why}")).about(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header() -> tar::Header {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o755);
        header.set_size(0);
        header
    }

    #[test]
    fn a_script_may_be_a_link_to_another() {
        let read = |kind: tar::EntryType, target: &str| {
            let (mut tar, mut link) = (tar::Builder::new(Vec::new()), header());
            tar.append_data(&mut header(), "prerm", io::empty()).unwrap();
            link.set_entry_type(kind);
            tar.append_link(&mut link, "postinst", target).unwrap();
            let (bytes, mut package) = (tar.into_inner().unwrap(), Package::default());
            package.read_control(&mut bytes.as_slice()).map(|()| package.control_files)
        };
        for kind in [tar::EntryType::Link, tar::EntryType::Symlink] {
            assert!(read(kind, "./prerm").unwrap().contains_key("postinst"));
            assert!(read(kind, "absent").is_err());
        }
    }
}
