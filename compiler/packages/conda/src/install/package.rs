//! One package's archive, and what its `info` folder says.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use envc_error::{Context, Error, Result, WRONG_FILE};
use envc_image::{Entry, read_archive, read_tar};
use envc_schema::lock::LockedPackage;
use envc_store::{Digest, Store};
use rattler_conda_types::Version;
use rattler_conda_types::package::{
    EntryPoint, FileMode, HasPrefix, IndexJson, LinkJson, NoArchLinks, PackageFile, PathType,
    PathsJson,
};
use serde::de::DeserializeOwned;

use crate::channel::is_plain;

const INFO: [&str; 5] = ["index.json", "paths.json", "link.json", "files", "has_prefix"];
const LARGEST_INFO: u64 = 256 << 20;

pub(super) struct CondaPackage {
    pub(super) locked: LockedPackage,
    pub(super) digest: Digest,
    pub(super) archive: Archive,
    pub(super) index: IndexJson,
    /// The same as its author wrote it, so that no library's version decides the record's bytes.
    pub(super) fields: serde_json::Map<String, serde_json::Value>,
    /// By their path in the archive. Nothing else in it is installed.
    pub(super) files: BTreeMap<PathBuf, Listed>,
    pub(super) entry_points: Vec<EntryPoint>,
}

pub(super) struct Listed {
    /// From the prefix.
    pub(super) target: PathBuf,
    pub(super) is_folder: bool,
    /// The prefix that it was built in, if it mentions that.
    pub(super) placeholder: Option<(String, FileMode)>,
}

pub(super) struct Archive {
    title: String,
    path: PathBuf,
    is_zip: bool,
}

impl CondaPackage {
    pub(super) fn open(
        locked: &LockedPackage,
        digest: Digest,
        subdir: &str,
        store: &Store,
    ) -> Result<Self> {
        let archive = Archive {
            title: format!("the conda package `{}` {}", locked.name, locked.version),
            path: store.blob_path(digest),
            is_zip: locked.path.ends_with(".conda"),
        };
        let mut info = BTreeMap::new();
        archive.read("info-", |entry, content| {
            let is_it = |name: &&str| entry.path.strip_prefix("info") == Ok(Path::new(name));
            if let Some(name) = INFO.into_iter().find(is_it) {
                let text = io::read_to_string(content.take(LARGEST_INFO));
                info.insert(name, text.map_err(|why| archive.refuse(why))?);
            }
            Ok(())
        })?;

        let index: Option<IndexJson> = archive.parse(&info, "index.json")?;
        let index = index.ok_or_else(|| archive.refuse("it has no info/index.json"))?;
        let (name, version) = (index.name.as_normalized(), index.version.to_string());
        let wrong = |own: String| Err(archive.refuse(own).help(WRONG_FILE));
        let is_version =
            locked.version.parse().is_ok_and(|it: Version| it == *index.version.version());
        let is_safe = is_plain(&format!("{name}{version}{}", index.build));
        if name != locked.name || !is_version || !is_safe {
            return wrong(format!("it calls itself `{name}` {version}"));
        }
        // The oldest packages do not say.
        let platforms = [&*locked.archive, index.subdir.as_deref().unwrap_or("noarch")];
        if let Some(other) = platforms.iter().find(|it| !["noarch", subdir].contains(it)) {
            return wrong(format!("it is for {other}, not for {subdir}"));
        }
        let entry_points = match archive.parse(&info, "link.json")? {
            Some(LinkJson { noarch: NoArchLinks::Python(python), .. }) => python.entry_points,
            _ => Vec::new(),
        };
        let fields = archive.parse(&info, "index.json")?.unwrap_or_default();
        let files = archive.list(&info)?;
        if files.contains_key(Path::new(&format!("bin/.{name}-pre-link.sh"))) {
            return Err(archive.refuse("it has a pre-link script, which envc does not run"));
        }
        Ok(Self { locked: locked.clone(), digest, archive, index, fields, files, entry_points })
    }
}

impl Archive {
    pub(super) fn refuse(&self, why: impl Display) -> Error {
        Error::outside(format!("{} is refused: {why}", self.title))
            .help("ask for another version of it, and tell whoever publishes it")
    }

    /// A `.conda` holds two tars, whose names start with `info-` and `pkg-`. A `.tar.bz2` is both.
    pub(super) fn read(
        &self,
        part: &str,
        take: impl FnMut(Entry, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let file = File::open(&self.path).could_not("read from the store")?;
        if !self.is_zip {
            return read_archive(&self.title, file, take);
        }
        let mut zip = zip::ZipArchive::new(BufReader::new(file)).map_err(|why| self.refuse(why))?;
        let name =
            zip.file_names().find(|name| name.starts_with(part) && name.ends_with(".tar.zst"));
        let name = name.map(str::to_owned);
        let name = name.ok_or_else(|| self.refuse(format_args!("it has no {part}*.tar.zst")))?;
        let member = zip.by_name(&name).map_err(|why| self.refuse(why))?;
        let tar = zstd::Decoder::new(member).map_err(|why| self.refuse(why))?;
        read_tar(&self.title, BufReader::with_capacity(256 << 10, tar), take)
    }

    fn parse<T: DeserializeOwned>(
        &self,
        info: &BTreeMap<&str, String>,
        name: &str,
    ) -> Result<Option<T>> {
        let parsed = info.get(name).map(|text| serde_json::from_str(text)).transpose();
        parsed.map_err(|why| self.refuse(format_args!("info/{name}: {why}")))
    }

    fn list(&self, info: &BTreeMap<&str, String>) -> Result<BTreeMap<PathBuf, Listed>> {
        let all: Vec<_> = match (self.parse(info, "paths.json")?, info.get("files")) {
            (Some(PathsJson { paths, .. }), _) => (paths.into_iter())
                .map(|entry| Listed {
                    target: entry.relative_path,
                    is_folder: entry.path_type == PathType::Directory,
                    placeholder: entry.prefix_placeholder.map(|it| (it.placeholder, it.file_mode)),
                })
                .collect(),
            // The oldest packages have two plain lists.
            (None, Some(files)) => {
                let marked = HasPrefix::from_str(info.get("has_prefix").map_or("", String::as_str));
                let marked = marked.map_err(|why| self.refuse(why))?.files.into_iter();
                let mut marked: BTreeMap<_, _> =
                    marked.map(|it| (it.relative_path, (it.prefix.into(), it.file_mode))).collect();
                let listed = |line: &str| Listed {
                    target: line.into(),
                    is_folder: false,
                    placeholder: marked.remove(Path::new(line)),
                };
                files.lines().filter(|line| !line.is_empty()).map(listed).collect()
            }
            (None, None) => return Err(self.refuse("it has no info/paths.json")),
        };
        if let Some(Listed { target, .. }) = all.iter().find(|file| !stays_below(&file.target)) {
            return Err(self.refuse(format_args!("`{}` leaves the root", target.display())));
        }
        Ok(all.into_iter().map(|file| (file.target.clone(), file)).collect())
    }
}

pub(super) fn stays_below(path: &Path) -> bool {
    path != "" && path.components().all(|part| matches!(part, Component::Normal(_)))
}
