//! Maven and Gradle builds.

use crate::model::ProjectFiles;
use crate::projects::{Needs, ProjectFolder};

/// The first that a project has is the one to name.
const SIGNS: [&str; 5] =
    ["pom.xml", "settings.gradle.kts", "settings.gradle", "build.gradle.kts", "build.gradle"];

pub(super) const FILES: ProjectFiles =
    ProjectFiles { signs: &SIGNS, is_workspace: |_| true, detect };

fn detect(folder: &dyn ProjectFolder, needs: &mut Needs) {
    let Some(file) = SIGNS.into_iter().find(|name| folder.has(name)) else { return };
    let (tool, java) = if file == "pom.xml" { for_maven(folder) } else { for_gradle(folder) };
    let pinned = folder.pinned_version("java").and_then(|version| release(&version));
    needs.conda.extend([format!("openjdk={}", pinned.unwrap_or(java)), tool]);
    needs.image.push(format!("dependencies maven={:?}", folder.path(file)));
}

/// Maven, and a long-term release of Java that can compile for the POM's.
fn for_maven(folder: &dyn ProjectFolder) -> (String, u32) {
    let tags = [
        "<maven.compiler.release>",
        "<maven.compiler.source>",
        "<java.version>",
        "<release>",
        "<source>",
    ];
    let java = match release_after(&folder.text("pom.xml"), &tags) {
        Some(..=6) => 8,
        None | Some(7..=17) => 17,
        Some(18..=21) => 21,
        Some(later) => later.max(25),
    };
    ("maven".into(), java)
}

/// The wrapper's major version of Gradle, and the build's toolchain or else a Java that it runs on.
fn for_gradle(folder: &dyn ProjectFolder) -> (String, u32) {
    let wrapper = folder.text("gradle/wrapper/gradle-wrapper.properties");
    let major = release_after(&wrapper, &["/gradle-"]);
    let build = folder.text("build.gradle.kts") + &folder.text("build.gradle");
    let toolchain = release_after(&build, &["JavaLanguageVersion.of(", "jvmToolchain("]);
    let usual = match major {
        Some(..=6) => 11,
        Some(7 | 8) => 17,
        _ => 21,
    };
    let gradle = major.map_or("gradle".into(), |major| format!("gradle={major}"));
    (gradle, toolchain.unwrap_or(usual))
}

fn release_after(text: &str, marks: &[&str]) -> Option<u32> {
    marks.iter().find_map(|mark| text.split(*mark).skip(1).find_map(release))
}

/// Java 8 is also written `1.8`.
fn release(version: &str) -> Option<u32> {
    let version = version.trim_start();
    let version = version.strip_prefix("1.").unwrap_or(version);
    version.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::projects::fake::needs_of;

    #[test]
    fn java_and_the_tool_follow_the_builds_files() {
        let conda = |files: &[(&str, &str)]| needs_of(FILES, "app", files).conda.join(" ");
        assert_eq!(conda(&[("pom.xml", "<source>1.8</source>")]), "openjdk=17 maven");
        assert_eq!(conda(&[("pom.xml", "<release>${x}<java.version>21<")]), "openjdk=21 maven");
        assert_eq!(conda(&[("pom.xml", ""), ("java", "11.0.2")]), "openjdk=11 maven");

        let address = "distributionUrl=https\\://dist.example/gradle-8.5-bin.zip";
        let wrapper = ("gradle/wrapper/gradle-wrapper.properties", address);
        assert_eq!(conda(&[("build.gradle", ""), wrapper]), "openjdk=17 gradle=8");
        let files = [("build.gradle.kts", "jvmToolchain(25)"), ("settings.gradle.kts", "")];
        assert_eq!(conda(&files), "openjdk=25 gradle");
        let named = needs_of(FILES, "app", &files).image;
        assert_eq!(named, [r#"dependencies maven="app/settings.gradle.kts""#]);
    }
}
