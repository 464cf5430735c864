//! The machine's Python index, through the simple API.

mod page;

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use envc_error::{Error, Result};
use envc_fetch::{Address, FetchSettings, Fetcher, Hash};
use envc_packages::{HostEnvironment, addresses, netrc, trusted_folder};
use envc_store::{Blob, Digest};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::sources::Indexes;
pub(crate) use page::Listed;

const ACCEPT: &str = "application/vnd.pypi.simple.v1+json, \
    application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1";
const LARGEST_PAGE: u64 = 128 << 20;
/// The file names that belong to a set of hashes.
const RECORD_KIND: &str = "python-files";
const ANOTHER_INDEX: &str = "check the name and version, or name an index that has it in \
    ENVC_SOURCE_PYTHON or config.kdl; an index that a project's files name is never asked";

pub(crate) struct Index<'a> {
    fetcher: &'a Fetcher<'a>,
    /// The default one is the last.
    roots: OnceLock<Result<Vec<Address>>>,
    /// By index and package.
    pages: Mutex<BTreeMap<(usize, String), Option<Page>>>,
}

type Page = Arc<[Listed]>;

/// One file of a package.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Named {
    pub(crate) file: String,
    pub(crate) digest: Digest,
}

impl<'a> Index<'a> {
    /// The machine's, which is looked up only when the store lacks something.
    pub(crate) fn new(fetcher: &'a Fetcher<'a>) -> Self {
        Self { fetcher, roots: OnceLock::new(), pages: Mutex::default() }
    }

    #[cfg(test)]
    pub(crate) fn at(fetcher: &'a Fetcher<'a>, roots: Vec<Address>) -> Self {
        Self { roots: Ok(roots).into(), ..Self::new(fetcher) }
    }

    /// Every file of `package`, whose name is normalized. The first index that has the name keeps
    /// it, so that nobody can stand in for a private package by publishing its name.
    pub(crate) fn files(&self, package: &str) -> Result<Page> {
        let first = (0..self.roots()?.len()).find_map(|at| self.page(at, package).transpose());
        first.unwrap_or_else(|| Err(absent(package)))
    }

    /// The first page that `will_do`, or else the last. Only for files whose hashes are known.
    fn files_like(&self, package: &str, will_do: impl Fn(&Page) -> bool) -> Result<Page> {
        let (mut last, mut failure) = (None, None);
        for at in 0..self.roots()?.len() {
            match self.page(at, package) {
                Ok(Some(page)) if will_do(&page) => return Ok(page),
                Ok(page) => last = page.or(last),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or_else(|| last.ok_or_else(|| absent(package)), Err)
    }

    fn page(&self, at: usize, package: &str) -> Result<Option<Page>> {
        let pages = || self.pages.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (at, package.to_owned());
        if let Some(page) = pages().get(&key) {
            return Ok(page.clone());
        }
        let address = self.roots()?[at].join(package).with_suffix("/");
        let parse = |(bytes, found_at): (Vec<u8>, Url)| {
            let listed = page::parse(
                &String::from_utf8_lossy(&bytes),
                &found_at,
                &address.clone().into_url(),
            );
            listed.map(Page::from).ok_or_else(|| {
                Error::outside(format!("{address} is not a page of a Python index")).help(
                    "set ENVC_SOURCE_PYTHON to an index's address, which often ends in /simple",
                )
            })
        };
        let page =
            self.fetcher.read_page(&address, ACCEPT, LARGEST_PAGE)?.map(parse).transpose()?;
        pages().insert(key, page.clone());
        Ok(page)
    }

    /// The files that have these hashes. All must be known, or else a mirror that lacks the best
    /// one would give another image.
    pub(crate) fn names(&self, package: &str, hashes: &[Digest]) -> Result<Vec<Named>> {
        let (store, key) = (self.fetcher.store(), Digest::of(format!("{package} {hashes:?}")));
        if let Some(known) = store.record(RECORD_KIND, key) {
            return Ok(known);
        }
        let files = self.files_like(package, |page| hashes.iter().all(|hash| has(page, *hash)))?;
        let named = hashes.iter().map(|&digest| {
            let file = files.iter().find(|file| file.digest == Some(digest)).ok_or_else(|| {
                let message =
                    format!("the Python index lists no file of `{package}` with {digest}");
                Error::input(message).help(
                    "generate the hashes again, or name an index that lists each file with its \
                     SHA-256 in ENVC_SOURCE_PYTHON",
                )
            })?;
            Ok(Named { file: file.name.clone(), digest })
        });
        let named = named.collect::<Result<Vec<_>>>()?;
        store.put_record(RECORD_KIND, key, &named)?;
        Ok(named)
    }

    /// From the store, or else from where the index says that it is.
    pub(crate) fn open(&self, package: &str, wanted: &Named) -> Result<(Blob, File)> {
        let found = self.fetcher.by_hash(Hash::Sha256(wanted.digest), || {
            let files = self.files_like(package, |page| has(page, wanted.digest))?;
            let same = files.iter().filter(|file| file.name == wanted.file);
            let (host, mut urls) =
                (HostEnvironment::current(), Vec::from_iter(same.map(|file| file.url.clone())));
            // The index chose these, so it must not be able to have a login sent in the clear.
            let mut secure = urls.iter_mut().filter(|url| url.scheme() == "https");
            secure.try_for_each(|url| netrc::add_login(url, &host))?;
            Ok(addresses(&urls))
        })?;
        found.ok_or_else(|| {
            Error::outside(format!("the Python index lacks {}", wanted.file)).help(ANOTHER_INDEX)
        })
    }

    fn roots(&self) -> Result<&[Address]> {
        let find = || Indexes::find(&HostEnvironment::current(), self.fetcher.settings());
        self.roots.get_or_init(|| Ok(find()?.in_order())).as_deref().map_err(Error::clone)
    }
}

fn has(page: &Page, digest: Digest) -> bool {
    page.iter().any(|file| file.digest == Some(digest))
}

fn absent(package: &str) -> Error {
    Error::input(format!("the Python index has no package `{package}`")).help(ANOTHER_INDEX)
}

/// The top folder of an index's files, which may be on another server, if the index answers.
pub(crate) fn download_folder(index: &Url, settings: &FetchSettings) -> Option<Url> {
    // Every general index has pip itself.
    let address = Address::parse(index.as_str())?.join("pip").with_suffix("/");
    let (bytes, found_at) =
        envc_fetch::Http::new(settings).peek_page(&address, ACCEPT, LARGEST_PAGE)?;
    let file =
        page::parse(&String::from_utf8_lossy(&bytes), &found_at, &address.into_url())?.pop()?.url;
    let top = file.path_segments()?.next()?;
    trusted_folder(index, &format!("{}/{top}", file.origin().ascii_serialization()))
}

/// The last component of a URL or path, decoded.
pub(crate) fn file_name(link: &str) -> String {
    let last = link.split(['#', '?']).next().and_then(|path| path.rsplit('/').next());
    percent_encoding::percent_decode_str(last.unwrap_or_default()).decode_utf8_lossy().into()
}
