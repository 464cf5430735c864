//! Places a package's files by dpkg's rules: diversions, Replaces and overrides.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use envc_deb::covers;
use envc_error::{Context, Error, Result};
use envc_sandbox::Owner;
use rustix::fs::FileType;

use crate::account::ids_by_name;
use crate::disk::Disk;
use crate::entry::{Entry, Kind, inside_root};
use crate::package::Package;
use crate::package::spool::Spool;

pub(super) struct Files<'a> {
    disk: &'a Disk<'a>,
    architecture: &'a str,
    /// Who ships each path that is not a folder, by the name that the package gives it.
    claims: HashMap<&'a Path, Vec<(&'a Package, &'a Kind)>>,
    settings: Settings,
}

/// What scripts have told dpkg so far.
#[derive(Default)]
struct Settings {
    /// The other name, and the one package that is exempt.
    diversions: HashMap<PathBuf, (PathBuf, String)>,
    overrides: HashMap<PathBuf, ([String; 2], u32)>,
    /// Users, then groups.
    ids: [HashMap<String, u32>; 2],
}

pub(super) struct Placed<'a> {
    pub(super) files: &'a Spool,
    /// The entries that the package now owns.
    pub(super) owned: Vec<usize>,
    /// The paths that it took from other packages.
    pub(super) taken: Vec<(&'a Package, &'a Path)>,
}

impl<'a> Files<'a> {
    pub(super) fn new(disk: &'a Disk<'a>, architecture: &'a str) -> Self {
        Self { disk, architecture, claims: HashMap::new(), settings: Settings::default() }
    }

    pub(super) fn reread_settings(&mut self) -> Result<()> {
        self.settings = Settings::read(self.disk).could_not("read dpkg's database")?;
        Ok(())
    }

    pub(super) fn place(&mut self, package: &'a Package) -> Result<Placed<'a>> {
        let files = package.files()?;
        let mut placed = Placed { files, owned: Vec::new(), taken: Vec::new() };
        let mut first_names: HashMap<usize, PathBuf> = HashMap::new();
        for (index, shipped) in files.entries.iter().enumerate() {
            let path = self.settings.destination(&shipped.path, package).to_owned();
            // A folder stays a folder, and a symlink to one stays a symlink.
            let stays = match &shipped.kind {
                Kind::Folder => self.disk.leads_to_folder(&path),
                Kind::Symlink(target) => match self.disk.type_of(&path) {
                    Some(FileType::Symlink) => self.is_respelled(&path, target),
                    found => found == Some(FileType::Directory),
                },
                _ => false,
            };
            if !stays {
                if !self.claim(package, shipped, &mut placed)? {
                    continue;
                }
                let mut entry =
                    self.settings.adjust(Entry { path, ..shipped.clone() }, files, index);
                if let Some(first) = first_names.get(&files.originals[index]) {
                    entry.kind = Kind::HardLink(first.clone());
                }
                self.write(package, index, &entry)?;
                first_names.entry(files.originals[index]).or_insert(entry.path);
            }
            placed.owned.push(index);
        }
        Ok(placed)
    }

    /// Whether the symlink at `path` has a different target from `target` that leads to the same
    /// folder.
    fn is_respelled(&self, path: &Path, target: &[u8]) -> bool {
        let Ok(Some(found)) = self.disk.look(path) else { return false };
        let new = path.with_file_name(OsStr::from_bytes(target));
        let [old, new] = [path, new.as_path()].map(|path| self.disk.real_folder(path).ok());
        old.is_some() && old == new && found.entry.kind != Kind::Symlink(target.to_vec())
    }

    fn write(&self, package: &Package, index: usize, entry: &Entry) -> Result<()> {
        let path = entry.path.display();
        if self.disk.type_of(&entry.path) == Some(FileType::Directory) {
            let message = format!("{} ships /{path} as a file, but it is a folder", package.name);
            return Err(Error::input(message).help("remove the package").about(&package.name));
        }
        let placed = self.disk.place(entry, &mut package.files()?.content(index));
        placed.could_not(format_args!("install /{path} of {}", package.name))
    }

    /// False if an installed package replaces this one's file.
    fn claim(
        &mut self,
        package: &'a Package,
        entry: &'a Entry,
        placed: &mut Placed<'a>,
    ) -> Result<bool> {
        let replaces = |new: &Package, old: &Package| {
            covers(new.field("Replaces"), &old.name, old.field("Version"), self.architecture)
        };
        let destination = |package| self.settings.destination(&entry.path, package);
        let claims = self.claims.entry(&entry.path).or_default();
        let rival = claims.iter().position(|(other, kind)| {
            let is_same_link = matches!(kind, Kind::Symlink(_)) && **kind == entry.kind;
            other.name != package.name
                && destination(other) == destination(package)
                && !is_same_link
        });
        if let Some(at) = rival {
            let other = claims[at].0;
            if replaces(package, other) {
                claims.remove(at);
                placed.taken.push((other, &entry.path));
            } else if replaces(other, package) {
                return Ok(false);
            } else {
                let path = entry.path.display();
                let message = format!("{} and {} both ship /{path}", other.name, package.name);
                return Err(Error::input(message)
                    .help("neither replaces nor diverts the other's file, so remove one of them")
                    .about(&package.name));
            }
        }
        if entry.kind != Kind::Folder {
            claims.push((package, &entry.kind));
        }
        Ok(true)
    }
}

impl Settings {
    fn read(disk: &Disk) -> io::Result<Self> {
        let mut settings = Self::default();
        let diversions = disk.text("var/lib/dpkg/diversions")?;
        for [from, to, by] in diversions.lines().collect::<Vec<_>>().as_chunks().0 {
            let diversion = (inside_root(to.as_bytes())?, (*by).to_owned());
            settings.diversions.insert(inside_root(from.as_bytes())?, diversion);
        }
        for line in disk.text("var/lib/dpkg/statoverride")?.lines() {
            if let [user, group, mode, path] = line.splitn(4, ' ').collect::<Vec<_>>()[..]
                && let Ok(mode) = u32::from_str_radix(mode, 8)
            {
                let owner = [user.into(), group.into()];
                settings.overrides.insert(inside_root(path.as_bytes())?, (owner, mode));
            }
        }
        settings.ids = [ids_by_name(disk, "etc/passwd")?, ids_by_name(disk, "etc/group")?];
        Ok(settings)
    }

    fn destination<'p>(&'p self, path: &'p Path, package: &Package) -> &'p Path {
        self.diversions.get(path).filter(|(_, by)| *by != package.name).map_or(path, |(to, _)| to)
    }

    fn adjust(&self, mut entry: Entry, files: &Spool, index: usize) -> Entry {
        let overridden = self.overrides.get(&files.entries[index].path);
        if let Some(names) = overridden.map(|(names, _)| names).or(files.owner_names.get(&index)) {
            let id = |which: usize| match names[which].strip_prefix('#') {
                Some(number) => number.parse().ok(),
                None => self.ids[which].get(&names[which]).copied(),
            };
            let Owner { uid, gid } = entry.owner;
            entry.owner = Owner { uid: id(0).unwrap_or(uid), gid: id(1).unwrap_or(gid) };
        }
        entry.mode = overridden.map_or(entry.mode, |(_, mode)| mode & 0o7777);
        entry
    }
}
