//! The commands that only read and edit text, through the real binary.

#![expect(clippy::unwrap_used, reason = "the helpers of tests may panic")]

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
mod sarif;
mod snapshots;
mod unread;
mod waived;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use envc_fixtures::{Ran, run};
use harness::{ENVC, Project, assert_snapshot, in_workspace};
use serde_json::Value;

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
        let project = Self::empty();
        project.write(".git/HEAD", "ref: refs/heads/main\n");
        project.write("envc.kdl", definition(body));
        project
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn json(&self, arguments: &[&str]) -> Ran {
        self.run(&[&["check", "--format", "json"], arguments].concat())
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
        windows.into(),
        marked.into(),
    ]
}
