//! The commands that only read and edit text, through the real binary.

#![expect(clippy::unwrap_used, reason = "the helpers of tests may panic")]

mod baseline;
mod book;
mod discovery;
mod fix;
mod fmt;
mod formats;
#[path = "../harness.rs"]
mod harness;
mod history;
mod init;
mod layers;
mod library;
mod lock;
mod lsp;
mod output;
mod pitfalls;
mod policies;
mod pre_commit;
mod quiet;
mod report;
mod sarif;
mod settings;
mod snapshots;
mod unread;
mod waived;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use envc_fixtures::{Ran, run};
use harness::{ENVC, Project, assert_snapshot, in_workspace};
use serde_json::{Value, json};

const DEVCONTAINER: &str = ".devcontainer/devcontainer.json";
const SOCKET: &str = r#"mount "/var/run/docker.sock" at="/var/run/docker.sock""#;

fn definition(body: &str) -> String {
    let body: String = body.lines().map(|line| format!("    {line}\n")).collect();
    format!("envc 1\nenvironment agent {{\n    image {{ debian trixie; apt git }}\n{body}}}\n")
}

fn policy(body: &str) -> String {
    format!("envc 1\npolicy {{\n{body}\n}}\n")
}

impl Project {
    /// A repository with one definition.
    fn new(body: &str) -> Self {
        Self::with_files(&[("envc.kdl", &definition(body))])
    }

    /// A repository with these files, and so with no definition unless they have one.
    fn with_files(files: &[(&str, &str)]) -> Self {
        let project = Self::empty();
        project.write(".git/HEAD", "ref: refs/heads/main\n");
        files.iter().for_each(|(path, text)| project.write(path, text));
        project
    }

    fn define(&self, body: &str) {
        self.write("envc.kdl", definition(body));
    }

    /// Runs envc in another folder than the root.
    fn envc_in(&self, folder: &str, arguments: &str) -> Ran {
        run(self.command(&[]).args(arguments.split(' ')).current_dir(self.path(folder)))
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn json(&self, arguments: &[&str]) -> Ran {
        self.run(&[&["check", "--format", "json"], arguments].concat())
    }
}

/// Every rule that is reported, related findings included.
#[track_caller]
fn rules(run: &Ran) -> BTreeSet<String> {
    assert!(run.code < 2, "{}{}", run.stdout, run.stderr);
    let tops = run.diagnostics();
    let related = tops.iter().flat_map(|top| top["related"].as_array().unwrap());
    tops.iter().chain(related).map(|found| found["rule"].as_str().unwrap().into()).collect()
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
        windows.into(),
        marked.into(),
    ]
}
