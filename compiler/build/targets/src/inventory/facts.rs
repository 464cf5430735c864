//! The files in which an image says what it is and what it has.

use std::collections::BTreeSet;

use envc_deb::{Paragraph, paragraphs};
use envc_packages::{InstalledPackage, licences};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Fact {
    Release(Release),
    Package(InstalledPackage),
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

type Reader = Box<dyn Fn(&str, &[u8]) -> Vec<Fact>>;

/// `None` for a file that says nothing of this.
pub(super) fn reader(path: &str) -> Option<Reader> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let above = folder.rsplit_once('/').map_or("", |(above, _)| above);
    let of_system = match (folder, name) {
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
        _ => {
            let read = envc_ecosystems::all().find_map(|it| it.inventory_reader(folder, name))?;
            let is_named = |it: &InstalledPackage| !it.name.is_empty() && !it.version.is_empty();
            return Some(Box::new(move |_, bytes| {
                read(bytes).into_iter().flatten().filter(is_named).map(Fact::Package).collect()
            }));
        }
    };
    Some(Box::new(of_system))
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
pub(crate) fn debs(text: &str) -> Vec<InstalledPackage> {
    let read = |fields: Paragraph| {
        let state = fields.get("Status").and_then(|status| status.rsplit(' ').next());
        let (name, version) = (fields.get("Package")?, fields.get("Version")?);
        let mut source = fields.get("Source").unwrap_or(name).split_whitespace();
        let source = (source.next()?, source.next().unwrap_or(version).trim_matches(['(', ')']));
        (!matches!(state, Some("not-installed" | "config-files"))).then(|| InstalledPackage {
            architecture: fields.get("Architecture").map(Into::into),
            source: Some((source.0.into(), source.1.into())),
            ..InstalledPackage::new("deb", name, version, [])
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
    let path = path.trim_start_matches('/');
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let mut repackaged = envc_ecosystems::all().filter(|it| it.is_repackaged());
    repackaged.find_map(|it| it.inventory_reader(folder, name)).map(|_| Fact::Owned(path.into()))
}

/// Each line is a letter, a colon and a value. Files follow their folder.
fn apk(_: &str, bytes: &[u8]) -> Vec<Fact> {
    let mut facts = Vec::new();
    for record in String::from_utf8_lossy(bytes).split("\n\n") {
        let get = |start: &str| record.lines().find_map(|line| line.strip_prefix(start));
        let Some((name, version)) = get("P:").zip(get("V:")) else { continue };
        facts.push(Fact::Package(InstalledPackage {
            architecture: get("A:").map(Into::into),
            source: Some((get("o:").unwrap_or(name).into(), version.into())),
            ..InstalledPackage::new("apk", name, version, get("L:"))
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
