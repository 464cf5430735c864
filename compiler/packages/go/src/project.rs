//! Which of a repository's files decide its modules, and whether it needs any from a source.

use std::collections::BTreeSet;
use std::path::Path;

use envc_error::{Error, Result};
use envc_packages::Recipe;
use envc_packages::mirror::{below, text_of, within};
use envc_schema::compare_versions;

/// `None` if the repository has all of its modules.
pub(crate) fn recipe(repository: &Path, folder: &str, name: &str) -> Result<Option<Recipe>> {
    if !matches!(name, "go.mod" | "go.work") {
        return Err(Error::input(format!("`dependencies go=` cannot read `{name}`"))
            .help("name the project's go.mod or go.work"));
    }
    let (first, vendored) = (below(folder, name), below(folder, "vendor/modules.txt"));
    let text = text_of(&repository.join(&first))?;
    // Go ignores the folder in an older module.
    let uses_vendor = directives(&text).iter().any(
        |words| matches!(words[..], ["go", version] if compare_versions(version, "1.14").is_ge()),
    );
    if uses_vendor && repository.join(&vendored).is_file() {
        return Ok(None);
    }

    let (mut inputs, mut unread) = (BTreeSet::from([vendored]), vec![first.clone()]);
    let (mut required, mut local) = (BTreeSet::<String>::new(), BTreeSet::<String>::new());
    while let Some(path) = unread.pop() {
        if !inputs.insert(path.clone()) {
            continue;
        }
        inputs.insert(format!("{}.sum", path.strip_suffix(".mod").unwrap_or(&path)));
        let here = path.rsplit_once('/').map_or("", |(here, _)| here);
        let module_in = |other: &str| within(here, other).map(|it| below(&it, "go.mod"));
        for words in directives(&text_of(&repository.join(&path))?) {
            match words[..] {
                ["require", module, ..] => _ = required.insert(module.into()),
                ["module", module] => _ = local.insert(module.into()),
                ["use", other] => unread.extend(module_in(other)),
                ["replace", module, .., "=>", other] => {
                    local.insert(module.into());
                    unread.extend(module_in(other));
                }
                _ => {}
            }
        }
    }
    Ok((!required.is_subset(&local)).then(|| Recipe {
        inputs: inputs.into_iter().collect(),
        needs_all_files: true,
        folder: folder.into(),
        run: vec![include_str!("recipe.sh").into()],
        ..Recipe::default()
    }))
}

/// The words of each line. One in a block starts with the block's verb.
fn directives(text: &str) -> Vec<Vec<&str>> {
    let (mut all, mut block) = (Vec::new(), None);
    for line in text.lines().map(|line| line.split("//").next().unwrap_or_default().trim()) {
        if let Some(verb) = line.strip_suffix('(') {
            block = Some(verb.trim());
        } else if line == ")" {
            block = None;
        } else if !line.is_empty() {
            let words = line.split_whitespace().map(|word| word.trim_matches(['"', '`']));
            all.push(block.into_iter().chain(words).collect());
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use envc_fixtures::FakeHost;

    use super::*;

    #[test]
    fn only_a_module_from_outside_the_repository_needs_a_source() {
        let host = FakeHost::default();
        let inputs = |folder, name| recipe(host.home(), folder, name).unwrap().map(|it| it.inputs);
        host.write("go.work", "go 1.22\nuse (\n\t./a // the program\n)");
        let a = "module m.example/a\ngo 1.22\nrequire(\nb v0.0.0\n)\nreplace b v0.0.0 => ../b";
        host.write("a/go.mod", a);
        host.write("b/go.mod", "module b\n// require m.example/c v1.0.0");
        assert_eq!(inputs("", "go.work"), None);

        host.write("b/go.mod", "module b\nrequire \"m.example/c\" v1.0.0");
        assert_eq!(
            inputs("", "go.work").unwrap().join(" "),
            "a/go.mod a/go.sum b/go.mod b/go.sum go.work go.work.sum vendor/modules.txt"
        );
        assert!(inputs("a", "go.mod").is_some());
        host.write("a/vendor/modules.txt", "");
        assert_eq!(inputs("a", "go.mod"), None);
        assert!(recipe(host.home(), "a", "go.sum").is_err());
    }
}
