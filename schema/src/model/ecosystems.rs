//! What `check`, `diff` and `init` know of each ecosystem. The rest is in that ecosystem's crate.

use Condition::{Has, Lacks, Pinned, Unpinned};

use super::Keyword;

keywords! {
    /// A kind of package source. Packages are locked in this order.
    Registry, "registry" { Apt = "apt", Cargo = "cargo", Conda = "conda", Npm = "npm", Python = "python" }
}

impl Registry {
    pub const fn row(self) -> EcosystemRow {
        const NONE: EcosystemRow = EcosystemRow { lock_kind: None, tools: None, projects: None };
        match self {
            Self::Apt => EcosystemRow { lock_kind: Some("deb"), ..NONE },
            Self::Cargo => EcosystemRow {
                projects: Some(ProjectFiles {
                    signs: &["Cargo.toml"],
                    lock_files: &[("Cargo.lock", "")],
                    version_files: &[
                        ("rust-toolchain.toml", "channel"),
                        ("rust-toolchain", "channel"),
                        ("rust-toolchain", ""),
                    ],
                    version_parts: 2,
                    image_lines: &[
                        (&[], "apt gcc libc6-dev"),
                        (&[Pinned], r#"conda "rust={version}""#),
                        (&[Unpinned], "conda rust"),
                    ],
                }),
                ..NONE
            },
            Self::Conda => EcosystemRow { lock_kind: Some("conda"), ..NONE },
            Self::Npm => EcosystemRow {
                lock_kind: Some("npm"),
                tools: Some(ToolSyntax {
                    example: "prettier@3.6.2",
                    before_version: "@",
                    has_scopes: true,
                    folds_names: false,
                }),
                projects: Some(ProjectFiles {
                    signs: &["package.json"],
                    lock_files: &[("pnpm-lock.yaml", ""), ("package-lock.json", "")],
                    version_files: &[(".nvmrc", ""), (".node-version", "")],
                    version_parts: 1,
                    image_lines: &[
                        (&[Pinned], r#"conda "nodejs={version}""#),
                        (&[Unpinned], "// No file here gives a version by number."),
                        (&[Unpinned], r#"conda "nodejs=22""#),
                        (&[Has("pnpm-lock.yaml")], "conda pnpm"),
                        (&[Has("yarn.lock")], "conda yarn"),
                    ],
                }),
            },
            Self::Python => EcosystemRow {
                lock_kind: Some("wheel"),
                tools: Some(ToolSyntax {
                    example: "ruff==0.14.0",
                    before_version: "==",
                    has_scopes: false,
                    folds_names: true,
                }),
                projects: Some(ProjectFiles {
                    signs: &["pyproject.toml", "requirements.txt", "setup.py"],
                    lock_files: &[("uv.lock", ""), ("requirements.txt", "--hash")],
                    version_files: &[(".python-version", "")],
                    version_parts: 2,
                    image_lines: &[
                        (&[Unpinned], "apt python3 python3-venv libstdc++6"),
                        (&[Pinned], r#"conda "python={version}""#),
                        (&[Pinned, Lacks("uv.lock")], "conda pip"),
                        (&[Has("uv.lock")], "tool python=uv"),
                    ],
                }),
            },
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Self::ALL.iter().map(|(_, registry)| *registry)
    }

    /// The variable that names the machine's source.
    pub fn source_variable(self) -> String {
        crate::settings::source_variable(&self.to_string())
    }
}

pub struct EcosystemRow {
    /// The first word of its lines in `envc.lock`, if envc chooses its versions.
    pub lock_kind: Option<&'static str>,
    /// If `tool` takes it.
    pub tools: Option<ToolSyntax>,
    /// If `dependencies` takes it.
    pub projects: Option<ProjectFiles>,
}

/// How `tool` names a package.
pub struct ToolSyntax {
    pub example: &'static str,
    pub before_version: &'static str,
    /// Whether a name may be `@scope/name`.
    pub has_scopes: bool,
    /// Whether names that differ only in case, or in `.`, `_` and `-`, are the same.
    pub folds_names: bool,
}

/// How `init` knows a project, and what it writes for one.
pub struct ProjectFiles {
    /// A project has one of these files.
    pub signs: &'static [&'static str],
    /// The best first, each with a text that it must hold to be a lock file.
    pub lock_files: &'static [(&'static str, &'static str)],
    /// Files that pin the toolchain, each with the start of the line that has the version.
    pub version_files: &'static [(&'static str, &'static str)],
    /// How many numbers of that version count.
    pub version_parts: usize,
    /// Each line is written if all of its conditions hold.
    pub image_lines: &'static [(&'static [Condition], &'static str)],
}

pub enum Condition {
    /// A file gives the toolchain's version, which replaces `{version}` in the line.
    Pinned,
    Unpinned,
    /// The project has this file.
    Has(&'static str),
    Lacks(&'static str),
}

/// The properties of `tool`.
pub(crate) const TOOL_KEYS: &[&str] = TOOLS.0.split_at(TOOLS.1).0;
/// The properties of `dependencies`.
pub(crate) const DEPENDENCY_KEYS: &[&str] = DEPENDENCIES.0.split_at(DEPENDENCIES.1).0;

/// Names, and how many of them are filled in. The grammar needs them at compile time.
type Names = ([&'static str; Registry::ALL.len()], usize);
const TOOLS: Names = names(true);
const DEPENDENCIES: Names = names(false);

const fn names(of_tools: bool) -> Names {
    let (mut names, mut count, mut rest) = ([""; Registry::ALL.len()], 0, Registry::ALL);
    while let [(name, registry), others @ ..] = rest {
        if if of_tools { registry.row().tools.is_some() } else { registry.row().projects.is_some() }
        {
            names[count] = name;
            count += 1;
        }
        rest = others;
    }
    (names, count)
}
