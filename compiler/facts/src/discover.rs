//! Finds definitions without walking a large repository.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use envc_schema::FileKind;

use crate::Checkout;

/// How many entries are looked at before git's index stands in for the rest.
const WALK_BUDGET: usize = 2_000;
const MAX_INDEX_BYTES: usize = 1 << 30;

impl Checkout<'_> {
    /// Every `envc.kdl`, `*.envc.kdl` and devcontainer file in or below `start`, nested repositories
    /// aside. In a large tree, a deep one is found only if git tracks it.
    pub fn definitions(&self, start: &Path) -> Vec<PathBuf> {
        let files = self.repository.files;
        let (mut found, mut entries) = (BTreeSet::new(), 0);
        let (mut pending, mut has_tried_index) = (VecDeque::from([start.to_owned()]), false);
        while let Some(folder) = pending.pop_front() {
            if entries > WALK_BUDGET
                && !folder.ancestors().take(2).any(|folder| folder.ends_with(".devcontainer"))
                && !std::mem::replace(&mut has_tried_index, true)
                && let Some(tracked) = self.tracked_definitions()
            {
                let tracked = tracked.iter().map(|path| self.repository.root.join(path));
                found.extend(
                    tracked.filter(|path| path.starts_with(start) && files.kind(path).is_some()),
                );
                break;
            }
            let listing = files.list(&folder).unwrap_or_default();
            entries += listing.len();
            if folder != start && listing.iter().any(|(name, _)| name == ".git") {
                continue;
            }
            for (name, kind) in listing {
                if kind != FileKind::Directory && is_definition(&folder.join(&name)) {
                    found.insert(folder.join(name));
                } else if kind == FileKind::Directory && name != ".git" && name != "node_modules" {
                    // It is small, and must be seen before the walk can run out.
                    if name == ".devcontainer" || folder.ends_with(".devcontainer") {
                        pending.push_front(folder.join(name));
                    } else {
                        pending.push_back(folder.join(name));
                    }
                }
            }
        }
        found.into_iter().collect()
    }

    fn tracked_definitions(&self) -> Option<Vec<String>> {
        let directory = &self.git().directory;
        // A split index keeps most of its entries in another file.
        if self.list(directory).iter().any(|(name, _)| name.starts_with("sharedindex.")) {
            return None;
        }
        let index = self.native(&directory.join("index"))?;
        let index = self.repository.files.read(&index, MAX_INDEX_BYTES).ok()?;
        [20, 32].into_iter().find_map(|hash_length| definitions_in_index(&index, hash_length))
    }
}

/// Whether `check` takes this file without being told to.
pub fn is_definition(path: &Path) -> bool {
    let mut names = path.iter().rev().map(OsStr::as_encoded_bytes);
    match names.next().unwrap_or_default() {
        b"envc.kdl" | b".devcontainer.json" => true,
        b"devcontainer.json" => names.take(2).any(|folder| folder == b".devcontainer"),
        name => name.ends_with(b".envc.kdl"),
    }
}

/// Compose files and Dockerfiles, which `check` reads only when they are named.
pub fn is_other_format(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let parts: Vec<_> = name.split(['.', '-', '_']).collect();
    match parts[..] {
        [.., "yaml" | "yml"] => parts.contains(&"compose"),
        [.., "dockerignore" | "md" | "j2" | "jinja" | "in" | "template" | "tmpl" | "tpl"] => false,
        ["dockerfile" | "containerfile", ..] | [.., "dockerfile" | "containerfile"] => true,
        _ => false,
    }
}

/// Reads versions 2 to 4 of git's index. `None` if it is damaged, or has hashes of another length.
fn definitions_in_index(index: &[u8], hash_length: usize) -> Option<Vec<String>> {
    let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let version = Some(u32::from_be_bytes(*version)).filter(|version| (2..=4).contains(version))?;
    let (mut found, mut path) = (Vec::new(), Vec::new());
    for _ in 0..u32::from_be_bytes(*count) {
        let flags = u16::from_be_bytes(*rest.get(40 + hash_length..)?.first_chunk()?);
        let mut at = 40 + hash_length + if flags & 0x4000 == 0 { 2 } else { 4 };
        // Version 4 says how much of the previous path to drop, in a number of variable length.
        let mut dropped = if version == 4 { 0 } else { path.len() };
        let mut has_more = version == 4;
        while has_more {
            let byte = *rest.get(at)?;
            has_more = byte & 0x80 != 0;
            dropped = dropped
                .checked_mul(128)?
                .checked_add(usize::from(byte & 0x7F) + usize::from(has_more))?;
            at += 1;
        }
        path.truncate(path.len().checked_sub(dropped)?);
        let name = std::ffi::CStr::from_bytes_until_nul(rest.get(at..)?).ok()?.to_bytes();
        path.extend_from_slice(name);
        if path.is_empty() || path.len().min(0xFFF) != usize::from(flags & 0xFFF) {
            return None;
        }
        if path.ends_with(b".kdl") || path.ends_with(b"devcontainer.json") {
            let path = String::from_utf8_lossy(&path).into_owned();
            found.extend(is_definition(Path::new(&path)).then_some(path));
        }
        let end = at + name.len() + 1;
        rest = rest.get(if version == 4 { end } else { end.next_multiple_of(8) }..)?;
    }
    Some(found)
}
