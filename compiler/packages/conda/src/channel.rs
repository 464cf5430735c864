//! The channels' indexes. Each is unpacked to a scratch file, and only the records that a solve can
//! reach are parsed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use envc_error::{Context, Error, Result};
use envc_fetch::{Address, Fetcher};
use rattler_conda_types::{PackageRecord, RepoDataRecord};
use url::Url;

use crate::scan::Scanner;

const LARGEST_DOWNLOAD: u64 = 512 << 20;
const LARGEST_INDEX: u64 = 4 << 30;
const LARGEST_RECORD: u64 = 1 << 20;
pub(crate) const CHECK_SOURCE: &str = "check ENVC_SOURCE_CONDA, or `source conda` in config.kdl";

/// In order of priority.
pub(crate) struct Channels(Vec<Vec<Index>>);

/// A file's name, and where its record is.
type Place = (Box<str>, Range<u64>);

/// One folder of a channel.
struct Index {
    subdir: &'static str,
    text: File,
    /// By package.
    places: BTreeMap<String, Vec<Place>>,
}

impl Channels {
    pub(crate) fn read(all: &[Address], subdir: &'static str, fetcher: &Fetcher) -> Result<Self> {
        let read = |channel: &Address| {
            let read = |subdir: &&'static str| Index::read(channel, subdir, fetcher);
            let found = envc_fetch::each(&[subdir, "noarch"], read)?;
            if found.iter().all(Option::is_none) {
                // Every channel has this file, so a 403 for it is a refusal.
                fetcher.read(&channel.join("noarch/repodata.json"), LARGEST_DOWNLOAD)?;
                let message = format!("{channel} is not a conda channel: it has no repodata.json");
                return Err(Error::outside(message).help(CHECK_SOURCE));
            }
            Ok(found.into_iter().flatten().collect())
        };
        all.iter().map(read).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flatten().flat_map(|index| index.places.keys())
    }

    /// The records of `names`, and of all that any of those may need.
    pub(crate) fn reachable(&self, mut names: Vec<String>) -> Result<Vec<RepoDataRecord>> {
        let (mut seen, mut records) = (BTreeSet::new(), Vec::new());
        while let Some(name) = names.pop() {
            if !seen.insert(name.clone()) {
                continue;
            }
            // The first channel that has a name keeps it, so a later one cannot slip a package in.
            let has = |index: &Index| index.places.contains_key(&name);
            for index in self.0.iter().find(|all| all.iter().any(has)).into_iter().flatten() {
                for record in index.records(&name).could_not("read a scratch file")? {
                    let needed = record.package_record.depends.iter().map(|spec| name_in(spec));
                    names.extend(needed.filter(|name| !seen.contains(*name)).map(str::to_owned));
                    records.push(record);
                }
            }
        }
        // Mirrors list the same files in different orders.
        records.sort_by(|a, b| a.url.cmp(&b.url));
        Ok(records)
    }
}

/// The package that a match specification is about.
pub(crate) fn name_in(spec: &str) -> &str {
    spec.split([' ', '=', '<', '>', '!', '~', '[']).next().unwrap_or_default()
}

impl Index {
    fn read(channel: &Address, subdir: &'static str, fetcher: &Fetcher) -> Result<Option<Self>> {
        for suffix in [".zst", ".bz2", ""] {
            let address = channel.join(&format!("{subdir}/repodata.json{suffix}")).optional();
            let Some(bytes) = fetcher.read(&address, LARGEST_DOWNLOAD)? else { continue };
            let damaged = |cause: io::Error| {
                Error::outside(format!("{address} is damaged: {cause}"))
                    .help(format!("try again later, or {CHECK_SOURCE}"))
            };
            let plain: Box<dyn Read> = match suffix {
                ".zst" => Box::new(zstd::Decoder::with_buffer(&bytes[..]).map_err(damaged)?),
                ".bz2" => Box::new(bzip2::bufread::MultiBzDecoder::new(&bytes[..])),
                _ => Box::new(&bytes[..]),
            };
            let mut text = tempfile::tempfile_in(fetcher.store().scratch())
                .could_not("make a scratch file")?;
            let (mut scanner, mut places) = (Scanner::default(), BTreeMap::<_, Vec<Place>>::new());
            let mut note = |file: &str, place: Range<u64>| {
                if let Some(name) = file.rsplitn(3, '-').nth(2) {
                    places.entry(name.to_owned()).or_default().push((file.into(), place));
                }
            };
            let (mut plain, mut buffer) = (plain.take(LARGEST_INDEX), vec![0; 256 << 10]);
            while let count @ 1.. = plain.read(&mut buffer).map_err(damaged)? {
                scanner.scan(&buffer[..count], &mut note).map_err(damaged)?;
                text.write_all(&buffer[..count]).could_not("write a scratch file")?;
            }
            scanner.finish().map_err(damaged)?;
            return Ok(Some(Self { subdir, text, places }));
        }
        Ok(None)
    }

    /// Large channels hold a few malformed records, which are no candidates.
    fn records(&self, name: &str) -> io::Result<Vec<RepoDataRecord>> {
        let mut records = Vec::new();
        for (file, place) in self.places.get(name).into_iter().flatten() {
            let mut json = vec![0; (place.end - place.start).min(LARGEST_RECORD) as usize];
            (&self.text).seek(SeekFrom::Start(place.start))?;
            (&self.text).read_exact(&mut json)?;
            records.extend(self.record(name, file, &json));
        }
        Ok(records)
    }

    fn record(&self, name: &str, file: &str, json: &[u8]) -> Option<RepoDataRecord> {
        let mut package_record: PackageRecord = serde_json::from_slice(json).ok()?;
        if package_record.name.as_normalized() != name || !is_plain(file) {
            return None;
        }
        package_record.subdir = self.subdir.into();
        // No real address, so that none can reach a message or decide a tie.
        let url = Url::parse(&format!("file:///{}/{file}", self.subdir)).ok()?;
        Some(RepoDataRecord { package_record, identifier: file.parse().ok()?, url, channel: None })
    }
}

/// Whether a package's name or file name is safe as one part of a path.
pub(crate) fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c))
}
