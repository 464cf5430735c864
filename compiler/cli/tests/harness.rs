//! The harness of both suites: a project on a machine of its own, and ways to run envc in it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use envc_fixtures::{Ran, Server, run};

pub(crate) const ENVC: &str = env!("CARGO_BIN_EXE_envc");

/// A temporary folder. The project is its `shop`, and each path is relative to that. The home, the
/// store, the state, an empty machine policy and what `server` serves are beside it.
pub(crate) struct Project {
    pub(crate) folder: tempfile::TempDir,
    #[allow(dead_code, reason = "`check` downloads nothing")]
    pub(crate) server: Server,
    pub(crate) variables: BTreeMap<&'static str, String>,
    /// The command that starts each program, such as one that changes the user.
    pub(crate) wrapper: Vec<String>,
}

impl Project {
    pub(crate) fn empty() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let server = Server::start(&folder.path().join("served"));
        let mut project = Self { folder, server, variables: BTreeMap::new(), wrapper: Vec::new() };
        fs::create_dir(project.root()).unwrap();
        project.write("../machine.kdl", "envc 1\npolicy");
        project.write(
            "../home/.gitconfig",
            "[user]\nname = Tester\nemail = tester@envc.example\n[init]\ndefaultBranch = main",
        );
        project.point("HOME", "../home");
        project.point("ENVC_STORE", "../store");
        project.point("ENVC_STATE", "../state");
        project.point("ENVC_POLICY", "../machine.kdl");
        // No test may reach for the public snapshot archive.
        project.set("ENVC_SOURCE_APT_SNAPSHOT", "none");
        project.set("ENVC_OTLP_ENDPOINT", "none");
        project.set("NO_PROXY", "127.0.0.1");
        project
    }

    pub(crate) fn set(&mut self, variable: &'static str, value: impl Into<String>) {
        self.variables.insert(variable, value.into());
    }

    /// Sets `variable` to an absolute path.
    pub(crate) fn point(&mut self, variable: &'static str, path: &str) {
        self.set(variable, self.path(path).display().to_string());
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.folder.path().join("shop")
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        name.strip_prefix("../").map_or(self.root().join(name), |it| self.folder.path().join(it))
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Empty if there is no such file.
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn program(&self, name: &str) -> Command {
        let mut words = self.wrapper.iter().map(String::as_str).chain([name]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        // A hook that runs the tests sets git's variables to the repository that it belongs to.
        for name in ["XDG_CONFIG_HOME", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"] {
            command.env_remove(name);
        }
        command.current_dir(self.root()).env("ENVC", ENVC).envs(&self.variables);
        command.stdin(Stdio::null());
        command
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(self.variables.get("ENVC").map_or(ENVC, String::as_str));
        command.args(arguments);
        command
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(arguments))
    }

    pub(crate) fn envc(&self, arguments: &str) -> Ran {
        self.run(&Vec::from_iter(arguments.split_whitespace()))
    }

    /// A shell script, in which envc is `$ENVC`.
    pub(crate) fn script(&self, script: &str) -> Command {
        let mut command = self.program("sh");
        command.args(["-ec", script]);
        command
    }

    pub(crate) fn shell(&self, script: &str) -> Ran {
        run(&mut self.script(script))
    }

    /// What a script that must succeed prints.
    #[track_caller]
    pub(crate) fn output(&self, script: &str) -> String {
        self.shell(script).succeeds().stdout
    }

    /// Commits everything, to a new repository if there is none.
    pub(crate) fn commit(&self) {
        self.output("git init -q; git add -A; git commit -qm change --allow-empty");
    }
}

pub(crate) fn in_workspace(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The machine's policy is in a temporary folder, whose name is left out.
#[track_caller]
pub(crate) fn assert_snapshot(name: &str, text: &str) {
    let end = text.find("/machine.kdl").unwrap_or(0);
    let start = text[..end].rfind([' ', '"', '`']).map_or(0, |at| at + 1);
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(in_workspace("snapshots"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, [&text[..start], &text[end..]].concat()));
}
