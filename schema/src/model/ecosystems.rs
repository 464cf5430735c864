//! What `check`, `diff` and `init` know of each ecosystem. The rest is in that ecosystem's crate.

mod cargo;
mod gem;
mod go;
mod maven;
pub mod npm;
mod python;

use super::Keyword;
use crate::projects::{Needs, ProjectFolder};

keywords! {
    /// A kind of package source. Packages are locked in this order.
    Registry, "registry" { Apt = "apt", Cargo = "cargo", Conda = "conda", Gem = "gem", Go = "go", Maven = "maven", Npm = "npm", Python = "python" }
}

impl Registry {
    pub const fn row(self) -> EcosystemRow {
        const NONE: EcosystemRow = EcosystemRow { lock_kind: None, tools: None, projects: None };
        match self {
            Self::Apt => EcosystemRow { lock_kind: Some("deb"), ..NONE },
            Self::Cargo => EcosystemRow { projects: Some(cargo::FILES), ..NONE },
            Self::Conda => EcosystemRow { lock_kind: Some("conda"), ..NONE },
            Self::Gem => EcosystemRow { projects: Some(gem::FILES), ..NONE },
            Self::Go => EcosystemRow { projects: Some(go::FILES), ..NONE },
            Self::Maven => EcosystemRow { projects: Some(maven::FILES), ..NONE },
            Self::Npm => EcosystemRow {
                lock_kind: Some("npm"),
                tools: Some(ToolSyntax {
                    example: "prettier@3.6.2",
                    before_version: "@",
                    has_scopes: true,
                    folds_names: false,
                }),
                projects: Some(npm::FILES),
            },
            Self::Python => EcosystemRow {
                lock_kind: Some("wheel"),
                tools: Some(ToolSyntax {
                    example: "ruff==0.14.0",
                    before_version: "==",
                    has_scopes: false,
                    folds_names: true,
                }),
                projects: Some(python::FILES),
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
    /// Whether the project in the folder also stands for those of its kind in the subfolders.
    pub is_workspace: fn(&dyn ProjectFolder) -> bool,
    pub detect: fn(&dyn ProjectFolder, &mut Needs),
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
