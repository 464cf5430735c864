//! Paths on the host, kept symbolic so that a check means the same on every machine.

use std::fmt;
use std::path::{Component, Path};

model! {
    /// A normalised path on the host.
    #[derive(Eq, PartialOrd, Ord, Hash)]
    pub struct HostPath {
        pub anchor: Anchor,
        /// Never empty strings or `.`; `..` only at the start.
        pub parts: Vec<String>,
    }

    /// What a host path starts from.
    #[derive(Eq, PartialOrd, Ord, Hash)]
    pub enum Anchor {
        Root,
        /// The home of the user who starts the task.
        Home,
        /// The repository's root.
        Repository,
        /// A variable of the host.
        Variable(String),
        /// A Windows drive, in upper case.
        Drive(char),
    }
}

impl HostPath {
    pub fn new(anchor: Anchor) -> Self {
        Self { anchor, parts: Vec::new() }
    }

    /// Reads a path as people write it. A relative one starts from `base`.
    pub fn parse(text: &str, base: &Self) -> Self {
        let replaced = text.contains('\\').then(|| text.replace('\\', "/"));
        let text = replaced.as_deref().unwrap_or(text);
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let variable = first.strip_prefix('$').map(|name| {
            name.strip_prefix('{').and_then(|name| name.strip_suffix('}')).unwrap_or(name)
        });
        let start = match (variable, first.as_bytes()) {
            (Some("HOME" | "USERPROFILE"), _) | (_, b"~") => Self::new(Anchor::Home),
            (Some("PWD"), _) => Self::new(Anchor::Repository),
            (Some(name), _) => Self::new(Anchor::Variable(name.into())),
            (_, [b'~', ..]) => Self::new(Anchor::Root).join("home").join(&first[1..]),
            (_, [drive, b':']) if drive.is_ascii_alphabetic() => {
                Self::new(Anchor::Drive(drive.to_ascii_uppercase().into()))
            }
            (_, []) if !text.is_empty() => Self::new(Anchor::Root),
            _ => base.join(first),
        };
        start.into_joined(rest)
    }

    /// An absolute path of this machine.
    pub fn from_absolute(path: &Path) -> Self {
        path.components().fold(Self::new(Anchor::Root), |done, part| {
            let text = part.as_os_str().to_string_lossy();
            match part {
                Component::Prefix(_) => Self::parse(text.trim_start_matches(r"\\?\"), &done),
                Component::RootDir => done,
                _ => done.into_joined(&text),
            }
        })
    }

    /// This path with a relative one appended, and `.` and `..` folded.
    #[must_use]
    pub fn join(&self, relative: &str) -> Self {
        let mut parts = Vec::with_capacity(self.parts.len() + 2);
        parts.extend_from_slice(&self.parts);
        Self { anchor: self.anchor.clone(), parts }.into_joined(relative)
    }

    fn into_joined(mut self, relative: &str) -> Self {
        for part in relative.split('/').filter(|part| !matches!(*part, "" | ".")) {
            match (part, self.parts.last().map(String::as_str)) {
                ("..", None) if matches!(self.anchor, Anchor::Root | Anchor::Drive(_)) => {}
                ("..", Some(last)) if last != ".." => _ = self.parts.pop(),
                _ => self.parts.push(part.into()),
            }
        }
        self
    }

    /// Its last part. Empty if it has none.
    pub fn name(&self) -> &str {
        self.parts.last().map_or("", String::as_str)
    }

    pub(crate) fn is_outside_repository(&self) -> bool {
        self.anchor != Anchor::Repository || self.escapes()
    }

    /// Whether the path climbs above its anchor.
    pub fn escapes(&self) -> bool {
        self.parts.first().is_some_and(|part| part == "..")
    }
}

impl fmt::Display for HostPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.anchor {
            Anchor::Root => f.write_str("/")?,
            Anchor::Home => f.write_str("~")?,
            Anchor::Repository if self.parts.is_empty() => f.write_str(".")?,
            Anchor::Repository => {}
            Anchor::Variable(name) => write!(f, "${name}")?,
            Anchor::Drive(letter) => write!(f, "{letter}:/")?,
        }
        let starts_with_name = matches!(self.anchor, Anchor::Home | Anchor::Variable(_));
        for (index, part) in self.parts.iter().enumerate() {
            if index > 0 || starts_with_name {
                f.write_str("/")?;
            }
            f.write_str(part)?;
        }
        Ok(())
    }
}
