//! The commands that only read and edit text, through the real binary.

#![expect(clippy::unwrap_used, reason = "the helpers of tests may panic")]

mod book;
mod discovery;
mod fix;
mod fmt;
mod formats;
mod history;
mod init;
mod lock;
mod lsp;
mod output;
mod pitfalls;
mod policies;
mod pre_commit;
mod sarif;
#[path = "../snapshot.rs"]
mod snapshot;
mod snapshots;
mod unread;
mod waived;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

const SOCKET: &str = r#"mount "/var/run/docker.sock" at="/var/run/docker.sock""#;

fn definition(body: &str) -> String {
    let body: String = body.lines().map(|line| format!("    {line}\n")).collect();
    format!("envc 1\nenvironment agent {{\n    image {{ debian trixie; apt git }}\n{body}}}\n")
}

fn policy(body: &str) -> String {
    format!("envc 1\npolicy {{\n{body}\n}}\n")
}

/// The machine's policy is in a temporary folder, whose name is left out.
#[track_caller]
fn assert_snapshot(name: &str, text: &str) {
    let end = text.find("/machine.kdl").unwrap_or(0);
    let start = text[..end].rfind([' ', '"', '`']).map_or(0, |at| at + 1);
    snapshot::assert_snapshot(name, &[&text[..start], &text[end..]].concat());
}

/// A repository in a temporary folder, under an empty machine policy of its own.
struct Project {
    folder: tempfile::TempDir,
}

impl Project {
    fn new(body: &str) -> Self {
        let project = Self { folder: tempfile::tempdir().unwrap() };
        project.write("../machine.kdl", "envc 1\npolicy");
        project.write(".git/HEAD", "ref: refs/heads/main\n");
        project.write("envc.kdl", definition(body));
        project
    }

    fn root(&self) -> PathBuf {
        self.folder.path().join("shop")
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn read(&self, path: &str) -> Vec<u8> {
        fs::read(self.root().join(path)).unwrap()
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_envc"));
        command.args(arguments).current_dir(self.root());
        command.env("ENVC_POLICY", self.folder.path().join("machine.kdl"));
        command
    }

    fn run(&self, arguments: &[&str]) -> Run {
        self.command(arguments).output().unwrap().into()
    }

    fn json(&self, arguments: &[&str]) -> Run {
        self.run(&[&["check", "--format", "json"], arguments].concat())
    }
}

struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), stdout, stderr }
    }
}

impl Run {
    fn diagnostics(&self) -> Vec<Value> {
        let report: Value = serde_json::from_str(&self.stdout).unwrap();
        assert_eq!(report["version"], 1);
        report["diagnostics"].as_array().unwrap().clone()
    }

    /// Each finding as `rule file:line`.
    fn findings(&self) -> Vec<String> {
        let brief =
            |found: &Value| format!("{} {}:{}", found["rule"], found["file"], found["line"]);
        self.diagnostics().iter().map(|found| brief(found).replace('"', "")).collect()
    }
}

/// `text` as editors save it: with and without a byte order mark, in UTF-16, with other line ends.
fn saved_forms(text: &str) -> Vec<Vec<u8>> {
    let windows = text.replace('\n', "\r\n");
    let marked = format!("\u{FEFF}{windows}");
    vec![
        text.into(),
        text.replace('\n', "\r").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into(),
        marked.into(),
    ]
}

fn in_workspace(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
