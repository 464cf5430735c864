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
mod tests {
    use super::*;
    use crate::projects::fake::needs_of;

    #[test]
    fn a_module_gets_a_go_that_is_new_enough_and_a_compiler_only_for_c() {
        let plain = needs_of(FILES, "app", &[("go.mod", "module a\n\ngo 1.22.1 // or later\n")]);
        assert_eq!(plain.conda, ["go-nocgo>=1.22.1"]);
        assert_eq!(plain.image, [r#"dependencies go="app/go.mod""#]);
        assert!(plain.apt.is_empty());

        let pinned =
            needs_of(FILES, "app", &[("go.work", "go 1.22"), ("go", "1.24.2"), ("a.c", "")]);
        assert_eq!(pinned.conda, ["go-nocgo=1.24"]);
        assert_eq!(pinned.image, [r#"dependencies go="app/go.work""#]);
        assert_eq!(pinned.apt[0], "gcc");
    }
}
