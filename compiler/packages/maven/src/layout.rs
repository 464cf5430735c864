//! The names and index files of a Maven repository.

use envc_error::{Error, Result};
use envc_packages::mirror::PackageFile;
use envc_schema::compare_versions;
use envc_schema::lock::LockedPackage;

const CHECKSUMS: [&str; 4] = [".md5", ".sha1", ".sha256", ".sha512"];
const SNAPSHOT: &str = "-SNAPSHOT";

/// `GROUP/ARTIFACT/VERSION/FILE`. Gradle lets a module name its files as it likes.
pub(crate) fn identify(path: &str) -> Option<PackageFile> {
    let mut parts = path.rsplitn(4, '/');
    let (file, version) = (parts.next()?, parts.next()?);
    let (artifact, group) = (parts.next()?, parts.next()?);
    if file.starts_with("maven-metadata") || CHECKSUMS.iter().any(|end| file.ends_with(end)) {
        return None;
    }
    let kind = file.strip_prefix(&format!("{artifact}-{version}")).unwrap_or(file);
    let name = format!("{}:{artifact}", group.replace('/', "."));
    let kind = kind.trim_start_matches(['.', '-']).into();
    Some(PackageFile { name, version: version.into(), kind })
}

pub(crate) fn refuse_snapshots(lines: &[LockedPackage]) -> Result<()> {
    match lines.iter().find(|line| line.version.ends_with(SNAPSHOT)) {
        Some(LockedPackage { name, version, .. }) => {
            Err(Error::input(format!("`{name}` {version} is a snapshot, which cannot be locked"))
                .help("depend on a release, or make it a module of this build"))
        }
        None => Ok(()),
    }
}

/// The list of an artifact's versions, from which a range or a plugin with no version chooses.
pub(crate) fn metadata(name: &str, mut versions: Vec<String>) -> String {
    versions.sort_by(|one, other| compare_versions(one, other));
    let (group, artifact) = name.split_once(':').unwrap_or_default();
    let last = versions.last().map_or("", String::as_str);
    let all = String::from_iter(versions.iter().map(|it| format!("<version>{it}</version>")));
    format!(
        "<metadata><groupId>{group}</groupId><artifactId>{artifact}</artifactId><versioning>\
         <latest>{last}</latest><release>{last}</release><versions>{all}</versions>\
         </versioning></metadata>\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_its_artifact() {
        let PackageFile { name, version, kind } = identify("a/b/c/1.0/c-1.0-linux.jar").unwrap();
        assert_eq!([name, version, kind], ["a.b:c", "1.0", "linux.jar"]);
        for path in ["a/b/c/1.0/c-1.0.jar.sha1", "a/b/c/maven-metadata.xml", "a/b.jar"] {
            assert_eq!(identify(path), None);
        }
    }

    #[test]
    fn the_release_is_the_highest_version() {
        assert!(metadata("a:b", vec!["1.10".into(), "1.9".into()]).contains("<release>1.10<"));
    }
}
