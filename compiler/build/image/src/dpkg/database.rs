//! What `dpkg --unpack` leaves in `/var/lib/dpkg`.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::{self, BufRead, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use envc_deb::paragraphs;
use md5::{Digest, Md5};

use super::files::Placed;
use crate::disk::Disk;
use crate::entry::{Entry, Kind, inside_root};
use crate::package::Package;
use crate::package::spool::Spool;

const FOLDER: &str = "var/lib/dpkg";
/// Only dpkg may set these fields, so a package's own values are dropped.
const STATE_FIELDS: [&str; 5] =
    ["Status", "Config-Version", "Conffiles", "Triggers-Pending", "Triggers-Awaited"];

pub(super) struct Database<'a> {
    disk: &'a Disk<'a>,
    state: &'static str,
    /// The paths on which some package has a file trigger.
    watched: BTreeSet<String>,
}

impl<'a> Database<'a> {
    /// Without dpkg there is nothing left to do after unpacking.
    pub(super) fn create(disk: &'a Disk<'a>, has_dpkg: bool) -> io::Result<Self> {
        disk.write(format!("{FOLDER}/info/format"), 0o644, b"1\n")?;
        disk.write(format!("{FOLDER}/triggers/Unincorp"), 0o644, b"")?;
        disk.place_empty(&Entry::new(format!("{FOLDER}/updates"), Kind::Folder))?;
        let state = if has_dpkg { "unpacked" } else { "installed" };
        Ok(Self { disk, state, watched: BTreeSet::new() })
    }

    pub(super) fn add(&mut self, package: &Package, placed: &Placed) -> io::Result<()> {
        for (name, (mode, bytes)) in &package.control_files {
            if name != "control" {
                self.disk.write(info_path(package, name), *mode, bytes)?;
            }
        }
        let owned = || placed.owned.iter().map(|index| (*index, &placed.files.entries[*index]));
        let list = owned().flat_map(|(_, entry)| list_line(&entry.path));
        let list: Vec<_> = list_line(Path::new(".")).into_iter().chain(list).collect();
        self.disk.write(info_path(package, "list"), 0o644, &list)?;
        if !package.control_files.contains_key("md5sums") {
            let mut sums = Vec::new();
            for (index, entry) in owned().filter(|(_, it)| matches!(it.kind, Kind::File { .. })) {
                let (sum, path) = (md5(placed.files, index)?, entry.path.as_os_str().as_bytes());
                sums.extend([sum.as_bytes(), b"  ", path, b"\n"].concat());
            }
            self.disk.write(info_path(package, "md5sums"), 0o644, &sums)?;
        }
        for (other, path) in &placed.taken {
            self.remove_from_list(other, path)?;
        }
        self.disk
            .append(format!("{FOLDER}/status"), self.paragraph(package, placed)?.as_bytes())?;
        self.activate_triggers(owned().map(|(_, entry)| entry.path.as_path()))?;
        self.register_triggers(package)
    }

    fn remove_from_list(&self, package: &Package, path: &Path) -> io::Result<()> {
        let (list_path, struck, mut list) =
            (info_path(package, "list"), list_line(path), Vec::new());
        self.disk.file(&list_path)?.read_to_end(&mut list)?;
        let kept: Vec<_> =
            list.split_inclusive(|byte| *byte == b'\n').filter(|line| *line != struck).collect();
        self.disk.write(list_path, 0o644, &kept.concat())
    }

    fn paragraph(&self, package: &Package, placed: &Placed) -> io::Result<String> {
        let mut text = String::new();
        for (name, value) in paragraphs(&package.control).take(1).flat_map(|it| it.fields()) {
            if !STATE_FIELDS.iter().any(|field| field.eq_ignore_ascii_case(name)) {
                let _ = writeln!(text, "{name}: {value}");
            }
        }
        let _ = writeln!(text, "Status: install ok {}", self.state);

        // Conffiles are in place with their hashes, so `--configure` has nothing to do for them.
        let mut heading = "Conffiles:\n";
        let conffiles = package.control_text("conffiles");
        for line in conffiles.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let record = match line.strip_prefix("remove-on-upgrade ") {
                Some(path) => format!("{} newconffile remove-on-upgrade", path.trim()),
                None => {
                    let path = inside_root(line.as_bytes())?;
                    match placed
                        .owned
                        .iter()
                        .find(|index| placed.files.entries[**index].path == path)
                    {
                        Some(index) => format!("{line} {}", md5(placed.files, *index)?),
                        None => continue,
                    }
                }
            };
            let _ = writeln!(text, "{} {record}", std::mem::take(&mut heading));
        }
        Ok(text + "\n")
    }

    /// Tells dpkg, as `dpkg-trigger` would, of new files under watched paths. It handles the
    /// `activate` directives itself, when it configures the package.
    fn activate_triggers<'p>(&self, paths: impl Iterator<Item = &'p Path>) -> io::Result<()> {
        let touched =
            paths.flat_map(Path::ancestors).filter_map(|path| self.watched.get(path.to_str()?));
        let lines: String =
            BTreeSet::from_iter(touched).into_iter().map(|path| format!("/{path} -\n")).collect();
        self.disk.append(format!("{FOLDER}/triggers/Unincorp"), lines.as_bytes())
    }

    fn register_triggers(&mut self, package: &Package) -> io::Result<()> {
        for line in package.control_text("triggers").lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            let (trigger, suffix) = match (words.next(), words.next()) {
                (Some("interest" | "interest-await"), Some(trigger)) => (trigger, ""),
                (Some("interest-noawait"), Some(trigger)) => (trigger, "/noawait"),
                _ => continue,
            };
            let listener = format!("{}{suffix}\n", database_name(package));
            if let Some(path) = trigger.strip_prefix('/') {
                self.watched.insert(path.into());
                let line = format!("{trigger} {listener}");
                self.disk.append(format!("{FOLDER}/triggers/File"), line.as_bytes())?;
            } else if !trigger.contains('/') {
                self.disk.append(format!("{FOLDER}/triggers/{trigger}"), listener.as_bytes())?;
            }
        }
        Ok(())
    }
}

fn database_name(package: &Package) -> String {
    match package.field("Multi-Arch") {
        "same" => format!("{}:{}", package.name, package.field("Architecture")),
        _ => package.name.clone(),
    }
}

fn info_path(package: &Package, name: &str) -> String {
    format!("{FOLDER}/info/{}.{name}", database_name(package))
}

fn list_line(path: &Path) -> Vec<u8> {
    [b"/", path.as_os_str().as_bytes(), b"\n"].concat()
}

fn md5(files: &Spool, entry: usize) -> io::Result<String> {
    let (mut content, mut hasher) = (files.content(entry), Md5::new());
    while let bytes @ [_, ..] = content.fill_buf()? {
        hasher.update(bytes);
        let length = bytes.len();
        content.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}
