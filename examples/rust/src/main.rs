//! `newest '^1.2' 1.1.0 1.4.2 2.0.0` prints `1.4.2`.

use anyhow::{Context, Result};
use semver::{Version, VersionReq};

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let requirement = arguments.next().context("usage: newest REQUIREMENT VERSION...")?;
    println!("{}", newest(&requirement, arguments)?);
    Ok(())
}

fn newest(requirement: &str, versions: impl Iterator<Item = String>) -> Result<Version> {
    let wanted = VersionReq::parse(requirement).context("the requirement is not valid")?;
    let parse = |text: String| Version::parse(&text).context(format!("`{text}` is not a version"));
    let versions = versions.map(parse).collect::<Result<Vec<_>>>()?;
    versions.into_iter().filter(|version| wanted.matches(version)).max().context("none matches")
}

#[cfg(test)]
mod tests {
    fn answer(requirement: &str, versions: &str) -> String {
        let found = super::newest(requirement, versions.split(' ').map(String::from));
        found.map_or_else(|error| error.to_string(), |version| version.to_string())
    }

    #[test]
    fn versions_compare_as_numbers() {
        assert_eq!(answer("^1.2", "1.9.0 1.10.0 2.0.0"), "1.10.0");
    }

    #[test]
    fn a_prerelease_must_be_asked_for() {
        assert_eq!(answer("^1.2", "1.3.0-rc.1"), "none matches");
    }

    #[test]
    fn a_bad_version_is_named() {
        assert_eq!(answer("*", "1.0.0 one"), "`one` is not a version");
    }
}
