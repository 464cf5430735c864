//! Checks the image's C library, which a solve over another image's base could only assume.

use envc_error::{Context, Error, Result};
use envc_image::Tree;
use memchr::memmem;
use rattler_conda_types::{MatchSpec, ParseStrictness, Version};

use super::CondaPackage;
use crate::channel::name_in;

pub(super) fn check(packages: &[CondaPackage], tree: &Tree) -> Result<()> {
    let found = version(tree)?;
    for CondaPackage { index, locked, .. } in packages {
        for text in index.depends.iter().filter(|spec| name_in(spec) == "__glibc") {
            let wanted = MatchSpec::from_str(text, ParseStrictness::Lenient).ok();
            let wanted = wanted.and_then(|spec| spec.version);
            if !found.as_ref().is_some_and(|it| wanted.is_none_or(|wanted| wanted.matches(it))) {
                let has = found.map_or("none".into(), |version| version.to_string());
                let (name, text) = (&locked.name, text.trim_start_matches('_'));
                let message =
                    format!("the conda package `{name}` needs {text}; the base has {has}");
                let help = "choose a newer base, such as `debian trixie`";
                return Err(Error::input(message).help(help));
            }
        }
    }
    Ok(())
}

/// From the banner that the library prints when it is run.
fn version(tree: &Tree) -> Result<Option<Version>> {
    const BEFORE: &str = " release version ";
    let processor = if tree.architecture() == "arm64" { "aarch64" } else { "x86_64" };
    let folders = [&format!("lib/{processor}-linux-gnu"), "lib64", "usr/lib", "lib"];
    let Some(file) = folders.iter().find_map(|folder| tree.file(format!("{folder}/libc.so.6")))
    else {
        return Ok(None);
    };
    let bytes = envc_store::read_start(file, 64 << 20).could_not("read the built tree")?;
    Ok(memmem::find(&bytes, BEFORE.as_bytes()).and_then(|at| {
        let mut rest = bytes[at + BEFORE.len()..].split(|c| !c.is_ascii_digit() && *c != b'.');
        str::from_utf8(rest.next()?).ok()?.trim_end_matches('.').parse().ok()
    }))
}
