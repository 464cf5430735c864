//! The stage `step`: the definition's own commands, in the sandbox.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_sandbox::{Outcome, Owner, Start};
use envc_store::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::entry::{Entry, Kind};
use crate::layer::FIXED_TIME;
use crate::{Account, Input, Stage, Tree, account, advice_on_missing, tidy};

/// The image's trusted certificates and the gateway's, while a step runs.
pub const STEP_CERTIFICATES: &str = "/envc-build/certificates.pem";
/// The copy of the repository's root, while a step runs.
pub const STEP_INPUTS: &str = "/envc-build/repository";
const HOSTS: (&str, &[u8]) = ("/etc/hosts", b"127.0.0.1 localhost\n::1 localhost\n");
/// Each line has a shell of its own, and is announced so that a failure can name it.
const DRIVER: &str =
    r#"n=0; for line do printf '\n\037%s\n' $n; /bin/sh -ec "$line" || exit; n=$((n + 1)); done"#;
const LINES_SHOWN: usize = 40;

#[derive(Default, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    /// By their paths from the repository's root.
    pub inputs: Vec<Input>,
    /// Where the commands start, from the same root.
    pub folder: String,
    pub lines: Vec<String>,
    pub user: Option<String>,
    pub variables: BTreeMap<String, String>,
    /// The rules of its gateway, as text. Empty if it has none.
    pub network: Vec<String>,
    pub discard: Vec<String>,
    /// The hash of the answers that its gateway replays, if it is recorded.
    pub recorded: Option<Digest>,
    pub access: Access,
}

/// What this machine provides to a step. None of it is in a cache key.
#[derive(Default, Serialize, Deserialize)]
pub struct Access {
    /// The number under which envc serves its gateway.
    pub gateway: Option<usize>,
    pub authority: Option<String>,
    pub variables: Vec<(String, String)>,
    pub files: Vec<(String, Vec<u8>)>,
    /// Settings that stand in for the image's while it runs: a path and a text.
    pub settings: Vec<(String, String)>,
    /// What it must not leave behind, each with a description.
    pub secrets: Vec<(String, Vec<u8>)>,
    /// A file of the host that is gone if a recorded download could not be delivered.
    pub proof: Option<PathBuf>,
}

impl Stage for Step {
    fn title(&self) -> String {
        format!("the step `{}`", self.name)
    }

    fn identity(&self) -> Value {
        let Self {
            name: _,
            inputs,
            folder,
            lines,
            user,
            variables,
            network,
            discard,
            recorded,
            access: _,
        } = self;
        let written = json!([inputs, folder, lines, user, variables, network, discard]);
        match recorded {
            Some(recorded) => json!([written, recorded]),
            None => written,
        }
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        let temporary = self.perform(tree, &self.title())?;
        temporary.iter().try_for_each(|file| file.remove(tree))?;
        self.discard.iter().try_for_each(|path| tree.remove(path))?;
        tidy::clean_after_step(&tree.disk, &|path| tree.snapshot.is_untouched(&tree.disk, path))?;
        tree.secrets.clone_from(&self.access.secrets);
        tree.rootfs.hermetic &= self.network.is_empty() || self.recorded.is_some();
        Ok(())
    }
}

impl Step {
    /// Runs the commands, and gives the files that were there only for them.
    pub(crate) fn perform(&self, tree: &Tree, title: &str) -> Result<Vec<TemporaryFile>> {
        let account = self.account(tree)?;
        let owner = Owner { uid: account.uid, gid: account.gid };
        let start = Path::new(STEP_INPUTS).join(&self.folder);
        let parents = self.inputs.iter().filter_map(|input| Path::new(&input.path).parent());
        let folders = parents.chain([Path::new(&self.folder)]).flat_map(Path::ancestors);
        for folder in std::collections::BTreeSet::from_iter(folders) {
            let entry = Entry::new(Path::new(STEP_INPUTS).join(folder), Kind::Folder);
            tree.place("", &Entry { owner, ..entry }, std::io::empty())?;
        }
        self.inputs
            .iter()
            .try_for_each(|input| input.place(tree, Path::new(STEP_INPUTS), owner))?;
        let temporary = self.add_temporary_files(tree, &account)?;
        self.run(tree, &account, &start.to_string_lossy(), title)?;
        if self.access.proof.as_ref().is_some_and(|proof| !proof.exists()) {
            return Err(Error::outside(format!("{title} did not get all of its downloads")));
        }
        Ok(temporary)
    }

    fn account(&self, tree: &Tree) -> Result<Account> {
        let Some(name) = &self.user else {
            return Ok(Account { uid: 0, gid: 0, home: "/root".into() });
        };
        account::named(&tree.disk, name).ok_or_else(|| {
            Error::input(format!("the image has no user `{name}`"))
                .help("name the environment's `user`, or add this one in an earlier step")
        })
    }

    fn add_temporary_files(&self, tree: &Tree, account: &Account) -> Result<Vec<TemporaryFile>> {
        if let Some(authority) = &self.access.authority {
            let usual = tree.disk.text("etc/ssl/certs/ca-certificates.crt").unwrap_or_default();
            tree.write(STEP_CERTIFICATES, format!("{authority}\n{usual}"))?;
        }
        let mut files = Vec::new();
        if tree.disk.type_of(HOSTS.0).is_none() {
            files.push(TemporaryFile::new(tree, HOSTS.0.into(), HOSTS.1, Owner::ROOT, 0o644)?);
        }
        for (path, text) in &self.access.settings {
            let path = PathBuf::from(path.trim_start_matches('/'));
            let covered = tree.file(&path).map(std::io::read_to_string).transpose();
            let covered = covered.could_not("read the built tree")?;
            let file = TemporaryFile::new(tree, path, text.as_bytes(), Owner::ROOT, 0o644)?;
            files.push(TemporaryFile { covered, ..file });
        }
        for (path, bytes) in &self.access.files {
            let path =
                path.strip_prefix('~').map_or(path.clone(), |rest| account.home.clone() + rest);
            if tree.disk.type_of(&path).is_some() {
                let message = format!("a credential would replace {path} of the image");
                return Err(Error::input(message).help("`expose` it at another path"));
            }
            let owner = Owner { uid: account.uid, gid: account.gid };
            files.push(TemporaryFile::new(tree, path.into(), bytes, owner, 0o600)?);
        }
        files.reverse();
        Ok(files)
    }

    fn run(&self, tree: &Tree, account: &Account, folder: &str, title: &str) -> Result<()> {
        if tree.file("bin/sh").is_none() {
            return Err(Error::input("a step needs /bin/sh, which the image lacks")
                .help("start from a base that has a shell"));
        }
        let own = tree.rootfs.environment(&account.home, &self.variables);
        let added = self.access.variables.iter().map(|(name, value)| (name, value));
        let variables =
            own.iter().chain(added).map(|(name, value)| (name.as_str(), value.as_str()));
        let pass_out =
            self.access.gateway.map(|number| move |socket| envc_sandbox::pass_out(number, socket));
        let start = Start {
            user: Owner { uid: account.uid, gid: account.gid },
            folder,
            on_listener: pass_out.as_ref().map(|pass| pass as _),
            ..Start::default()
        };
        let lines = self.lines.iter().map(String::as_str);
        let arguments = Vec::from_iter(["/bin/sh", "-c", DRIVER, "sh"].into_iter().chain(lines));
        let announced = |line: &str| line.strip_prefix('\x1f')?.parse::<usize>().ok();
        let mut current = 0;
        let outcome = tree.start(start, &arguments, variables, &mut |line| {
            current = announced(line).unwrap_or(current)
        });
        let error = match outcome {
            Ok(Outcome { code: 0, .. }) => return Ok(()),
            Ok(Outcome { code, output }) => {
                let own =
                    output.rsplit(|line| announced(line).is_some()).next().unwrap_or_default();
                let usual = match self.network.is_empty() {
                    _ if code == 127 => "a program is missing; each `run` uses `sh -e`, not bash",
                    true if self.access.gateway.is_some() => {
                        "this ran the project's own client, which reaches only its package source \
                         and the hosts that the project's files name"
                    }
                    true => {
                        "a step sees only its `input` files, and has no network unless it has `allow`"
                    }
                    false => "a step sees only its `input` files, and reaches only what it allows",
                };
                Error::outside(format!("{title} failed with exit code {code}"))
                    .details(own[own.len().saturating_sub(LINES_SHOWN)..].iter().cloned())
                    .help(advice_on_missing(own).unwrap_or_else(|| usual.into()))
            }
            Err(error) => Error { message: format!("in {title}, {error}"), ..error },
        };
        Err(error.kind(envc_error::Kind::StepFailed { command: current as u16 }))
    }
}

/// A file that is there only while a step runs.
pub(crate) struct TemporaryFile {
    path: PathBuf,
    /// The folders that were made for it, innermost first.
    folders: Vec<PathBuf>,
    /// The image's own text there.
    covered: Option<String>,
}

impl TemporaryFile {
    fn new(tree: &Tree, path: PathBuf, bytes: &[u8], owner: Owner, mode: u32) -> Result<Self> {
        let missing = path.ancestors().skip(1).take_while(|up| tree.disk.type_of(up).is_none());
        let folders = missing.map(Into::into).collect();
        let entry = Entry::new(&path, Kind::File { size: bytes.len() as u64 });
        tree.place("", &Entry { owner, mode, ..entry }, bytes)?;
        // The step must not see the clock in the folders that this has changed.
        for folder in path.ancestors().skip(1).filter(|it| it.file_name().is_some()) {
            if tree.disk.type_of(folder) == Some(rustix::fs::FileType::Directory) {
                tree.disk.set_time(folder, FIXED_TIME).could_not("prepare the step")?;
            }
        }
        Ok(Self { path, folders, covered: None })
    }

    fn remove(&self, tree: &Tree) -> Result<()> {
        if let Some(text) = &self.covered {
            return tree.write(&self.path, text);
        }
        tree.remove(&self.path)?;
        for folder in &self.folders {
            if tree.names(folder)?.is_empty() {
                tree.remove(folder)?;
            }
        }
        Ok(())
    }
}
