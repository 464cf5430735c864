//! A folder with a definition, a store and a mirror, and ways to run envc in it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use envc_fixtures::{Deb, Key, Release, Server};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const ENVC: &str = env!("CARGO_BIN_EXE_envc");

pub(crate) struct Project {
    folder: TempDir,
    pub(crate) server: Server,
    pub(crate) key: Key,
    pub(crate) variables: BTreeMap<&'static str, String>,
}

pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Project {
    fn empty() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let server = Server::start(&folder.path().join("served"));
        let mut project = Self { folder, server, key: Key::new(1), variables: BTreeMap::new() };
        project.write("project/key.asc", project.key.public());
        for (name, value) in [
            ("HOME", project.path("home").display().to_string()),
            ("ENVC_STORE", project.path("store").display().to_string()),
            // No test may reach for the public snapshot archive.
            ("ENVC_SOURCE_APT_SNAPSHOT", "none".into()),
            ("NO_PROXY", "127.0.0.1".into()),
        ] {
            project.variables.insert(name, value);
        }
        project
    }

    /// A stand-in for Debian that holds only `packages`, and a definition that asks for `wanted`.
    pub(crate) fn new(packages: &[Deb], wanted: &str) -> Self {
        let mut project = Self::empty();
        project.variables.insert("ENVC_SOURCE_APT", format!("{}/debian", project.server.url));
        project.publish("debian", &Release::new("trixie", packages));
        project.publish("debian", &Release::new("trixie-updates", &[]));
        project.publish("debian-security", &Release::new("trixie-security", &[]));
        project.ask_for(wanted);
        project
    }

    /// The real Debian, with `packages` in a repository beside it. All such projects share a
    /// store, so that packages are downloaded once.
    pub(crate) fn on_debian(suite: &str, packages: &[Deb], wanted: &str) -> Self {
        let mut project = Self::empty();
        project.variables.insert("ENVC_STORE", shared_store().display().to_string());
        let settings = std::env::var("XDG_CONFIG_HOME")
            .or(std::env::var("HOME").map(|home| home + "/.config"));
        project.variables.extend(settings.map(|folder| ("XDG_CONFIG_HOME", folder)));
        project.publish("extra", &Release::new("stable", packages));
        let repository =
            format!(r#"repository "{}/extra" suite=stable key="key.asc""#, project.server.url);
        project.define(&format!("image {{\ndebian {suite}\n{repository}\napt {wanted}\n}}"));
        project
    }

    pub(crate) fn ask_for(&self, wanted: &str) {
        self.define(&format!("image {{\n    debian trixie key=\"key.asc\"\n    apt {wanted}\n}}"));
    }

    /// The stand-in's `tool`, and more lines in `image` from line 5 on.
    pub(crate) fn add_to_image(&self, lines: &str) {
        self.define(&format!("image {{\ndebian trixie key=\"key.asc\"; apt tool\n{lines}\n}}"));
    }

    pub(crate) fn define(&self, body: &str) {
        self.write("project/envc.kdl", format!("envc 1\nenvironment agent {{\n{body}\n}}\n"));
    }

    pub(crate) fn publish(&self, archive: &str, release: &Release) {
        release.publish(&self.path("served").join(archive), &self.key);
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn lock(&self) -> String {
        self.read("project/envc.lock")
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path("project"))
            .env_remove("XDG_CONFIG_HOME")
            .env_remove("ENVC_POLICY");
        command.envs(&self.variables).stdin(Stdio::null());
        command
    }

    pub(crate) fn envc(&self, arguments: &str) -> Ran {
        run(self.command(ENVC).args(arguments.split_whitespace()))
    }

    /// Runs a shell script in the project's folder, with envc as `$ENVC`.
    pub(crate) fn shell(&self, script: &str) -> Ran {
        run(self.command("sh").args(["-ec", script]).env("ENVC", ENVC))
    }

    /// The first artifact of a build that must succeed.
    pub(crate) fn build(&self, flags: &str) -> Artifact {
        self.envc(&format!("build --format json {flags}")).artifacts().remove(0)
    }

    /// Every blob has the hash that it is named after, and no scratch file is left.
    pub(crate) fn assert_store_is_sound(&self) {
        for entry in fs::read_dir(self.path("store/v1/blobs/sha256")).unwrap().flatten() {
            let digest = envc_store::Digest::of(fs::read(entry.path()).unwrap());
            assert_eq!(entry.file_name(), *digest.hex());
        }
        assert_eq!(fs::read_dir(self.path("store/v1/tmp")).unwrap().count(), 0);
    }
}

pub(crate) fn shared_store() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("debian-store")
}

pub(crate) fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
    Ran { code: output.status.code().unwrap_or(-1), stdout, stderr }
}

pub(crate) struct Artifact {
    pub(crate) digest: String,
    pub(crate) path: PathBuf,
}

impl Ran {
    #[track_caller]
    pub(crate) fn succeeds(self) -> Self {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self
    }

    /// One error, with this exit code and these phrases, and no result.
    #[track_caller]
    pub(crate) fn fails(self, code: i32, phrases: &[&str]) -> Self {
        assert_eq!((self.code, &*self.stdout), (code, ""), "{}", self.stderr);
        let unwrapped = self
            .stderr
            .split_whitespace()
            .filter(|word| *word != "│")
            .collect::<Vec<_>>()
            .join(" ");
        for phrase in phrases {
            assert!(unwrapped.contains(phrase), "no `{phrase}` in:\n{}", self.stderr);
        }
        self
    }

    #[track_caller]
    pub(crate) fn artifacts(self) -> Vec<Artifact> {
        let printed: Value = serde_json::from_str(&self.succeeds().stdout).unwrap();
        let artifact = |entry: &Value| Artifact {
            digest: entry["digest"].as_str().unwrap().into(),
            path: entry["path"].as_str().unwrap().into(),
        };
        printed["artifacts"].as_array().unwrap().iter().map(artifact).collect()
    }
}

/// Two small packages, one needing the other.
pub(crate) fn tool_and_library(version: &str) -> [Deb; 2] {
    [
        Deb::new("tool", version)
            .field("Depends", "library")
            .file("usr/bin/tool", format!("tool {version}"))
            .mode(0o755),
        Deb::new("library", "1").file("usr/lib/library.so", "library"),
    ]
}
