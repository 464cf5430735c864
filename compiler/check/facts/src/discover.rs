//! Finds definitions without walking a large repository.

use std::cell::OnceCell;
use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use envc_schema::model::HostPath;
use envc_schema::{FileKind, is_definition};

use crate::folders::{is_left_out, is_of_tool};
use crate::{Checkout, is_absent};

/// How many entries are looked at before git's index stands in for the rest.
const WALK_BUDGET: usize = 2_000;
const MAX_INDEX_BYTES: usize = 1 << 30;

impl Checkout<'_> {
    /// Every file in or below `start` that `check` takes for its name, fixtures aside.
    pub fn definitions(&self, start: &Path) -> Vec<PathBuf> {
        let mut found = self.find(start, is_definition);
        found.retain(|path| !path.strip_prefix(start).is_ok_and(is_left_out));
        found
    }

    /// The wanted files in or below `start`, nested repositories aside. In a large tree, a deep one
    /// is found only if git tracks it. A folder that cannot be searched is then among
    /// [`Self::unread`].
    pub fn find(&self, start: &Path, is_wanted: fn(&Path) -> bool) -> Vec<PathBuf> {
        let files = self.repository.files;
        let index = OnceCell::new();
        let is_for_tool = |folder: &Path| folder.file_name().is_some_and(is_of_tool);
        let tracked_below = |folder: &Path| {
            let tracked = index.get_or_init(|| self.tracked(is_wanted)).as_ref()?;
            let tracked = tracked.iter().map(|path| self.repository.root.join(path));
            let is_there = |path: &PathBuf| path.starts_with(folder) && files.kind(path).is_some();
            Some(Vec::from_iter(tracked.filter(is_there)))
        };
        let (mut found, mut entries) = (BTreeSet::new(), 0);
        let mut pending = VecDeque::from([start.to_owned()]);
        while let Some(folder) = pending.pop_front() {
            if entries > WALK_BUDGET
                && !folder.ancestors().take(2).any(is_for_tool)
                && let Some(tracked) = tracked_below(start)
            {
                found.extend(tracked);
                break;
            }
            let listing = files.list(&folder).unwrap_or_else(|error| {
                if !is_absent(&error) {
                    self.give_up(&HostPath::from_absolute(&folder));
                    found.extend(tracked_below(&folder).into_iter().flatten());
                }
                Vec::new()
            });
            entries += listing.len();
            if folder != start && listing.iter().any(|(name, _)| name == ".git") {
                continue;
            }
            for (name, kind) in listing {
                let path = folder.join(&name);
                let holds_settings = is_of_tool(&name) || is_for_tool(&folder);
                match kind {
                    FileKind::Directory if name == ".git" || name == "node_modules" => {}
                    // It is small, and must be seen before the walk can run out.
                    FileKind::Directory if holds_settings => pending.push_front(path),
                    FileKind::Directory => pending.push_back(path),
                    _ if is_wanted(&path) => _ = found.insert(path),
                    FileKind::Link if holds_settings => {
                        found
                            .extend(self.behind_link(&path).into_iter().filter(|it| is_wanted(it)));
                    }
                    _ => {}
                }
            }
        }
        found.into_iter().collect()
    }

    /// The definitions in a linked folder, where their tools look too. A link that leaves the
    /// repository is not followed, since a report quotes what it reads.
    fn behind_link(&self, link: &Path) -> Vec<PathBuf> {
        let entries = |folder: &Path| {
            let listing = self.list(&HostPath::from_absolute(folder));
            Vec::from_iter(listing.into_iter().map(|(name, _)| folder.join(name)))
        };
        let near = entries(link);
        let all = near.iter().flat_map(|inner| entries(inner)).chain(near.iter().cloned());
        let (inside, outside): (Vec<_>, Vec<_>) = all
            .filter(|path| is_definition(path))
            .partition(|path| self.repository.resolve_inside(path).is_some());
        if !outside.is_empty() {
            self.give_up(&HostPath::from_absolute(link));
        }
        inside
    }

    /// `None` if git's index cannot stand in for a walk.
    fn tracked(&self, is_wanted: fn(&Path) -> bool) -> Option<Vec<String>> {
        let directory = &self.git().directory;
        // A split index keeps most of its entries in another file.
        if self.list(directory).iter().any(|(name, _)| name.starts_with("sharedindex.")) {
            return None;
        }
        let index = self.native(&directory.join("index"))?;
        let index = self.repository.files.read(&index, MAX_INDEX_BYTES).ok()?;
        [20, 32].into_iter().find_map(|hash_length| paths_in_index(&index, hash_length, is_wanted))
    }
}

/// Whether a file of this name is read as a policy, wherever it is.
pub fn is_policy(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.last_chunk::<10>().is_some_and(|end| end.eq_ignore_ascii_case(b"policy.kdl"))
}

/// Reads versions 2 to 4 of git's index. `None` if it is damaged, or has hashes of another length.
fn paths_in_index(
    index: &[u8],
    hash_length: usize,
    is_wanted: fn(&Path) -> bool,
) -> Option<Vec<String>> {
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
        let text = String::from_utf8_lossy(&path);
        found.extend(is_wanted(Path::new(&*text)).then(|| text.into_owned()));
        let end = at + name.len() + 1;
        rest = rest.get(if version == 4 { end } else { end.next_multiple_of(8) }..)?;
    }
    Some(found)
}
