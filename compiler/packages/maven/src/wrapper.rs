//! Makes `./mvnw` and `./gradlew` run the image's tool, by linking it where they keep a download.

use std::io;
use std::path::Path;

use envc_error::{Error, Result};
use envc_image::{Command, Kind, Tree};
use envc_packages::mirror::{place_owned, text_of};
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::project::Tool;

#[derive(Serialize, Deserialize)]
pub(crate) struct Wrapper {
    /// The name of the archive, without `.zip`.
    archive: String,
    /// What the kinds of wrapper make of its address: the plain script, Maven's jar, and Gradle's.
    hashes: [String; 3],
}

impl Wrapper {
    pub(crate) fn read(project: &Path, tool: Tool) -> Result<Option<Self>> {
        let text = text_of(&project.join(match tool {
            Tool::Maven => ".mvn/wrapper/maven-wrapper.properties",
            Tool::Gradle => "gradle/wrapper/gradle-wrapper.properties",
        }))?;
        let mut pairs = text.lines().filter_map(|line| line.split_once('='));
        let address = pairs.find(|(key, _)| key.trim() == "distributionUrl");
        Ok(address.and_then(|(_, value)| Self::of(&value.trim().replace('\\', ""))))
    }

    fn of(address: &str) -> Option<Self> {
        let url = Url::parse(address).ok()?;
        let archive = url.path().rsplit('/').next()?.strip_suffix(".zip")?;
        // Java's `String.hashCode` and `URI.hashCode`.
        let add = |start: u32, text: &str| {
            text.bytes().fold(start, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()))
        };
        let of_path = add(0, url.scheme()).wrapping_mul(127).wrapping_add(add(0, url.path()));
        let port = url.port().map_or(u32::MAX, u32::from);
        let of_uri = add(of_path, url.host_str()?).wrapping_add(port.wrapping_mul(1949));

        let mut rest = u128::from_be_bytes(Md5::digest(address.as_bytes()).into());
        let mut base_36 = String::new();
        while rest > 0 {
            base_36.insert(0, char::from_digit((rest % 36) as u32, 36)?);
            rest /= 36;
        }
        let hashes = [format!("{:x}", add(0, address)), format!("{of_uri:x}"), base_36];
        (!archive.starts_with('.')).then(|| Self { archive: archive.into(), hashes })
    }

    pub(crate) fn provide(&self, tool: Tool, home: &str, tree: &Tree) -> Result<()> {
        let Self { archive, hashes: [of_script, of_jar, of_gradle] } = self;
        let (program, folder, unpacked) = match tool {
            // Maven's first wrapper was a copy of Gradle's.
            Tool::Maven => ("mvn", ".m2", vec![of_jar, of_gradle]),
            Tool::Gradle => ("gradle", ".gradle", vec![of_gradle]),
        };
        let (installed, dists) =
            (home_of(program, tree)?, format!("{home}/{folder}/wrapper/dists"));
        let place = |path: String, kind| place_owned(tree, &path, kind, io::empty());
        let link = || Kind::Symlink(installed.clone().into_bytes());
        for hash in unpacked {
            let at = format!("{dists}/{archive}/{hash}");
            place(format!("{at}/{program}"), link())?;
            place(format!("{at}/{archive}.zip"), Kind::File { size: 0 })?;
            place(format!("{at}/{archive}.zip.ok"), Kind::File { size: 0 })?;
        }
        if tool == Tool::Maven {
            for name in [archive.as_str(), archive.trim_end_matches("-bin")] {
                place(format!("{dists}/{name}/{of_script}"), link())?;
            }
        }
        Ok(())
    }
}

/// The folder that has the program's real `bin`.
fn home_of(program: &str, tree: &Tree) -> Result<String> {
    let arguments = ["/bin/sh", "-c", r#"readlink -e "$(command -v "$0")""#, program];
    let outcome = tree.run(Command { arguments: &arguments, folder: "/", ..Command::default() })?;
    let end = format!("/bin/{program}");
    outcome.output.iter().find_map(|line| line.strip_suffix(&end)).map(Into::into).ok_or_else(
        || {
            Error::input(format!("the image has no `{program}` for the project's wrapper to run"))
                .help("add `maven` or `gradle` to `conda`")
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_folders_are_those_that_the_wrappers_compute() {
        let maven = Wrapper::of("https://dist.example/apache-maven-3.9.9-bin.zip").unwrap();
        assert_eq!(maven.archive, "apache-maven-3.9.9-bin");
        assert_eq!(maven.hashes[..2], ["a5ea7313", "e08727be"]);
        let gradle = Wrapper::of("https://dist.example/gradle-9.3.1-bin.zip").unwrap();
        assert_eq!(gradle.hashes[2], "3wqfixcv09948zsc7x5ucfxfd");
        assert!(Wrapper::of("https://dist.example/...zip").is_none());
    }
}
