//! Go modules and workspaces.

use crate::model::ProjectFiles;
use crate::projects::{Needs, ProjectFolder};

pub(super) const FILES: ProjectFiles = ProjectFiles {
    signs: &["go.work", "go.mod"],
    is_workspace: |folder| folder.has("go.work"),
    detect,
};

fn detect(folder: &dyn ProjectFolder, needs: &mut Needs) {
    let file = if folder.has("go.work") { "go.work" } else { "go.mod" };
    let text = folder.text(file);
    let least = text.lines().find_map(|line| line.strip_prefix("go ")?.split_whitespace().next());
    let least = least.filter(|it| it.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'));
    // The other build of Go brings compilers of its own, which are several times its size.
    needs.conda.push(match (folder.pinned_version("go"), least) {
        (Some(pinned), _) => format!("go-nocgo={}", series(&pinned)),
        (None, Some(least)) => format!("go-nocgo>={least}"),
        (None, None) => "go-nocgo".into(),
    });
    let has_c = folder.list("").iter().any(|name| name.ends_with(".c"));
    if has_c || text.contains("/go-sqlite3 ") {
        needs.apt.extend(["gcc", "g++", "libc6-dev", "make"].map(String::from));
        needs.variables.push(("CGO_ENABLED".into(), "1".into()));
        needs.variables.push(("CC".into(), "gcc".into()));
    }
    needs.image.push(format!("dependencies go={:?}", folder.path(file)));
}

/// The first two numbers, since conda-forge does not have every patch release.
pub(super) fn series(version: &str) -> String {
    Vec::from_iter(version.split('.').take(2)).join(".")
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Each item is a file's name and text. A file named after a tool pins its version.
    struct Folder<'a>(&'a [(&'a str, &'a str)]);

    impl ProjectFolder for Folder<'_> {
        fn has(&self, name: &str) -> bool {
            self.0.iter().any(|file| file.0 == name)
        }

        fn text(&self, name: &str) -> String {
            self.0.iter().find(|file| file.0 == name).map_or("", |file| file.1).into()
        }

        fn list(&self, _: &str) -> Vec<String> {
            self.0.iter().map(|file| file.0.into()).collect()
        }

        fn path(&self, name: &str) -> String {
            format!("app/{name}")
        }

        fn pinned_version(&self, tool: &str) -> Option<String> {
            self.has(tool).then(|| self.text(tool))
        }
    }

    pub(in crate::model::ecosystems) fn needs_of(
        kind: ProjectFiles,
        files: &[(&str, &str)],
    ) -> Needs {
        let mut needs = Needs::default();
        (kind.detect)(&Folder(files), &mut needs);
        needs
    }

    #[test]
    fn a_module_gets_a_go_that_is_new_enough_and_a_compiler_only_for_c() {
        let plain = needs_of(FILES, &[("go.mod", "module a\n\ngo 1.22.1 // or later\n")]);
        assert_eq!(plain.conda, ["go-nocgo>=1.22.1"]);
        assert_eq!(plain.image, [r#"dependencies go="app/go.mod""#]);
        assert!(plain.apt.is_empty());

        let pinned = needs_of(FILES, &[("go.work", "go 1.22"), ("go", "1.24.2"), ("a.c", "")]);
        assert_eq!(pinned.conda, ["go-nocgo=1.24"]);
        assert_eq!(pinned.image, [r#"dependencies go="app/go.work""#]);
        assert_eq!(pinned.apt[0], "gcc");
    }
}
