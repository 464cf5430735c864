//! The patterns of a definition. `check` and `run` must read them alike.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

/// The gitignore patterns of `only`, `hide` or `protect`, relative to the workspace's root.
pub struct Patterns(Gitignore);

impl Patterns {
    /// A list can be too large to compile even if each pattern is valid.
    pub fn compile<'a>(
        patterns: impl IntoIterator<Item = &'a str>,
        in_any_case: bool,
    ) -> Result<Self, ignore::Error> {
        let mut builder = GitignoreBuilder::new(".");
        builder.case_insensitive(in_any_case)?;
        for pattern in patterns {
            builder.add_line(None, pattern)?;
        }
        builder.build().map(Self)
    }

    /// Compiles a definition's patterns, case-sensitively.
    pub fn of(patterns: &[crate::Spanned<String>]) -> Result<Self, ignore::Error> {
        Self::compile(patterns.iter().map(|pattern| pattern.as_str()), false)
    }

    pub fn matches(&self, path: impl AsRef<Path>, is_folder: bool) -> bool {
        self.0.matched(path, is_folder).is_ignore()
    }

    /// As in git, `!` cannot re-include a path whose parent folder has matched.
    pub fn covers(&self, path: impl AsRef<Path>, is_folder: bool) -> bool {
        let mut folders = path.as_ref().ancestors().skip(1).filter(|each| each.parent().is_some());
        self.matches(&path, is_folder) || folders.any(|folder| self.matches(folder, true))
    }

    /// For a path that may be a file or a folder.
    pub fn may_cover(&self, parts: &[String]) -> bool {
        !parts.is_empty()
            && [true, false].iter().any(|is_folder| self.covers(parts.join("/"), *is_folder))
    }
}

/// Matches a pattern in which `*` is any text.
pub fn matches_glob(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = text.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let rest = pieces.try_fold(rest, |rest, piece| Some(&rest[rest.find(piece)? + piece.len()..]));
    rest.is_some_and(|rest| rest.ends_with(last))
}
