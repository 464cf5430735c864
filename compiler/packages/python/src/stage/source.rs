//! The wheels of locked lines: fetched, or built from source in the sandbox with no network.

use std::fs::File;

use envc_error::{Context, Error, Result};
use envc_fetch::{Address, Hash};
use envc_image::{Command, Component, Entry, Kind, Owner, Tree};
use envc_packages::{git, public_addresses};
use envc_schema::lock::LockedPackage;
use envc_store::Digest;
use pep508_rs::pep440_rs::Version;
use serde_json::{Value, json};

use super::interpreter::Interpreter;
use super::venv::Venv;
use crate::index::{Index, Named, file_name};
use crate::platform::WheelName;
use crate::recipe::BACKEND;
use crate::recipe::lines::{self, Origin, RELOCK, damaged};
use crate::syntax;
use crate::wheel::Wheel;

/// A commit's files come with no history, from which these tools would take the version.
const VERSION_VARIABLES: [&str; 5] = [
    "PBR_VERSION",
    "PDM_BUILD_SCM_VERSION",
    "POETRY_DYNAMIC_VERSIONING_BYPASS",
    "SETUPTOOLS_SCM_PRETEND_VERSION",
    "UV_DYNAMIC_VERSIONING_BYPASS",
];
const LINES_SHOWN: usize = 40;

pub(super) struct Wheels<'a> {
    pub(super) interpreter: &'a Interpreter,
    pub(super) lines: &'a [LockedPackage],
}

impl Wheels<'_> {
    /// It also lists them in the bill of materials.
    pub(super) fn with_role(&self, tree: &mut Tree, role: &str) -> Result<Vec<Wheel>> {
        let mut wheels = Vec::new();
        for (line, digest, content) in self.fetch(tree, role)? {
            tree.list(Component::new(crate::PURL_TYPE, &line.name, &line.version, digest));
            wheels.push(match content {
                Some(content) if is_wheel(line) => self.open(line, content)?,
                content => self.build(tree, line, content)?,
            });
        }
        Ok(wheels)
    }

    /// A commit has no file.
    fn fetch(
        &self,
        tree: &Tree,
        role: &str,
    ) -> Result<Vec<(&LockedPackage, Digest, Option<File>)>> {
        let (fetcher, index) = (tree.fetcher(), Index::new(tree.fetcher()));
        let wanted = Vec::from_iter(self.lines.iter().filter(|line| line.archive == role));
        envc_fetch::each(&wanted, |&line| {
            if syntax::normalized(&line.name).as_ref() != Some(&line.name) {
                return Err(damaged(line));
            }
            let digest = || Digest::from_hex(&line.sha256).ok_or_else(|| damaged(line));
            let (blob, content) = match Origin::of(line)?.0 {
                Origin::Git(source) => {
                    return Ok((line, git::fetch(&source, fetcher)?.digest, None));
                }
                Origin::Index(file) => {
                    index.open(&line.name, &Named { file, digest: digest()? })?
                }
                Origin::Url(url) => {
                    // Only the gateway goes to a private address, and only with approval.
                    let is_public = || url.host_str().and_then(public_addresses).is_some();
                    fetcher.settings().hosts.check_download(&url)?;
                    let address = Address::parse(url.as_str()).map(Address::named_by_project);
                    let addresses = || Ok(Vec::from_iter(address.filter(|_| is_public())));
                    fetcher.by_hash(Hash::Sha256(digest()?), addresses)?.ok_or_else(|| {
                        Error::outside(format!("{url} is gone, or is not on the internet"))
                            .help(RELOCK)
                    })?
                }
            };
            Ok((line, blob.digest, Some(content)))
        })
    }

    fn open(&self, line: &LockedPackage, content: File) -> Result<Wheel> {
        let (file, target) = (file_name(&line.path), &self.interpreter.target);
        let fits = |name: WheelName| has_version(line, &name) && target.rank(&name).is_some();
        if !WheelName::parse(&file).is_some_and(fits) {
            let LockedPackage { name, version, .. } = line;
            let message = format!("the lock's {file} is not `{name}` {version} for {target}");
            return Err(Error::input(message).help(RELOCK));
        }
        Wheel::open(&line.name, &file, content)
    }

    /// Every path is the same in each build, since a compiler records them.
    fn build(&self, tree: &mut Tree, line: &LockedPackage, content: Option<File>) -> Result<Wheel> {
        let LockedPackage { name, version, .. } = line;
        let work = format!("{}/python/{name}", tree.temporary_folder().display());
        let [source, script, home, output] =
            ["source", "backend.py", "home", "wheel"].map(|part| format!("/{work}/{part}"));
        let (origin, subdirectory) = Origin::of(line)?;
        let mut variables = vec![("HOME", home.as_str()), ("TMPDIR", home.as_str())];
        if let Origin::Git(commit) = &origin {
            git::export(commit, tree, &source)?;
            variables.extend(VERSION_VARIABLES.map(|variable| (variable, version.as_str())));
        }
        if let Some(content) = content {
            let size = content.metadata().could_not("read from the store")?.len();
            tree.place("", &Entry::new(&source[1..], Kind::File { size }), content)?;
        }
        tree.place("", &Entry::new(&home[1..], Kind::Folder), std::io::empty())?;
        tree.write(&script[1..], BACKEND)?;

        let needed = self.fetch(tree, &lines::builds(name))?.into_iter();
        let needed =
            needed.map(|(one, _, content)| self.open(one, content.ok_or_else(|| damaged(one))?));
        let needed = needed.collect::<Result<Vec<_>>>()?;
        let folder = &format!("{work}/environment");
        let venv = Venv { tree, interpreter: self.interpreter, folder, owner: Owner::ROOT };
        venv.create(needed)?;
        let (python, about) = (venv.python(), direct_url(&origin, subdirectory));
        let arguments: &[&str] =
            &[&python, &script, "build", &source, subdirectory, &output, &about];
        let outcome = tree.run(Command { arguments, variables: &variables, folder: &home })?;

        let made = tree.names(&output[1..])?.into_iter().filter_map(|file| file.into_string().ok());
        let mut made = made.filter(|file| outcome.code == 0 && WheelName::parse(file).is_some());
        let found = made.find_map(|file| Some((tree.file(format!("{work}/wheel/{file}"))?, file)));
        let Some((content, file)) = found else {
            let start = outcome.output.len().saturating_sub(LINES_SHOWN);
            return Err(Error::outside(format!("`{name}` {version} could not be built from source"))
                .details(outcome.output.into_iter().skip(start))
                .help(
                    "the build has no network; add any compiler or library that it lacks, as in \
                     `apt gcc g++ libc6-dev make python3-dev`, or choose a version that has a wheel",
                ));
        };
        let is_locked = WheelName::parse(&file).is_some_and(|built| has_version(line, &built));
        if !is_locked && !matches!(origin, Origin::Git(_)) {
            let message = format!("the source of `{name}` {version} gave {file}");
            return Err(Error::input(message).help(envc_error::WRONG_FILE));
        }
        Wheel::open(name, &file, content)
    }
}

fn is_wheel(line: &LockedPackage) -> bool {
    file_name(&line.path).ends_with(".whl")
}

fn has_version(line: &LockedPackage, wheel: &WheelName) -> bool {
    let plain = wheel.version.clone().without_local();
    line.version.parse::<Version>().is_ok_and(|locked| locked == wheel.version || locked == plain)
}

/// What tells installers where a package came from (PEP 610). Empty for the index.
fn direct_url(origin: &Origin, subdirectory: &str) -> String {
    let mut about = match origin {
        Origin::Index(_) => return String::new(),
        Origin::Url(url) => json!({ "url": url.as_str(), "archive_info": {} }),
        Origin::Git(source) => {
            json!({ "url": source.url, "vcs_info": { "vcs": "git", "commit_id": source.commit } })
        }
    };
    if !subdirectory.is_empty() {
        about["subdirectory"] = Value::from(subdirectory);
    }
    about.to_string()
}
