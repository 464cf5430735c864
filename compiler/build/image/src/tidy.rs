//! Keeps out of the image what scripts make that is random, secret, or about the builder.
//!
//! The book's page on reproducibility lists this table, and a test keeps the two the same.

use std::io;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};
use envc_schema::matches_glob;

use crate::disk::Disk;
use crate::entry::{Entry, Kind};

pub(crate) const DEBCONF_ANSWERS: (&str, &str) =
    ("DEBCONF_DB_OVERRIDE", "File{filename:/run/envc-debconf readonly:true}");
const LARGEST_KEY_FILE: u64 = 64 << 10;

/// Whether a file comes from a package or an earlier stage, and so stays.
type IsGiven<'a> = &'a dyn Fn(&Path) -> bool;

enum Action {
    /// This file exists only while scripts run.
    Prevent {
        mode: u32,
        content: &'static str,
    },
    Remove,
    Empty,
    Undate,
    /// Removes the symlinks here whose target has this name.
    Unlink(&'static str),
}

use Action::{Empty, Prevent, Remove, Undate, Unlink};

/// A `*` stands for any part of the last name. Files that a package ships are left alone.
const TABLE: &[(&str, Action, &str)] = &[
    (
        "usr/sbin/policy-rc.d",
        Prevent { mode: 0o755, content: "#!/bin/sh\nexit 101\n" },
        "no service starts",
    ),
    (
        "etc/postgresql-common/createcluster.d/envc.conf",
        Prevent { mode: 0o644, content: "create_main_cluster = false\n" },
        "PostgreSQL makes no first cluster, which has a random id",
    ),
    (
        "run/envc-debconf",
        Prevent {
            mode: 0o644,
            content: "Name: man-db/auto-update\nTemplate: man-db/auto-update\nValue: false\nOwners: man-db\n",
        },
        "man-db makes no index, which holds times",
    ),
    ("etc/ssh/ssh_host_*", Remove, "private keys; make them with `ssh-keygen -A`"),
    (
        "etc/ssl/private/ssl-cert-snakeoil.key",
        Remove,
        "a private key; make it with `make-ssl-cert generate-default-snakeoil`",
    ),
    ("etc/ssl/certs/ssl-cert-snakeoil.pem", Remove, "that key's certificate"),
    ("etc/ssl/certs/*.0", Unlink("ssl-cert-snakeoil.pem"), "the link to that certificate"),
    ("etc/ssl/certs/java/cacerts", Undate, "Java dates each certificate by the clock"),
    ("etc/machine-id", Empty, "a random id"),
    ("var/lib/dbus/machine-id", Remove, "a random id"),
    ("var/cache/ldconfig/aux-cache", Remove, "inode numbers and times"),
    ("var/cache/fontconfig/*.cache-*", Remove, "times; rebuilt on first use"),
    ("var/cache/debconf/*-old", Remove, "backups"),
    ("var/lib/dpkg/*-old", Remove, "backups"),
    ("var/log/alternatives.log", Remove, "times"),
    ("var/log/dpkg.log", Remove, "times"),
    ("var/log/*", Empty, "times"),
    ("tmp/*", Remove, "leftovers"),
    ("var/tmp/*", Remove, "leftovers"),
];

pub(crate) fn prevent(disk: &Disk) -> Result<()> {
    for (path, action, _) in TABLE {
        if let (Prevent { mode, content }, None) = (action, disk.type_of(path)) {
            disk.write(path, *mode, content.as_bytes()).could_not(format_args!("write /{path}"))?;
        }
    }
    Ok(())
}

/// Returns a warning for each private key that the table did not foresee.
pub(crate) fn clean(disk: &Disk, is_given: IsGiven) -> Result<Vec<String>> {
    apply_table(disk, TABLE.iter(), is_given)
        .and_then(|()| remove_private_keys(disk, is_given))
        .could_not("clean up the image")
}

/// Applies only the rows that remove, empty or rewrite. A step may create other keys on purpose.
pub(crate) fn clean_after_step(disk: &Disk, is_given: IsGiven) -> Result<()> {
    let rows = TABLE.iter().filter(|(_, action, _)| !matches!(action, Prevent { .. }));
    apply_table(disk, rows, is_given).could_not("clean up the image")
}

fn apply_table<'a>(
    disk: &Disk,
    rows: impl Iterator<Item = &'a (&'a str, Action, &'a str)>,
    is_given: IsGiven,
) -> io::Result<()> {
    for (pattern, action, _) in rows {
        matching(disk, pattern)?.iter().try_for_each(|path| apply(disk, action, path, is_given))?;
    }
    Ok(())
}

fn apply(disk: &Disk, action: &Action, path: &Path, is_given: IsGiven) -> io::Result<()> {
    let Some(entry) = disk.look(path)?.map(|found| found.entry) else { return Ok(()) };
    match (action, &entry.kind) {
        (Empty, Kind::Folder) => disk
            .names(path)?
            .iter()
            .try_for_each(|name| apply(disk, action, &path.join(name), is_given)),
        _ if is_given(path) => Ok(()),
        (Prevent { .. }, _) => {
            // With it go the folders that were made only to hold it.
            let mut folders =
                path.ancestors().skip(1).take_while(|p| p.parent().is_some() && !is_given(p));
            disk.remove(path)?;
            folders.try_for_each(|folder| {
                if disk.names(folder)?.is_empty() { disk.remove(folder) } else { Ok(()) }
            })
        }
        (Remove, _) => disk.remove(path),
        (Unlink(name), Kind::Symlink(target)) if target.ends_with(name.as_bytes()) => {
            disk.remove(path)
        }
        (Empty, Kind::File { .. }) => {
            disk.place_empty(&Entry { kind: Kind::File { size: 0 }, ..entry })
        }
        (Undate, Kind::File { .. }) => {
            let mut store = Vec::new();
            io::Read::read_to_end(&mut disk.file(path)?, &mut store)?;
            crate::keystore::undated(&store)
                .map_or(Ok(()), |same_size| disk.place(&entry, &mut &same_size[..]))
        }
        _ => Ok(()),
    }
}

fn matching(disk: &Disk, pattern: &str) -> io::Result<Vec<PathBuf>> {
    let (folder, name) = pattern.rsplit_once('/').unwrap_or(("", pattern));
    if !name.contains('*') {
        return Ok(vec![pattern.into()]);
    }
    let names = disk.names(Path::new(folder))?.into_iter();
    let names = names.filter(|candidate| matches_glob(name, &candidate.to_string_lossy()));
    Ok(names.map(|name| Path::new(folder).join(name)).collect())
}

/// Everyone who can pull an image would have its keys.
fn remove_private_keys(disk: &Disk, is_given: IsGiven) -> io::Result<Vec<String>> {
    let mut warnings = Vec::new();
    for folder in ["etc", "var", "root", "home", "opt", "srv", "run", "usr/local"] {
        for entry in disk.scan(Path::new(folder))?.into_iter().map(|found| found.entry) {
            let is_candidate = (1..=LARGEST_KEY_FILE).contains(&entry.size())
                && !is_given(&entry.path)
                && !entry.path.starts_with("var/lib/dpkg");
            let begins_key =
                |line: &str| line.starts_with("-----BEGIN ") && line.contains("PRIVATE KEY");
            if is_candidate && disk.text(&entry.path)?.lines().any(begins_key) {
                disk.remove(&entry.path)?;
                let path = entry.path.display();
                warnings.push(format!(
                    "a script made the private key /{path}, which is left out of the image"
                ));
            }
        }
    }
    Ok(warnings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_book_lists_the_whole_table() {
        let page = include_str!("../../../../book/src/reproducibility.md");
        let row = |(path, action, why): &(&str, Action, &str)| {
            let verb = match action {
                Prevent { .. } => "present while scripts run",
                Remove | Unlink(_) => "removed",
                Empty => "emptied",
                Undate => "rewritten without dates",
            };
            format!("| `/{path}` | {verb} | {why} |\n")
        };
        let table: String = TABLE.iter().map(row).collect();
        assert!(page.contains(&format!("---|\n{table}\n")), "the page should have:\n{table}");
    }
}
