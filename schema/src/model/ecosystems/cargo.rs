//! Rust projects.

use toml::{Table, Value};

use crate::model::ProjectFiles;
use crate::projects::{Needs, ProjectFolder};

pub(super) const FILES: ProjectFiles =
    ProjectFiles { signs: &["Cargo.toml"], is_workspace, detect };

/// conda-forge has every release since this one, and only some before it.
const OLDEST_MINOR: u32 = 53;
/// An older cargo cannot read a sparse index, which is all that envc can resolve against.
const OLDEST_MINOR_WITH_NO_LOCK: u32 = 68;

/// Cargo needs a lock to use the image's copy of a git dependency. One that `setup` made, and that
/// nothing changes later, stays off the agent's branch. So cargo completes it here.
const ADD_LOCK: &str = "if [ ! -e Cargo.lock ]; then \
    cp \"/opt/cargo/locks/$(git rev-parse --show-prefix)Cargo.lock\" . && cargo update -q --workspace; fi";

/// Crates whose build scripts need Debian's packages, and a crate that makes them unnecessary.
const SYSTEM_NEEDS: &[(&str, &str, Option<&str>)] = &[
    ("alsa-sys", "pkg-config libasound2-dev", None),
    ("clang-sys", "libclang-dev", None),
    ("cmake", "cmake", None),
    ("glib-sys", "pkg-config libglib2.0-dev", None),
    ("gtk-sys", "pkg-config libgtk-3-dev", None),
    ("gtk4-sys", "pkg-config libgtk-4-dev", None),
    ("libdbus-sys", "pkg-config libdbus-1-dev", None),
    ("libsqlite3-sys", "pkg-config libsqlite3-dev", None),
    ("libudev-sys", "pkg-config libudev-dev", None),
    ("mysqlclient-sys", "pkg-config libmariadb-dev-compat", Some("mysqlclient-src")),
    ("openssl-src", "perl", None),
    ("openssl-sys", "pkg-config libssl-dev", None),
    ("pq-sys", "pkg-config libpq-dev", Some("pq-src")),
    ("prost-build", "protobuf-compiler", Some("protoc-bin-vendored")),
    ("pyo3-ffi", "python3-dev", None),
    ("yeslogic-fontconfig-sys", "pkg-config libfontconfig-dev", None),
];

/// With no lock, the manifest's own dependencies hint at those crates.
const WRAPPERS: &[(&str, &str)] = &[
    ("bindgen", "clang-sys"),
    ("dbus", "libdbus-sys"),
    ("git2", "openssl-sys"),
    ("native-tls", "openssl-sys"),
    ("openssl", "openssl-sys"),
    ("pyo3", "pyo3-ffi"),
    ("reqwest", "openssl-sys"),
    ("rusqlite", "libsqlite3-sys"),
    ("tonic-build", "prost-build"),
];

/// A package's subfolders hold its fuzzers and its tests' data, so it stands for them too.
fn is_workspace(_: &dyn ProjectFolder) -> bool {
    true
}

fn detect(folder: &dyn ProjectFolder, needs: &mut Needs) {
    let has_lock = folder.has("Cargo.lock");
    let (version, note) = toolchain(folder, has_lock, needs);
    needs.conda.push(version.map_or("rust".into(), |version| format!("rust={version}")));
    needs.apt.extend(["gcc", "g++", "libc6-dev", "make"].map(String::from));

    let crates = if has_lock { locked_crates(folder) } else { likely_crates(folder) };
    let has = |name: &str| crates.iter().any(|other| other == name);
    for (name, packages, unless) in SYSTEM_NEEDS {
        if has(name) && !unless.is_some_and(has) {
            needs.apt.extend(packages.split(' ').map(String::from));
        }
    }
    let file = folder.path(if has_lock { "Cargo.lock" } else { "Cargo.toml" });
    needs.image.push(format!("{note}dependencies cargo={}", serde_json::json!(file)));
    if !has_lock {
        needs.setup.push(ADD_LOCK.into());
    }
}

/// The release to ask for, or else the newest, with a comment line if the project wants another.
fn toolchain(
    folder: &dyn ProjectFolder,
    has_lock: bool,
    needs: &mut Needs,
) -> (Option<String>, &'static str) {
    let is_unstable = ["rust-toolchain.toml", "rust-toolchain"].iter().any(|name| {
        let (text, file) = (folder.text(name), table(folder, name));
        let channel = file.get("toolchain").and_then(|it| it.get("channel")?.as_str());
        channel.unwrap_or(&text).trim().starts_with("nightly")
    });
    if is_unstable {
        needs.variables.push(("RUSTC_BOOTSTRAP".into(), "1".into()));
        return (
            None,
            "// conda-forge has no nightly Rust. RUSTC_BOOTSTRAP unlocks its features.\n",
        );
    }
    let pinned = folder.pinned_version("rust").unwrap_or_default();
    let minor =
        pinned.strip_prefix("1.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    match minor {
        Some(minor) if minor < if has_lock { OLDEST_MINOR } else { OLDEST_MINOR_WITH_NO_LOCK } => {
            (None, "// The project pins a Rust that is too old, so the image has the newest.\n")
        }
        // conda-forge lacks some patch releases.
        minor => (minor.map(|minor| format!("1.{minor}")), ""),
    }
}

fn locked_crates(folder: &dyn ProjectFolder) -> Vec<String> {
    let lock = table(folder, "Cargo.lock");
    let packages = lock.get("package").and_then(Value::as_array).into_iter().flatten();
    packages.filter_map(|package| Some(package.get("name")?.as_str()?.to_owned())).collect()
}

fn likely_crates(folder: &dyn ProjectFolder) -> Vec<String> {
    let manifest = table(folder, "Cargo.toml");
    let holders =
        [&manifest].into_iter().chain(manifest.get("workspace").and_then(Value::as_table));
    let lists = holders.flatten().filter(|(key, _)| key.ends_with("dependencies"));
    let names = lists.filter_map(|(_, list)| list.as_table()).flat_map(Table::keys);
    let wrapped = |name: &String| {
        let found = WRAPPERS.iter().find(|(wrapper, _)| *wrapper == name.as_str());
        found.map_or(name.as_str(), |(_, inner)| *inner).to_owned()
    };
    names.map(wrapped).collect()
}

/// Empty if it is not TOML. Locking reports that.
fn table(folder: &dyn ProjectFolder, name: &str) -> Table {
    folder.text(name).parse().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::projects::fake::needs_of;

    fn needs(files: &[(&str, &str)], pinned: Option<&str>) -> Needs {
        needs_of(
            FILES,
            "sub",
            &[files, pinned.map(|version| ("rust", version)).as_slice()].concat(),
        )
    }

    #[test]
    fn a_lock_is_used_and_names_the_libraries_and_without_one_the_manifest_does() {
        let lock = "package = [{ name = 'openssl-sys' }, { name = 'pq-sys' }, { name = 'pq-src' }]";
        let locked = needs(&[("Cargo.lock", lock)], None);
        assert_eq!(locked.image, [r#"dependencies cargo="sub/Cargo.lock""#]);
        assert_eq!(locked.apt.join(" "), "gcc g++ libc6-dev make pkg-config libssl-dev");
        assert!(locked.setup.is_empty());

        let unlocked = needs(&[("Cargo.toml", "workspace.dependencies.bindgen = '1'")], None);
        assert_eq!(unlocked.image, [r#"dependencies cargo="sub/Cargo.toml""#]);
        assert_eq!(unlocked.apt.join(" "), "gcc g++ libc6-dev make libclang-dev");
        assert_eq!(unlocked.setup, [ADD_LOCK]);
    }

    #[test]
    fn a_toolchain_that_cannot_be_had_falls_back_with_a_comment() {
        for (file, pinned, conda, has_comment) in [
            (("Cargo.lock", ""), None, "rust", false),
            (("Cargo.lock", ""), Some("1.66.0"), "rust=1.66", false),
            (("Cargo.lock", ""), Some("1.40"), "rust", true),
            (("Cargo.toml", ""), Some("1.66.0"), "rust", true),
            (("rust-toolchain", "stable"), None, "rust", false),
            (("rust-toolchain", "nightly-2025-01-01\n"), Some("2025"), "rust", true),
            (("rust-toolchain.toml", "[toolchain]\nchannel = 'nightly'"), None, "rust", true),
        ] {
            let found = needs(&[file], pinned);
            assert_eq!(found.conda, [conda], "{file:?}");
            assert_eq!(found.image[0].starts_with("//"), has_comment, "{file:?}");
            assert_eq!(found.variables.len(), usize::from(file.1.contains("nightly")));
        }
    }
}
