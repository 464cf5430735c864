use std::collections::BTreeSet;

use envc_fetch::Address;
use envc_schema::model::{AptPackage, AptRepository, Base, Environment, Platform, RepositoryFile};
use envc_schema::{Disk, Files, Problem, Spanned};
use envc_store::Digest;

use crate::{Keyring, Suite};

const LARGEST_KEY_FILE: usize = 4 << 20;

/// All of a definition that decides its packages.
pub struct AptRequest {
    pub suite: &'static Suite,
    /// Replaces the pinned keys, for a mirror that signs the archive again.
    pub(crate) key: Option<Keyring>,
    pub(crate) repositories: Vec<ExtraRepository>,
    /// `name` or `name=version`.
    pub packages: BTreeSet<String>,
    pub architecture: &'static str,
    /// The image that the packages go on top of. It decides `suite`, which then is no input.
    pub base: Option<String>,
}

pub(crate) struct ExtraRepository {
    pub address: Address,
    /// One that ends in `/` is a folder of a flat repository.
    pub suite: String,
    pub components: BTreeSet<String>,
    pub key: Keyring,
}

impl AptRequest {
    pub fn of(environment: &Environment, platform: Platform) -> Result<Self, Vec<Problem>> {
        let (image, mut problems) = (&environment.image, Vec::new());
        let (suite, key, base) = match image.base.as_deref() {
            Some(Base::Distribution { suite, key, .. }) => {
                (Suite::named(suite), key.as_ref(), None)
            }
            Some(Base::From(image)) => (Some(Suite::UNKNOWN), None, Some(image.clone())),
            None => {
                let problem =
                    Problem::at(environment.name.span, "this environment has no base to build on");
                problems.push(problem.help("add `image { debian trixie }`"));
                (None, None, None)
            }
        };
        let key = key.and_then(|file| keyring(file).map_err(|problem| problems.push(problem)).ok());
        let repository = |written: &Spanned<AptRepository>| {
            let invalid = Problem::at(written.span, "this address is not a URL");
            Ok(ExtraRepository {
                key: keyring(&written.key)?,
                address: Address::parse(&written.url).ok_or(invalid.help("check its spelling"))?,
                suite: written.suite.clone(),
                components: written.components.iter().cloned().collect(),
            })
        };
        let all = image.repositories.iter().map(repository);
        let repositories = all.filter_map(|it| it.map_err(|it| problems.push(it)).ok()).collect();
        let packages = image.apt.iter().map(|package| requirement(package)).collect();
        let suite = suite.filter(|_| problems.is_empty()).ok_or(problems)?;
        Ok(Self { suite, key, repositories, packages, architecture: platform.architecture(), base })
    }

    /// Changes when the lock must. Order, comments and a key's encoding do not count.
    pub fn fingerprint(&self) -> Digest {
        let base =
            self.base.as_ref().map_or(self.suite.codename.into(), |image| format!("from {image}"));
        let mut lines = vec![format!("base {base} {}", self.architecture)];
        lines.extend(self.key.iter().map(|key| format!("key {}", key.identity())));
        lines.extend(self.named_repositories().map(|(_, repository)| repository.identity()));
        lines.extend(self.packages.iter().map(|package| format!("apt {package}")));
        Digest::of(lines.join("\n"))
    }

    /// The repositories under the names that a lock gives them, which hold no address.
    pub(crate) fn named_repositories(&self) -> impl Iterator<Item = (String, &ExtraRepository)> {
        let mut sorted: Vec<_> = self.repositories.iter().collect();
        sorted.sort_by_cached_key(|repository| repository.identity());
        (1..).zip(sorted).map(|(number, repository)| (format!("repository-{number}"), repository))
    }
}

impl ExtraRepository {
    fn identity(&self) -> String {
        let components = Vec::from_iter(self.components.iter().map(String::as_str)).join(",");
        let address = self.address.with_suffix("");
        format!("repository {address} {} {components} {}", self.suite, self.key.identity())
    }
}

/// As an error names it in its subject.
pub fn requirement(AptPackage { name, version }: &AptPackage) -> String {
    version.as_ref().map_or_else(|| name.clone(), |version| format!("{name}={version}"))
}

fn keyring(file: &Spanned<RepositoryFile>) -> Result<Keyring, Problem> {
    let refuse = |why: String| {
        Problem::at(file.span, format!("`{}` {why}", file.path))
            .help("save the repository's public key there, as from `gpg --export --armor`")
    };
    let bytes = Disk
        .read_whole(&file.absolute, LARGEST_KEY_FILE)
        .map_err(|error| refuse(format!("cannot be read: {error}")))?;
    let as_text = || Keyring::parse(envc_schema::decode(&bytes).ok()?.as_bytes());
    Keyring::parse(&bytes)
        .or_else(as_text)
        .ok_or_else(|| refuse("holds no OpenPGP public key".into()))
}
