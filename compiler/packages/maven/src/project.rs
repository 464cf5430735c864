//! Which of a repository's files decide what its build downloads.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use envc_error::{Context, Error, Result};
use envc_packages::Recipe;
use envc_packages::mirror::{below, quoted, text_of, within};
use roxmltree::Document;
use serde::{Deserialize, Serialize};

const GRADLE_FILES: [&str; 5] =
    [".gradle", ".gradle.kts", "gradle.properties", ".versions.toml", "gradle.lockfile"];
/// What tools write, and so what differs between checkouts.
const OUTPUTS: [&str; 5] = ["bin", "build", "node_modules", "out", "target"];

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Tool {
    Maven,
    Gradle,
}

impl Tool {
    pub(crate) fn of(name: &str) -> Result<Self> {
        match name.strip_suffix(".kts").unwrap_or(name) {
            "settings.gradle" | "build.gradle" => Ok(Self::Gradle),
            _ if name.ends_with(".xml") => Ok(Self::Maven),
            _ => Err(Error::input(format!("`dependencies maven=` cannot read `{name}`"))
                .help("name the project's pom.xml, settings.gradle or build.gradle")),
        }
    }
}

pub(crate) fn recipe(repository: &Path, folder: &str, name: &str) -> Result<Recipe> {
    let (inputs, command) = match Tool::of(name)? {
        Tool::Maven => {
            let mut inputs = poms(repository, below(folder, name))?;
            inputs.extend([".mvn/extensions.xml", ".mvn/maven.config"].map(|it| below(folder, it)));
            (inputs, format!("file={}\n{}", quoted(name), include_str!("maven.sh")))
        }
        Tool::Gradle => (gradle_files(repository, folder)?, include_str!("gradle.sh").into()),
    };
    Ok(Recipe {
        inputs: inputs.into_iter().collect(),
        needs_all_files: true,
        folder: folder.into(),
        run: vec![format!("{}{command}", include_str!("java.sh"))],
        ..Recipe::default()
    })
}

/// `first`, its modules and its parents.
fn poms(repository: &Path, first: String) -> Result<BTreeSet<String>> {
    let (mut all, mut unread) = (BTreeSet::new(), vec![first]);
    while let Some(path) = unread.pop() {
        if !all.insert(path.clone()) {
            continue;
        }
        let text = text_of(&repository.join(&path))?;
        // Maven will say what is wrong with it.
        let Ok(pom) = Document::parse(&text) else { continue };
        let here = path.rsplit_once('/').map_or("", |(here, _)| here);
        for node in pom.descendants() {
            let above = node.parent_element().map_or("", |above| above.tag_name().name());
            let other = match (above, node.tag_name().name()) {
                ("modules", "module") | ("subprojects", "subproject") => node.text(),
                ("project", "parent") => {
                    let named = node.children().find(|it| it.has_tag_name("relativePath"));
                    named.map_or(Some(".."), |it| it.text())
                }
                _ => None,
            };
            let other = other.and_then(|other| within(here, other.trim()));
            unread.extend(
                other.map(|it| if it.ends_with(".xml") { it } else { below(&it, "pom.xml") }),
            );
        }
    }
    Ok(all)
}

/// Only Gradle knows which of them a build uses, so all count.
fn gradle_files(repository: &Path, folder: &str) -> Result<BTreeSet<String>> {
    let (mut all, mut unread) = (BTreeSet::new(), vec![folder.to_owned()]);
    while let Some(folder) = unread.pop() {
        let here = repository.join(&folder);
        for entry in fs::read_dir(&here).could_not(format_args!("list {}", here.display()))? {
            let entry = entry.could_not(format_args!("list {}", here.display()))?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with('.') || OUTPUTS.contains(&name.as_str()) {
                continue;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                unread.push(below(&folder, &name));
            } else if GRADLE_FILES.iter().any(|end| name.ends_with(end)) {
                all.insert(below(&folder, &name));
            }
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use envc_fixtures::FakeHost;

    use super::*;

    #[test]
    fn the_inputs_are_the_files_of_the_whole_build() {
        let host = FakeHost::default();
        let inputs = |name| recipe(host.home(), "app", name).unwrap().inputs.join(" ");
        let modules = "<modules><module>a</module><module>../../out</module></modules>";
        host.write("app/pom.xml", format!("<project xmlns='urn:pom'><parent/>{modules}</project>"));
        host.write("app/a/pom.xml", "<project><parent/></project>");
        assert_eq!(
            inputs("pom.xml"),
            "app/.mvn/extensions.xml app/.mvn/maven.config app/a/pom.xml app/pom.xml pom.xml"
        );
        for name in ["a/build.gradle.kts", "build/made.gradle", "gradle/libs.versions.toml"] {
            host.write(&format!("app/{name}"), "");
        }
        assert_eq!(inputs("build.gradle"), "app/a/build.gradle.kts app/gradle/libs.versions.toml");
        assert!(recipe(host.home(), "app", "build.sbt").is_err());
    }
}
