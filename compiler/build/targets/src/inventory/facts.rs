//! The files in which an image says what it is and what it has.
//!
//! Packages ship broken metadata among their tests' data, so a file that names no package has none.

use std::collections::BTreeSet;
use std::io::Read;

use envc_deb::{Paragraph, paragraphs};
use envc_image::Compression;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Anything longer is a licence's text, and not its name.
const LONGEST_LICENCE: usize = 120;
const LARGEST_MANIFEST: u64 = 16 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Fact {
    Release(Release),
    Package(Package),
    Licences {
        deb: String,
        names: BTreeSet<String>,
    },
    /// A package of the distribution installed this file.
    Owned(String),
    Unread,
}

/// Such as `debian` and `13`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Release {
    pub id: String,
    pub version: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Package {
    /// A package URL's type.
    pub kind: String,
    pub name: String,
    pub version: String,
    pub architecture: Option<String>,
    /// The name and version of what a distribution built it from, which its advisories are about.
    pub source: Option<(String, String)>,
    pub licences: BTreeSet<String>,
}

type Reader = fn(&str, &[u8]) -> Vec<Fact>;

/// `None` for a file that says nothing of this.
pub(super) fn reader(path: &str) -> Option<Reader> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let above = folder.rsplit_once('/').map_or("", |(above, _)| above);
    Some(match (folder, name) {
        ("etc" | "usr/lib", "os-release") => release,
        ("var/lib/dpkg", "status") => dpkg,
        ("var/lib/dpkg/status.d", _) if !name.ends_with(".md5sums") => dpkg,
        ("var/lib/dpkg/info", _) if name.ends_with(".list") => dpkg_list,
        ("lib/apk/db" | "usr/lib/apk/db", "installed") => apk,
        ("var/lib/rpm" | "usr/lib/sysimage/rpm", "rpmdb.sqlite" | "Packages" | "Packages.db") => {
            unread
        }
        (_, "desc") if above == "var/lib/pacman/local" => unread,
        (_, "copyright") if above == "usr/share/doc" => copyright,
        (_, "package.json") => npm,
        (_, "Cargo.toml") if above == "opt/cargo/vendor" => cargo,
        (_, "METADATA") if folder.ends_with(".dist-info") => python,
        (_, "PKG-INFO") if folder.ends_with(".egg-info") => python,
        _ if name.ends_with(".egg-info") => python,
        _ if name.ends_with(".json") && folder.ends_with("conda-meta") => conda,
        _ if name.ends_with(".tgz") && folder.starts_with("opt/envc/npm/registry/") => npm_tarball,
        _ => return None,
    })
}

fn unread(_: &str, _: &[u8]) -> Vec<Fact> {
    vec![Fact::Unread]
}

fn release(_: &str, bytes: &[u8]) -> Vec<Fact> {
    let text = String::from_utf8_lossy(bytes);
    let get = |key: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?;
        Some(value.trim().trim_matches(['"', '\'']).to_owned())
    };
    let found = get("ID").zip(get("VERSION_ID").or_else(|| get("VERSION_CODENAME")));
    Vec::from_iter(found.map(|(id, version)| Fact::Release(Release { id, version })))
}

/// The packages of dpkg's database or of a control file, but for those whose files are gone.
pub(crate) fn debs(text: &str) -> Vec<Package> {
    let read = |fields: Paragraph| {
        let state = fields.get("Status").and_then(|status| status.rsplit(' ').next());
        let (name, version) = (fields.get("Package")?, fields.get("Version")?);
        let mut source = fields.get("Source").unwrap_or(name).split_whitespace();
        let source = (source.next()?, source.next().unwrap_or(version).trim_matches(['(', ')']));
        (!matches!(state, Some("not-installed" | "config-files"))).then(|| Package {
            architecture: fields.get("Architecture").map(Into::into),
            source: Some((source.0.into(), source.1.into())),
            ..Package::new("deb", name, version, [])
        })
    };
    paragraphs(text).filter_map(read).collect()
}

fn dpkg(_: &str, bytes: &[u8]) -> Vec<Fact> {
    debs(&String::from_utf8_lossy(bytes)).into_iter().map(Fact::Package).collect()
}

fn dpkg_list(_: &str, bytes: &[u8]) -> Vec<Fact> {
    String::from_utf8_lossy(bytes).lines().filter_map(owned).collect()
}

fn owned(path: &str) -> Option<Fact> {
    let is_metadata = ["/package.json", "/METADATA", "/PKG-INFO", ".egg-info"];
    let is_metadata = is_metadata.iter().any(|end| path.ends_with(end));
    is_metadata.then(|| Fact::Owned(path.trim_start_matches('/').into()))
}

/// Each line is a letter, a colon and a value. Files follow their folder.
fn apk(_: &str, bytes: &[u8]) -> Vec<Fact> {
    let mut facts = Vec::new();
    for record in String::from_utf8_lossy(bytes).split("\n\n") {
        let get = |start: &str| record.lines().find_map(|line| line.strip_prefix(start));
        let Some((name, version)) = get("P:").zip(get("V:")) else { continue };
        facts.push(Fact::Package(Package {
            architecture: get("A:").map(Into::into),
            source: Some((get("o:").unwrap_or(name).into(), version.into())),
            ..Package::new("apk", name, version, get("L:"))
        }));
        let mut folder = "";
        for line in record.lines() {
            folder = line.strip_prefix("F:").unwrap_or(folder);
            facts.extend(
                line.strip_prefix("R:").and_then(|name| owned(&format!("{folder}/{name}"))),
            );
        }
    }
    facts
}

/// The short names of a machine-readable file, or else the common licences that it points to.
fn copyright(path: &str, bytes: &[u8]) -> Vec<Fact> {
    let text = String::from_utf8_lossy(bytes);
    let fields = text.lines().filter_map(|line| line.strip_prefix("License:"));
    let names = fields.flat_map(|field| field.split(',')).flat_map(|part| part.split(" or "));
    let mut names = licences(names.flat_map(|part| part.split(" and ")));
    if names.is_empty() {
        let is_end = |c: char| !c.is_ascii_alphanumeric() && !".+-".contains(c);
        let pointers = text.split("/usr/share/common-licenses/").skip(1);
        names = licences(
            pointers.filter_map(|it| Some(it.split(is_end).next()?.trim_end_matches('.'))),
        );
    }
    Vec::from_iter(path.rsplit('/').nth(1).map(|deb| Fact::Licences { deb: deb.into(), names }))
}

fn npm(_: &str, bytes: &[u8]) -> Vec<Fact> {
    from_json("npm", bytes)
}

fn conda(_: &str, bytes: &[u8]) -> Vec<Fact> {
    from_json("conda", bytes)
}

fn from_json(kind: &str, bytes: &[u8]) -> Vec<Fact> {
    let read = || {
        let fields: Value = serde_json::from_str(&envc_schema::decode(bytes).ok()?).ok()?;
        // Old npm packages have an object, or a list of them.
        let all = fields["licenses"].as_array().into_iter().flatten().chain([&fields["license"]]);
        let names = all.filter_map(|each| each.as_str().or(each["type"].as_str()));
        Some(Package::new(kind, fields["name"].as_str()?, fields["version"].as_str()?, names))
    };
    found(read())
}

/// The package, and those that it bundles.
fn npm_tarball(_: &str, bytes: &[u8]) -> Vec<Fact> {
    let read = || {
        let mut facts = Vec::new();
        for member in tar::Archive::new(Compression::Gzip.decode(bytes).ok()?).entries().ok()? {
            let member = member.ok()?;
            let path = super::plain(&member.path().ok()?);
            let is_own = path.matches('/').count() == 1;
            if path.ends_with("/package.json") && (is_own || path.contains("/node_modules/")) {
                let mut manifest = Vec::new();
                member.take(LARGEST_MANIFEST).read_to_end(&mut manifest).ok()?;
                facts.extend(from_json("npm", &manifest));
            }
        }
        Some(facts)
    };
    // The lock lists the package in any case.
    read().unwrap_or_default()
}

fn cargo(_: &str, bytes: &[u8]) -> Vec<Fact> {
    let read = || {
        let manifest: toml::Table = str::from_utf8(bytes).ok()?.parse().ok()?;
        let get = |key: &str| manifest.get("package")?.get(key)?.as_str();
        Some(Package::new("cargo", get("name")?, get("version")?, get("license")))
    };
    found(read())
}

fn python(_: &str, bytes: &[u8]) -> Vec<Fact> {
    let text = String::from_utf8_lossy(bytes);
    let head = Vec::from_iter(text.lines().take_while(|line| !line.is_empty()));
    let all = |start: &'static str| head.iter().filter_map(move |line| line.strip_prefix(start));
    let classes = all("Classifier: License ::").filter_map(|class| class.rsplit("::").next());
    let choices =
        [licences(all("License-Expression:")), licences(classes), licences(all("License:"))];
    let licences = choices.into_iter().find(|names| !names.is_empty()).unwrap_or_default();
    let named = all("Name:").next().zip(all("Version:").next());
    found(
        named
            .map(|(name, version)| Package { licences, ..Package::new("pypi", name, version, []) }),
    )
}

fn found(package: Option<Package>) -> Vec<Fact> {
    let is_named = |package: &Package| !package.name.is_empty() && !package.version.is_empty();
    Vec::from_iter(package.filter(is_named).map(Fact::Package))
}

fn licences<'a>(names: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
    let is_name = |name: &&str| (1..=LONGEST_LICENCE).contains(&name.len()) && *name != "UNKNOWN";
    names.into_iter().map(str::trim).filter(is_name).map(Into::into).collect()
}

impl Package {
    pub(crate) fn new<'a>(
        kind: &str,
        name: &str,
        version: &str,
        licence_names: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let [kind, name, version] = [kind, name, version].map(|text| text.trim().to_owned());
        Self { kind, name, version, licences: licences(licence_names), ..Self::default() }
    }
}
