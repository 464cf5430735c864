//! JavaScript: Node.js, the project's client, and the install.

use serde_json::Value;

use crate::model::ProjectFiles;
use crate::projects::{Needs, ProjectFolder};

pub(super) const FILES: ProjectFiles =
    ProjectFiles { signs: &["package.json"], is_workspace, detect };

/// The lines with long-term support that conda-forge has, the most welcome first.
const NODE_MAJORS: [u32; 8] = [22, 24, 26, 20, 18, 16, 14, 12];
/// Packages that compile C++, or that others use for that. Their prebuilt files are downloads.
const NATIVE: [&str; 12] = [
    "bcrypt",
    "better-sqlite3",
    "bindings",
    "isolated-vm",
    "nan",
    "node-addon-api",
    "node-pre-gyp",
    "node-pty",
    "prebuild-install",
    "re2",
    "sqlite3",
    "tree-sitter",
];

/// What installs a project's dependencies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Npm,
    Pnpm,
    /// Yarn 1.
    Yarn,
    /// Yarn 2 and later.
    Berry,
    Bun,
}

impl Client {
    fn program(self) -> &'static str {
        match self {
            Self::Npm => "npm",
            Self::Pnpm => "pnpm",
            Self::Yarn | Self::Berry => "yarn",
            Self::Bun => "bun",
        }
    }
}

/// The client of the package.json in a folder, and its lock file there. `init` and the build must
/// agree on these. `has` and `text` are as in [`ProjectFolder`].
pub fn client_and_lock(
    has: &dyn Fn(&str) -> bool,
    text: &dyn Fn(&str) -> String,
) -> (Client, Option<&'static str>) {
    // npm comes last, since its lock is the one that gets written by mistake.
    let locks = [
        (Client::Pnpm, "pnpm-lock.yaml"),
        (Client::Bun, "bun.lock"),
        (Client::Bun, "bun.lockb"),
        (Client::Yarn, "yarn.lock"),
        (Client::Npm, "npm-shrinkwrap.json"),
        (Client::Npm, "package-lock.json"),
    ];
    let (named, version) = package_manager(&parse(&text("package.json")));
    let is_named = |(client, _): &(Client, &str)| client.program() == named;
    let present = locks.into_iter().filter(|(_, name)| has(name));
    match (present.min_by_key(|lock| !is_named(lock)), locks.into_iter().find(is_named)) {
        (Some((Client::Yarn, name)), _) if text(name).contains("\n__metadata:") => {
            (Client::Berry, Some(name))
        }
        (Some((client, name)), _) => (client, Some(name)),
        (None, Some((Client::Yarn, _))) if major(&version) > Some(1) => (Client::Berry, None),
        (None, Some((client, _))) => (client, None),
        (None, None) if has("pnpm-workspace.yaml") => (Client::Pnpm, None),
        (None, None) => (Client::Npm, None),
    }
}

fn is_workspace(folder: &dyn ProjectFolder) -> bool {
    !parse(&folder.text("package.json"))["workspaces"].is_null()
        || folder.text("pnpm-workspace.yaml").lines().any(|line| line.starts_with("packages:"))
}

fn detect(folder: &dyn ProjectFolder, needs: &mut Needs) {
    let manifest_text = folder.text("package.json");
    let manifest = parse(&manifest_text);
    let (client, lock) = client_and_lock(&|name| folder.has(name), &|name| folder.text(name));
    let lock_text = lock.map(|name| folder.text(name)).unwrap_or_default();

    needs.conda.push(format!("nodejs={}", node_major(folder, &manifest)));
    match tool(client, folder, &manifest, &lock_text) {
        Some(tool) => needs.image.push(format!("tool npm={tool:?}")),
        None if client == Client::Bun => needs.conda.push("bun".into()),
        None => {}
    }
    let mut names = [&manifest_text, &lock_text]
        .into_iter()
        .flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-'));
    if folder.has("binding.gyp") || names.any(|name| NATIVE.contains(&name)) {
        needs.apt.extend(["gcc", "g++", "libc6-dev", "make", "python3"].map(String::from));
    }
    needs.image.push(format!("dependencies npm={:?}", folder.path("package.json")));

    // None of these writes a lock file or package.json.
    let install = match (client, lock) {
        (Client::Pnpm, Some(_)) => "pnpm install --frozen-lockfile",
        (Client::Pnpm, None) => "pnpm install --no-lockfile",
        // Only the major version of Node.js follows the project, and Yarn 1 would insist on more.
        (Client::Yarn, Some(_)) => "yarn install --frozen-lockfile --ignore-engines",
        (Client::Berry, _) => "yarn install --immutable",
        (Client::Bun, Some(_)) => "bun install --frozen-lockfile",
        // npm 6 wrote it, and did not install peers.
        (Client::Npm, _) if parse(&lock_text)["lockfileVersion"] == 1 => {
            "npm install --no-save --legacy-peer-deps"
        }
        (Client::Npm | Client::Yarn | Client::Bun, _) => "npm install --no-save",
    };
    needs.setup.push(format!("with-npm-packages {install}"));
}

/// The client as a package of the npm registry, unless conda's will do.
fn tool(
    client: Client,
    folder: &dyn ProjectFolder,
    manifest: &Value,
    lock_text: &str,
) -> Option<String> {
    const YARN: &str = "1.22.22";
    const LATEST: &str = "latest";
    let (named, version) = package_manager(manifest);
    let volta = manifest["volta"][client.program()].as_str().map(String::from);
    let pinned = folder.pinned_version("bun").filter(|_| client == Client::Bun);
    let versions = [(named == client.program()).then_some(version), volta, pinned];
    let exact = versions.into_iter().flatten().find(|version| is_exact(version));
    let format = |key: &str| lock_text.lines().find_map(|line| line.strip_prefix(key));
    let has_own_yarn = folder.text(".yarnrc.yml").lines().any(|line| line.starts_with("yarnPath:"));
    let (package, usual) = match client {
        Client::Npm | Client::Bun => (client.program(), None),
        Client::Pnpm => {
            let format = format("lockfileVersion:").map(|it| it.trim_matches([' ', '\'', '"']));
            let usual = match format.unwrap_or_default().as_bytes() {
                b"5.4" => "7.33.7",
                [b'5', ..] => "6.35.1",
                [b'6', ..] => "8.15.9",
                // Later versions start the file with a document of their own.
                _ if lock_text.starts_with("---") => LATEST,
                _ => "10.33.0",
            };
            ("pnpm", Some(usual))
        }
        Client::Yarn => ("yarn", Some(YARN)),
        // Yarn 1 hands over to the release that the repository has.
        Client::Berry if has_own_yarn => return Some(format!("yarn@{YARN}")),
        Client::Berry => {
            let usual = match format("  version:").and_then(major) {
                Some(..=4) => "2.4.2",
                Some(5..=6) => "3.8.7",
                Some(7..=8) => "4.9.4",
                _ => LATEST,
            };
            ("@yarnpkg/cli-dist", Some(usual))
        }
    };
    let version = exact.as_deref().or(usual)?;
    Some(if version == LATEST { package.into() } else { format!("{package}@{version}") })
}

fn node_major(folder: &dyn ProjectFolder, manifest: &Value) -> u32 {
    let volta = manifest["volta"]["node"].as_str().and_then(major);
    if let Some(pinned) = folder.pinned_version("node").as_deref().and_then(major).or(volta) {
        let later = NODE_MAJORS.into_iter().filter(|it| *it >= pinned).min();
        return later.or(NODE_MAJORS.into_iter().max()).unwrap_or(pinned);
    }
    let range = manifest["engines"]["node"].as_str().unwrap_or_default();
    NODE_MAJORS.into_iter().find(|it| allows(range, *it)).unwrap_or(NODE_MAJORS[0])
}

/// Whether a range of npm has a late release of that major version.
fn allows(range: &str, own: u32) -> bool {
    range.split("||").any(|choice| {
        if let Some((low, high)) = choice.split_once(" - ") {
            return (major(low)..=major(high)).contains(&Some(own));
        }
        // A space may follow an operator.
        let joined = choice.replace("= ", "=").replace("> ", ">").replace("< ", "<");
        joined.split_whitespace().all(|test| {
            let Some(limit) = major(test) else { return true };
            match test.as_bytes() {
                [b'>', b'=', ..] => own >= limit,
                [b'>', ..] => own > limit || (own == limit && test.contains('.')),
                [b'<', b'=', ..] => own <= limit,
                [b'<', ..] => own < limit,
                _ => own == limit,
            }
        })
    })
}

/// The name and the version, without its hash.
fn package_manager(manifest: &Value) -> (String, String) {
    let engine = &manifest["devEngines"]["packageManager"];
    let engine = engine["name"].as_str().map(|it| (it, engine["version"].as_str().unwrap_or("")));
    let field = manifest["packageManager"].as_str().and_then(|text| text.split_once('@'));
    let (name, version) = field.or(engine).unwrap_or_default();
    (name.into(), version.split('+').next().unwrap_or_default().into())
}

fn is_exact(version: &str) -> bool {
    let numbers = version.split('-').next().unwrap_or_default().split('.');
    numbers.map(|part| part.parse::<u32>().is_ok()).eq([true; 3])
        && version.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
}

/// The first number in it.
fn major(text: &str) -> Option<u32> {
    text.split(|c: char| !c.is_ascii_digit()).find(|part| !part.is_empty())?.parse().ok()
}

/// What is not JSON says nothing here, and the client will report it.
fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::projects::fake::needs_of;

    fn written(manifest: &str, files: &[(&str, &str)]) -> String {
        let mut needs = needs_of(FILES, "web", &[&[("package.json", manifest)], files].concat());
        assert_eq!(needs.image.pop().unwrap(), r#"dependencies npm="web/package.json""#);
        [needs.apt, needs.conda, needs.image, needs.setup].concat().join("; ")
    }

    #[test]
    fn node_follows_a_pin_and_then_the_engines() {
        for (range, expected) in [
            ("", 22),
            (">= 0.10", 22),
            ("^12.17.0 || ^14.13 || >=16.0.0", 22),
            (">22", 24),
            (">=18 <21", 20),
            ("14 - 18", 18),
            ("16.x", 16),
        ] {
            let found = written(&format!(r#"{{"engines": {{"node": "{range}"}}}}"#), &[]);
            assert!(found.starts_with(&format!("nodejs={expected};")), "{range}: {found}");
        }
        let volta = r#"{"volta": {"node": "19.1.0"}, "engines": {"node": ">=10"}}"#;
        assert!(written(volta, &[]).starts_with("nodejs=20;"));
        assert!(written(volta, &[("node", "18.4.0")]).starts_with("nodejs=18;"));
    }

    #[test]
    fn the_client_follows_package_manager_and_then_the_lock_file() {
        let berry = ("yarn.lock", "# Yarn\n__metadata:\n  version: 6\n");
        let pnpm = ("pnpm-lock.yaml", "lockfileVersion: '6.0'");
        let check = |named: &str, files: &[(&str, &str)], tool: &str, install: &str| {
            let found = written(&format!(r#"{{"packageManager": "{named}"}}"#), files);
            let start = format!("nodejs=22; {tool}with-npm-packages {install}");
            assert!(found.starts_with(&start), "{found}");
        };
        let tool = |name: &str| format!("tool npm=\"{name}\"; ");
        check("", &[], "", "npm install --no-save");
        let old = ("package-lock.json", r#"{"lockfileVersion": 1}"#);
        check("", &[old], "", "npm install --no-save --legacy-peer-deps");
        check("", &[old, pnpm], &tool("pnpm@8.15.9"), "pnpm install --frozen");
        check("pnpm@9.1.0-0+sha512.0", &[], &tool("pnpm@9.1.0-0"), "pnpm install --no-lockfile");
        check("", &[("yarn.lock", "")], &tool("yarn@1.22.22"), "yarn install --frozen");
        check("", &[berry], &tool("@yarnpkg/cli-dist@3.8.7"), "yarn install --immutable");
        check("yarn@3.2.0", &[pnpm, berry], &tool("@yarnpkg/cli-dist@3.2.0"), "yarn");
        check(
            "yarn@3.2.0",
            &[berry, (".yarnrc.yml", "yarnPath: a")],
            &tool("yarn@1.22.22"),
            "yarn",
        );
        check("", &[("bun.lockb", "")], "bun; ", "bun install");
        check("", &[("bun.lock", ""), ("bun", "1.2.3")], &tool("bun@1.2.3"), "bun install");
    }

    #[test]
    fn only_native_code_brings_a_compiler() {
        assert!(written("{}", &[("binding.gyp", "")]).starts_with("gcc; g++"));
        assert!(written("{}", &[("yarn.lock", "nan@^2.0.0:")]).starts_with("gcc; g++"));
        assert!(written("{}", &[("yarn.lock", "is-nan@^1.0.0:")]).starts_with("nodejs"));
    }
}
