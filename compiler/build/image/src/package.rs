//! An unpacked `.deb`: its control files in memory, and its files' content in a spool.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use envc_deb::{Member, paragraphs, read_members};
use envc_error::{Context, Error, Result, WRONG_FILE};
use envc_fetch::Fetcher;
use envc_store::{Blob, read_start};

use crate::PackageFile;
use crate::archive::{MOST_BYTES, MOST_ENTRIES};
use crate::entry::{Entry, Kind, invalid, whited_out};
use crate::metered::MeteredTar;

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
    /// In archive order. A hard link is a copy of its target's entry.
    pub(crate) entries: Vec<Entry>,
    /// For each entry, the first entry that is the same file.
    pub(crate) originals: Vec<usize>,
    /// The names of each user and group other than root, by entry. dpkg prefers them to the ids.
    pub(crate) owner_names: HashMap<usize, [String; 2]>,
    offsets: Vec<u64>,
    spool: Option<File>,
}

impl Package {
    /// What must be there before any package: mount points, and a merged `/usr`.
    pub(crate) fn skeleton(architecture: &str) -> Self {
        let mut package = Self { name: "base-files".into(), ..Self::default() };
        let mut add = |entry| package.push(entry, package.entries.len(), 0);
        for name in ["dev", "proc", "sys", "usr"] {
            add(Entry::new(name, Kind::Folder));
        }
        add(Entry { mode: 0o1777, ..Entry::new("tmp", Kind::Folder) });
        let lib64 = (architecture == "amd64").then_some("lib64");
        for name in ["bin", "lib", "sbin"].into_iter().chain(lib64) {
            add(Entry::new(format!("usr/{name}"), Kind::Folder));
            add(Entry::new(name, Kind::Symlink(format!("usr/{name}").into())));
        }
        package
    }

    pub(crate) fn unpack(
        deb: File,
        locked: &PackageFile,
        architecture: &str,
        spool_path: &Path,
    ) -> Result<Self> {
        let spool = File::create_new(spool_path).could_not("write to the store")?;
        let mut package =
            Self { name: locked.name.clone(), download: Some(locked.blob), ..Self::default() };
        let read = read_members(deb, |member, tar| match member {
            Member::Control => package.read_control(tar),
            Member::Data => package.read_data(tar, &spool),
        });
        match read {
            Err(error) if error.raw_os_error().is_none() => {
                return Err(locked.refusal(&error.to_string()).help(BAD_PACKAGE));
            }
            read => read.could_not(format_args!("unpack {}", locked.name))?,
        }
        locked.check(&package.control, architecture)?;
        Ok(Self { spool: Some(spool), ..package })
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

    /// With a buffer to suit its size, since most files are tiny and a few are huge.
    pub(crate) fn content(&self, entry: usize) -> io::BufReader<Content<'_>> {
        let (offset, left) = (self.offsets[entry], self.entries[entry].size());
        let content = Content { spool: self.spool.as_ref(), offset, left };
        io::BufReader::with_capacity(left.clamp(1, 256 << 10) as usize, content)
    }

    fn push(&mut self, entry: Entry, original: usize, offset: u64) {
        self.entries.push(entry);
        self.originals.push(original);
        self.offsets.push(offset);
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

    fn read_data(&mut self, tar: &mut dyn Read, spool: &File) -> io::Result<()> {
        let (mut spool, mut offset) = (BufWriter::with_capacity(256 << 10, spool), 0);
        let mut files = HashMap::new();
        for file in MeteredTar::new(tar.take(MOST_BYTES)).entries()? {
            let mut file = file?;
            let Some(entry) = Entry::from_tar(&mut file)? else { continue };
            let (index, path) = (self.entries.len(), entry.path.display());
            if index >= MOST_ENTRIES || entry.size() > MOST_BYTES - offset {
                return Err(invalid("it has more than a million files or 32 GiB".into()));
            }
            if entry.path.as_os_str().as_bytes().contains(&b'\n')
                || entry.path.ancestors().any(|p| whited_out(p).is_some())
            {
                return Err(invalid(format!("an image cannot hold the name `{path}`")));
            }
            let names = [file.header().username_bytes(), file.header().groupname_bytes()]
                .map(Option::unwrap_or_default);
            // Some packagers write only the names, and leave the ids at zero.
            let is_named = names.iter().any(|name| !matches!(*name, b"" | b"root"));
            if is_named || entry.owner != envc_sandbox::Owner::ROOT {
                self.owner_names
                    .insert(index, names.map(|name| String::from_utf8_lossy(name).into()));
            }
            if let Kind::HardLink(target) = &entry.kind {
                let missing =
                    || invalid(format!("`{path}` is a hard link to a file that it does not have"));
                let original: usize = *files.get(target).ok_or_else(missing)?;
                files.insert(entry.path.clone(), original);
                let copy = Entry { path: entry.path, ..self.entries[original].clone() };
                self.push(copy, original, self.offsets[original]);
                continue;
            }
            let size = entry.size();
            if let Kind::File { .. } = entry.kind {
                if io::copy(&mut file, &mut spool)? != size {
                    return Err(invalid(format!("`{path}` is truncated")));
                }
                files.insert(entry.path.clone(), index);
            }
            self.push(entry, index, offset);
            offset += size;
        }
        io::Write::flush(&mut spool)
    }
}

impl PackageFile {
    /// Returns its control file, after checking it against the lock.
    pub fn control(&self, architecture: &str, fetcher: &Fetcher) -> Result<String> {
        let mut package = Package::default();
        let read = read_members(self.open(fetcher)?, |member, tar| match member {
            Member::Control => package.read_control(tar),
            Member::Data => Ok(()),
        });
        read.could_not(format_args!("read the package {}", self.name))?;
        self.check(&package.control, architecture).map(|()| package.control)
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
        Err(self.refusal(&why).help(WRONG_FILE))
    }

    fn refusal(&self, why: &str) -> Error {
        let Self { name, version, .. } = self;
        Error::outside(format!("the package {name} {version} is refused: {why}")).about(name)
    }
}

/// One file's bytes in a spool.
pub(crate) struct Content<'a> {
    spool: Option<&'a File>,
    offset: u64,
    left: u64,
}

impl Read for Content<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.left.min(buffer.len() as u64) as usize;
        let Some(spool) = self.spool.filter(|_| wanted > 0) else { return Ok(0) };
        spool.read_exact_at(&mut buffer[..wanted], self.offset)?;
        self.offset += wanted as u64;
        self.left -= wanted as u64;
        Ok(wanted)
    }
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
    fn an_owner_may_be_given_by_name_alone() {
        let mut tar = tar::Builder::new(Vec::new());
        for name in ["root", "mail"] {
            let mut header = header();
            header.set_username(name).unwrap();
            tar.append_data(&mut header, name, io::empty()).unwrap();
        }
        let (bytes, mut package) = (tar.into_inner().unwrap(), Package::default());
        package.read_data(&mut bytes.as_slice(), &tempfile::tempfile().unwrap()).unwrap();
        assert_eq!(package.owner_names, HashMap::from([(1, ["mail", ""].map(String::from))]));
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
