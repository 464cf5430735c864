//! Python projects, of pip, uv, Poetry, PDM and Pipenv.

#[cfg(test)]
mod tests;
mod version;

use serde_json::Value;

use crate::model::ProjectFiles;
use crate::projects::{Needs, ProjectFolder};

pub(super) const FILES: ProjectFiles = ProjectFiles {
    signs: &["pyproject.toml", "setup.py", "Pipfile", "pylock.toml", "requirements.txt"],
    is_workspace,
    detect,
};

/// The first is the one that `dependencies` follows.
const LOCKS: [&str; 5] = ["uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "Pipfile.lock"];
const COMPILER: [&str; 4] = ["gcc", "g++", "libc6-dev", "make"];
/// Common packages that have no wheels for Linux, each with what it builds against.
const FROM_SOURCE: [(&str, &[&str]); 6] = [
    ("mysqlclient", &["default-libmysqlclient-dev", "pkg-config"]),
    ("psycopg2", &["libpq-dev"]),
    ("pycairo", &["libcairo2-dev", "pkg-config"]),
    ("pygraphviz", &["libgraphviz-dev"]),
    ("python-ldap", &["libldap-dev", "libsasl2-dev"]),
    ("uwsgi", &[]),
];

/// An image has one environment, so the projects below a real one, such as its examples, stay out.
fn is_workspace(folder: &dyn ProjectFolder) -> bool {
    let manifest = table(&folder.text("pyproject.toml"));
    let parts = ["/project", "/tool/poetry", "/tool/uv/workspace"];
    parts.iter().any(|part| manifest.pointer(part).is_some())
        || ["setup.py", "Pipfile", "requirements.txt"].iter().any(|name| folder.has(name))
}

fn detect(folder: &dyn ProjectFolder, needs: &mut Needs) {
    let manifest = table(&folder.text("pyproject.toml"));
    let lock = LOCKS.into_iter().find(|name| folder.has(name));
    let locked = lock.map(|name| folder.text(name)).unwrap_or_default();
    let mut files = Vec::new();
    let own = ["pyproject.toml", "setup.py", "setup.cfg", "pylock.toml"];
    files.extend(own.into_iter().find(|name| folder.has(name)).map(String::from));
    files.extend(folder.has("Pipfile").then(|| "Pipfile".to_owned()));
    let has_manifest = !files.is_empty();
    // Beside a lock, requirements files are exports of it, or older than it.
    if lock.is_none() && !folder.has("Pipfile") {
        files.extend(requirements_files(folder));
    }
    let texts = Vec::from_iter(files.iter().map(|name| folder.text(name))).join("\n");

    let from_conda = version::choose(folder, &manifest, &locked, &texts);
    match &from_conda {
        Some(version) => needs.conda.extend([format!("python={version}"), "pip".into()]),
        None => needs.apt.extend(["python3", "python3-venv", "libstdc++6"].map(String::from)),
    }
    // uv discards an environment whose Python is not exactly the one in that file.
    let chosen = from_conda.as_deref().unwrap_or(version::OF_DEBIAN);
    if folder.has(".python-version") && folder.text(".python-version").trim() != chosen {
        needs.variables.push(("UV_PYTHON".into(), chosen.into()));
    }

    let is_of_name = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let words = Vec::from_iter(texts.split(|c| !is_of_name(c)));
    let is_named = |name: &str| words.iter().any(|word| word.eq_ignore_ascii_case(name));
    let from_source = Vec::from_iter(FROM_SOURCE.into_iter().filter(|(name, _)| is_named(name)));
    // Among old exact requirements, some are often older still, and have no wheel.
    let is_old = version::newest_for_pins(&texts).is_some_and(|minor| minor < 13);
    let has_sources = has_native_sources(folder, "", 3) || has_source_only(&locked);
    if !from_source.is_empty() || is_old || has_sources {
        needs.apt.extend(COMPILER.map(String::from));
        needs.apt.extend(from_conda.is_none().then(|| "python3-dev".to_owned()));
        needs.apt.extend(from_source.iter().flat_map(|(_, debs)| *debs).map(|deb| deb.to_string()));
    }

    // Unlike its forerunner it has a wheel, which loads the system's library.
    if is_named("psycopg") {
        needs.apt.push("libpq5".into());
    }

    let required = manifest["tool"]["uv"]["required-version"].as_str().unwrap_or_default();
    let exact = required.trim_start_matches("==");
    let is_exact = !exact.is_empty() && exact.chars().all(|c| c.is_ascii_digit() || c == '.');
    needs.image.push(match is_exact {
        true => format!("tool python=\"uv=={exact}\""),
        false => "tool python=uv".into(),
    });
    // Many projects use only the build backend of Poetry or of PDM.
    let has_any =
        |tool: &str, keys: &[&str]| keys.iter().any(|key| !manifest["tool"][tool][*key].is_null());
    let is_unlocked = lock.is_none();
    let clients = [
        (
            "poetry",
            "poetry.lock",
            has_any("poetry", &["dependencies", "dev-dependencies", "group"]),
        ),
        ("pdm", "pdm.lock", has_any("pdm", &["dev-dependencies", "distribution", "scripts"])),
        ("pipenv", "Pipfile", false),
    ];
    for (client, file, has_settings) in clients {
        if folder.has(file) || is_unlocked && has_settings {
            needs.image.push(format!("tool python={client}"));
        }
    }
    let line = |name: &String| format!("dependencies python={}", Value::from(folder.path(name)));
    needs.image.extend(files.iter().map(line));
    if has_manifest || texts.lines().any(|line| line.starts_with("-e") || line.starts_with('.')) {
        needs.setup.push("envc-install-project".into());
    }
}

/// Null if it is not TOML, which `envc lock` then reports.
fn table(text: &str) -> Value {
    toml::from_str(text).unwrap_or_default()
}

/// The main one, and one for tests. More would often conflict, since each pins its own versions.
fn requirements_files(folder: &dyn ProjectFolder) -> Vec<String> {
    let main = ["requirements.txt", "requirements/base.txt", "requirements/requirements.txt"];
    let mut others = Vec::new();
    for word in ["test", "tests", "testing", "dev", "development", "local"] {
        others.extend(["-", "_", ".", "/"].map(|joint| format!("requirements{joint}{word}.txt")));
        others.extend(["-", "_", "/"].map(|joint| format!("{word}{joint}requirements.txt")));
        others.push(format!("requirements/requirements-{word}.txt"));
    }
    others.retain(|name| folder.has(name));
    let for_tests =
        others.iter().find(|name| folder.text(name).contains("pytest")).or(others.first());
    let main = main.into_iter().find(|name| folder.has(name)).map(String::from);
    main.into_iter().chain(for_tests.cloned()).collect()
}

fn has_native_sources(folder: &dyn ProjectFolder, within: &str, depth: usize) -> bool {
    const OTHERS: [&str; 7] =
        ["docs", "examples", "node_modules", "target", "test", "tests", "venv"];
    folder.list(within).iter().any(|name| match name.rsplit_once('.') {
        Some((_, ending)) => ["c", "cc", "cpp", "cxx", "pyx"].contains(&ending),
        None if depth == 0 || OTHERS.contains(&name.as_str()) => false,
        None => has_native_sources(
            folder,
            format!("{within}/{name}").trim_start_matches('/'),
            depth - 1,
        ),
    })
}

/// Whether a lock in TOML has a package with a source archive and no wheel.
fn has_source_only(lock: &str) -> bool {
    let mut entries = lock.split("\n[[package]]").flat_map(|part| part.split("\n[[packages]]"));
    entries.any(|entry| entry.contains(".tar.gz\"") && !entry.contains(".whl"))
}
