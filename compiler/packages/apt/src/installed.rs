//! What a base image has installed.

use std::io::{self, Read};

use envc_deb::paragraphs;
use envc_error::{Error, Result};
use envc_schema::lock::LockedArchive;

use crate::Suite;
use crate::archive::OpenArchive;

/// The archive that its packages count as coming from. It never reaches a lock.
pub(crate) const ARCHIVE: &str = "base";
const STATUS: &str = "var/lib/dpkg/status";
/// The first is usually a link to the second.
const RELEASE_FILES: [&str; 2] = ["etc/os-release", "usr/lib/os-release"];
const LARGEST_FILE: u64 = 64 << 20;

pub struct Installed {
    pub suite: &'static Suite,
    status: String,
}

impl Installed {
    /// `layers` are tars, the highest first.
    pub fn read<'a>(layers: impl Iterator<Item = io::Result<Box<dyn Read + 'a>>>) -> Result<Self> {
        let refuse = |why: String| {
            Error::input(format!("`apt` needs a Debian or Ubuntu base, and {why}"))
                .about("image.from")
        };
        let (status, release) = files(layers).map_err(|error| {
            Error::outside(format!("a layer of the base cannot be read: {error}"))
                .about("image.from")
        })?;
        let status = status.ok_or_else(|| {
            refuse("this one has no dpkg database".into()).help("remove `apt`, or change the base")
        })?;
        let codename = release.iter().flat_map(|text| text.lines()).find_map(|line| {
            Some(line.strip_prefix("VERSION_CODENAME=")?.trim().trim_matches(['"', '\'']))
        });
        let suite = codename.and_then(Suite::named).ok_or_else(|| {
            let name: String = codename.unwrap_or("unknown").chars().take(40).collect();
            let known = Vec::from_iter(Suite::codenames()).join(", ");
            refuse(format!("this one's release is {name}")).help(format!("envc knows {known}"))
        })?;
        Ok(Self { suite, status })
    }

    pub(crate) fn archive(&self) -> OpenArchive {
        let is_installed = |fields: &envc_deb::Paragraph| {
            fields.get("Status").is_some_and(|status| status.ends_with(" ok installed"))
        };
        let text = |fields: envc_deb::Paragraph| {
            fields.fields().map(|(name, value)| format!("{name}: {value}\n")).collect::<String>()
                + "\n"
        };
        OpenArchive {
            locked: LockedArchive { name: ARCHIVE.into(), date: Default::default() },
            indexes: vec![paragraphs(&self.status).filter(is_installed).map(text).collect()],
            is_distribution: false,
            is_last_resort: false,
            warning: None,
        }
    }
}

fn files<'a>(
    layers: impl Iterator<Item = io::Result<Box<dyn Read + 'a>>>,
) -> io::Result<(Option<String>, Option<String>)> {
    let (mut status, mut release) = (None, None);
    for layer in layers {
        for file in tar::Archive::new(layer?).entries()? {
            let file = file?;
            let path = String::from_utf8_lossy(&file.path_bytes()).into_owned();
            let slot = match path.trim_start_matches("./").trim_start_matches('/') {
                STATUS => &mut status,
                path if RELEASE_FILES.contains(&path) => &mut release,
                _ => continue,
            };
            if slot.is_none() && file.header().entry_type().is_file() {
                let bytes = envc_store::read_start(file, LARGEST_FILE)?;
                *slot = Some(String::from_utf8_lossy(&bytes).into_owned());
            }
        }
        if status.is_some() && release.is_some() {
            break;
        }
    }
    Ok((status, release))
}
