//! One apt archive, from its signature down to the text of its package indexes.

mod pinned;

use envc_deb::decompress;
use envc_error::{Error, Result};
use envc_fetch::{Address, Fetcher};
use envc_schema::lock::LockedArchive;
use envc_store::{Blob, Store, read_start};
use jiff::Timestamp;

use crate::distribution::Pocket;
use crate::release::Release;
use crate::{AptRequest, AptSources, Keyring};
pub(crate) use pinned::pinned_keys;

const RELEASE_LIMIT: u64 = 16 << 20;
const INDEX_LIMIT: u64 = 512 << 20;
/// Unpacking a distribution's index is most of a lock's work, so its text is kept in the store.
const SMALLEST_KEPT_INDEX: usize = 4 << 20;
const UNPACKED: &str = "index";
const ADD_A_MIRROR: &str = "try again later, or use another mirror as well in ENVC_SOURCE_APT; \
    Ubuntu keeps arm64 on a server of its own, `ubuntu-ports`";

pub(crate) struct Archive<'a> {
    name: String,
    bases: Vec<Address>,
    suite: String,
    components: Vec<&'a str>,
    keys: &'a Keyring,
    is_distribution: bool,
    may_be_expired: bool,
    fetcher: &'a Fetcher<'a>,
}

/// A mirror, its release file, and the signature if that is apart.
type FoundRelease<'a> = (&'a Address, Vec<u8>, Option<Vec<u8>>);

pub(crate) struct OpenArchive {
    pub(crate) locked: LockedArchive,
    pub(crate) indexes: Vec<String>,
    pub(crate) is_distribution: bool,
    /// Backports and the like, used only when nothing else will do.
    pub(crate) is_last_resort: bool,
    pub(crate) warning: Option<String>,
}

pub(crate) fn archives<'a>(
    request: &'a AptRequest,
    distribution_keys: &'a Keyring,
    sources: &AptSources,
    fetcher: &'a Fetcher<'a>,
    now: Timestamp,
) -> Vec<Archive<'a>> {
    let pockets = Pocket::ALL.map(|pocket| Archive {
        name: pocket.name().into(),
        bases: sources.live(pocket, now),
        suite: pocket.of(request.suite),
        components: request.suite.distribution.components.to_vec(),
        keys: distribution_keys,
        is_distribution: true,
        may_be_expired: sources.allows_expired,
        fetcher,
    });
    let repositories = request.named_repositories().map(|(name, repository)| Archive {
        name,
        bases: vec![sources.reach(&repository.address)],
        suite: repository.suite.clone(),
        components: repository.components.iter().map(String::as_str).collect(),
        keys: &repository.key,
        is_distribution: false,
        may_be_expired: false,
        fetcher,
    });
    pockets.into_iter().chain(repositories).collect()
}

impl Archive<'_> {
    pub(crate) fn open(&self, architecture: &str, now: Timestamp) -> Result<OpenArchive> {
        let opened = self.first_mirror(|(base, document, detached)| {
            let verified = match detached {
                Some(signatures) => self.keys.verify_detached(&document, &signatures, now),
                None => self.keys.verify_inline(&document, now),
            };
            let text = verified.map_err(|why| self.refuse(base, &why).help(self.key_advice()))?;
            let release =
                Release::parse(&text).ok_or_else(|| self.refuse(base, "lists no SHA-256"))?;
            self.check_name(base, &release)?;
            let date = release.time("Date").ok_or_else(|| self.refuse(base, "has no date"))?;
            let warning = self.check_validity(base, &release, now)?;
            Ok(self.indexes(base, &release, architecture).map(|indexes| OpenArchive {
                locked: LockedArchive { name: self.name.clone(), date },
                warning,
                indexes,
                is_distribution: self.is_distribution,
                is_last_resort: release.says_yes("NotAutomatic"),
            }))
        });
        opened.map_err(|error| match self.bases.first() {
            Some(base) if !self.is_distribution => error.about(base),
            _ => error,
        })
    }

    fn is_flat(&self) -> bool {
        self.suite.ends_with('/')
    }

    fn folder(&self, base: &Address) -> Address {
        base.join(if self.is_flat() { "" } else { "dists" }).join_escaped(&self.suite)
    }

    /// Gives `open` each mirror's release in turn. Its outer error ends the search. Its inner one
    /// says that the mirror lacks an index: Ubuntu lists every architecture on each of its servers,
    /// and keeps arm64's files on only one.
    fn first_mirror<T>(&self, open: impl Fn(FoundRelease) -> Result<Result<T>>) -> Result<T> {
        let (mut first_lack, mut first_error) = (None, None);
        for base in &self.bases {
            let read = |name| self.fetcher.read(&self.folder(base).join(name), RELEASE_LIMIT);
            let inline = self.folder(base).join("InRelease").optional();
            let find = || match self.fetcher.read(&inline, RELEASE_LIMIT)? {
                Some(inline) => Ok(Some((base, inline, None))),
                None => match read("Release")? {
                    Some(plain) => Ok(Some((base, plain, read("Release.gpg")?))),
                    None => Ok(None),
                },
            };
            match find() {
                Ok(Some(found)) => match open(found)? {
                    Ok(opened) => return Ok(opened),
                    Err(error) => first_lack = first_lack.or(Some(error)),
                },
                Ok(None) => {}
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_lack.or(first_error).unwrap_or_else(|| {
            let lack = if self.bases.is_empty() { "is set for" } else { "has the suite" };
            Error::outside(format!("no package source {lack} `{}`", self.suite))
                .details(self.bases.iter().map(|base| format!("tried {}", self.folder(base))))
                .help(match self.is_distribution {
                    true => "set ENVC_SOURCE_APT to a mirror that has it; give several with spaces",
                    false => "check the repository's address and `suite`",
                })
        }))
    }

    fn refuse(&self, base: &Address, why: &str) -> Error {
        Error::outside(format!("the index of `{}` at {base} {why}", self.suite))
            .help("try again later, or use another mirror")
    }

    fn key_advice(&self) -> &'static str {
        match self.is_distribution {
            true => {
                "name another mirror in ENVC_SOURCE_APT; if yours signs the archive with its own \
                 key, add key=\"FILE\" to the base"
            }
            false => {
                "get the current key from the repository's owner, and check that `key` names it"
            }
        }
    }

    /// One key signs every release, so a mirror could pass off an old one as ours.
    fn check_name(&self, base: &Address, release: &Release) -> Result<()> {
        let names = ["Codename", "Suite"].map(|field| release.get(field));
        // Ubuntu gives all three pockets one Codename, and tells them apart by Suite.
        let is_other_pocket = names[1]
            .is_some_and(|suite| suite.contains('-') && suite != self.suite)
            && !self.suite.contains('-');
        if !self.is_distribution || (names.contains(&Some(&self.suite)) && !is_other_pocket) {
            return Ok(());
        }
        let found = names.into_iter().flatten().collect::<Vec<_>>().join(", ");
        Err(self.refuse(base, &format!("is that of another release ({found})")))
    }

    fn check_validity(
        &self,
        base: &Address,
        release: &Release,
        now: Timestamp,
    ) -> Result<Option<String>> {
        let Some(written) = release.get("Valid-Until") else { return Ok(None) };
        if release.time("Valid-Until").is_some_and(|until| until >= now) {
            return Ok(None);
        }
        let error = self.refuse(base, &format!("expired on {written}"));
        if self.may_be_expired {
            return Ok(Some(format!(
                "{error}; it is used because apt's Check-Valid-Until is off here"
            )));
        }
        Err(error
            .help("the mirror may be hiding security updates: check the clock, or use another"))
    }

    fn indexes(
        &self,
        base: &Address,
        release: &Release,
        architecture: &str,
    ) -> Result<Vec<String>> {
        let read = |folder: &str| self.index(base, release, folder);
        if self.is_flat() {
            return Ok(vec![read("")?.ok_or_else(|| self.refuse(base, "lists no Packages file"))?]);
        }
        let mut indexes = Vec::new();
        for component in &self.components {
            let before = indexes.len();
            indexes.extend(read(&format!("{component}/binary-{architecture}/"))?);
            if release.keeps_all_apart() {
                indexes.extend(read(&format!("{component}/binary-all/"))?);
            }
            if indexes.len() == before && !release.omits_as_empty(component, architecture) {
                let has = release.get("Components").unwrap_or("none");
                let error = self.refuse(base, &format!("has no `{component}` for {architecture}"));
                return Err(error.help(format!("its components are: {has}")));
            }
        }
        Ok(indexes)
    }

    /// `None` if the release lists no index in `folder`.
    fn index(&self, base: &Address, release: &Release, folder: &str) -> Result<Option<String>> {
        let (store, mut missing) = (self.fetcher.store(), None);
        let names = ["Packages.xz", "Packages.zst", "Packages.gz", "Packages"].into_iter();
        let listed =
            names.filter_map(|name| Some((name, release.file(&format!("{folder}{name}"))?)));
        let mut listed = listed.peekable();
        while let Some((name, blob)) = listed.next() {
            let at = self.folder(base).join_escaped(folder);
            // By hash first: the named file is replaced while a mirror syncs.
            let by_hash = at.join("by-hash/SHA256").join(&blob.digest.hex()).optional();
            let by_hash = release.says_yes("Acquire-By-Hash").then_some(by_hash);
            let named =
                if listed.peek().is_some() { at.join(name).optional() } else { at.join(name) };
            let addresses: Vec<_> = by_hash.into_iter().chain([named]).collect();
            let too_large = || self.refuse(base, "is larger than the limit of 512 MiB");
            if blob.size > INDEX_LIMIT {
                return Err(too_large());
            }
            if let Some(text) = unpacked_before(blob, store) {
                return Ok(Some(text));
            }
            let Some(file) = self.fetcher.blob(blob, &addresses, &|_| {})? else {
                let error = self.refuse(base, &format!("lists {folder}{name}, which is missing"));
                missing = Some(if self.is_distribution { error.help(ADD_A_MIRROR) } else { error });
                continue;
            };
            let bytes = decompress(name, file).and_then(|text| read_start(text, INDEX_LIMIT + 1));
            let bytes =
                bytes.map_err(|why| self.refuse(base, &format!("cannot be unpacked: {why}")))?;
            if bytes.len() as u64 > INDEX_LIMIT {
                return Err(too_large());
            }
            let text = String::from_utf8(bytes)
                .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
            if text.len() >= SMALLEST_KEPT_INDEX {
                store.put_record(UNPACKED, blob.digest, &store.put(text.as_bytes())?)?;
            }
            return Ok(Some(text));
        }
        missing.map_or(Ok(None), Err)
    }
}

fn unpacked_before(packed: Blob, store: &Store) -> Option<String> {
    let text: Blob = store.record(UNPACKED, packed.digest)?;
    let mut bytes = Vec::with_capacity(text.size.min(INDEX_LIMIT) as usize);
    store.copy_verified(text, &mut bytes).ok()?;
    String::from_utf8(bytes).ok()
}
