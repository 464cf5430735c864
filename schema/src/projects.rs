//! What `init` knows of a project, and what an ecosystem asks it to write.

/// A folder that has one of an ecosystem's `signs`. Names are relative to it.
pub trait ProjectFolder {
    fn has(&self, name: &str) -> bool;

    /// Empty if there is no such file.
    fn text(&self, name: &str) -> String;

    /// The names in one of its folders, sorted. `""` is the project's own.
    fn list(&self, folder: &str) -> Vec<String>;

    /// `name` as the definition must write it, which differs for a project in a subfolder.
    fn path(&self, name: &str) -> String;

    /// The numbers of the version that `mise.toml`, `.tool-versions` or a file such as `.nvmrc`
    /// pins, such as `22.3.0`. `tool` is `node`, `python`, `rust`, `go`, `java`, `ruby` or `bun`.
    fn pinned_version(&self, tool: &str) -> Option<String>;
}

/// Each part is written once, however often it is added.
#[derive(Default)]
pub struct Needs {
    pub apt: Vec<String>,
    /// Match specifications. The first for each package wins.
    pub conda: Vec<String>,
    /// Other lines of `image`, such as `dependencies`. One may start with a comment line.
    pub image: Vec<String>,
    /// Shell commands, which `init` makes start in the project's folder.
    pub setup: Vec<String>,
    /// Names and values for `env`.
    pub variables: Vec<(String, String)>,
}

#[cfg(test)]
pub(crate) mod fake {
    use super::*;
    use crate::model::ProjectFiles;

    struct Folder<'a> {
        place: &'a str,
        files: &'a [(&'a str, &'a str)],
    }

    impl ProjectFolder for Folder<'_> {
        fn has(&self, name: &str) -> bool {
            self.files.iter().any(|file| file.0 == name)
        }

        fn text(&self, name: &str) -> String {
            self.files.iter().find(|file| file.0 == name).map_or("", |file| file.1).into()
        }

        fn list(&self, _: &str) -> Vec<String> {
            self.files.iter().map(|file| file.0.into()).collect()
        }

        fn path(&self, name: &str) -> String {
            format!("{}/{name}", self.place)
        }

        fn pinned_version(&self, tool: &str) -> Option<String> {
            self.has(tool).then(|| self.text(tool))
        }
    }

    /// Each file is a name and a text. One that is named after a tool pins that tool's version.
    pub(crate) fn needs_of(kind: ProjectFiles, place: &str, files: &[(&str, &str)]) -> Needs {
        let mut needs = Needs::default();
        (kind.detect)(&Folder { place, files }, &mut needs);
        needs
    }
}
