//! envc's own language, which is also what a file of no known format is taken for.

use std::path::Path;

use super::{Format, NameMatch, Reading, name_and_extension};
use crate::{Loader, Sources};

pub(super) struct Kdl;

impl Format for Kdl {
    fn is_discovered(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        name == b"envc.kdl" || name.ends_with(b".envc.kdl")
    }

    fn matches(&self, path: &Path) -> Option<NameMatch> {
        let (_, extension) = name_and_extension(path);
        Some(if extension == "kdl" { NameMatch::Possible } else { NameMatch::Guess })
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        crate::lower::definition(path, loader, sources)
    }
}
