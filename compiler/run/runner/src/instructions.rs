//! Copies of the user's own instructions and skills, without their secrets. envc makes them in the
//! task's folder, and the guest's first process copies them to its home.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};
use envc_facts::secrets;
use envc_sandbox::{Mount, Mounted};
use envc_schema::model::{Anchor, HostPath};
use envc_schema::shell_quoted;

use crate::host_plan::HostPlan;
use crate::{FAILED, Task, disk};

/// In the task's folder.
pub(crate) const FOLDER: &str = "instructions";
const IN_GUEST: &str = "/run/envc-instructions";
const LARGEST_FILE: u64 = 4 << 20;
const LARGEST_TOTAL: u64 = 64 << 20;
const MOST_ENTRIES: usize = 10_000;
const MOST_NOTES: usize = 20;

const SECRET_NAMES: &str = ".netrc .npmrc .pypirc .pgpass .git .git-credentials .ssh .aws .gnupg \
    auth.json token token.json tokens.json secrets secrets.json secrets.yaml secrets.yml \
    secrets.toml id_rsa id_dsa id_ecdsa id_ed25519";
const SECRET_ENDINGS: &str =
    ".env .pem .key .p12 .pfx .jks .keytab .tfstate credentials credentials.json creds.json";

pub(crate) fn shell_lines(plan: &HostPlan) -> String {
    if plan.instructions.is_empty() {
        return String::new();
    }
    let home = shell_quoted(&plan.home.to_string_lossy());
    format!(
        "[ ! -s {IN_GUEST}/notes ] || cat {IN_GUEST}/notes >&2\n\
         cp -Rf {IN_GUEST}/home/. {home} ||\n\
         {{ echo 'envc: could not copy the instructions to the home folder' >&2; exit {FAILED}; }}\n"
    )
}

/// `taken` are the guest's paths that are the host's own, which a copy must not overwrite.
pub(crate) fn prepare(plan: &HostPlan, taken: &[PathBuf], task: &Task) -> Result<Option<Mount>> {
    if plan.instructions.is_empty() {
        return Ok(None);
    }
    let folder = task.folder.join(FOLDER);
    let stage = || {
        disk::remove(&folder)?;
        fs::create_dir_all(folder.join("home"))?;
        // Without a home, each path is missing.
        let Some(home) = std::env::home_dir().and_then(|home| home.canonicalize().ok()) else {
            return Ok(());
        };
        let copier = Copier {
            home,
            state: task.folder.ancestors().nth(2).unwrap_or(&task.folder).into(),
            to: folder.join("home"),
            guest_home: plan.home.clone(),
            taken: taken.into(),
            ..Copier::default()
        };
        fs::write(folder.join("notes"), copier.copy_all(&plan.instructions)?)
    };
    stage().could_not("copy your instructions for the task")?;
    Ok(Some(Mount { at: IN_GUEST.into(), what: Mounted::Given(folder), writable: false }))
}

#[derive(Default)]
struct Copier {
    home: PathBuf,
    state: PathBuf,
    to: PathBuf,
    guest_home: PathBuf,
    taken: Vec<PathBuf>,
    /// Where the listed paths really are, which is what the user approved.
    approved: Vec<PathBuf>,
    /// The folders that are being copied, so that a link to one of them ends.
    open: Vec<PathBuf>,
    entries: usize,
    bytes: u64,
    notes: Vec<String>,
}

impl Copier {
    /// Returns the lines that tell what was left out or changed.
    fn copy_all(mut self, paths: &[HostPath]) -> io::Result<String> {
        let paths = Vec::from_iter(paths.iter().map(|path| PathBuf::from_iter(&path.parts)));
        let find = |path: PathBuf| Some((self.home.join(&path).canonicalize().ok()?, path));
        let found = Vec::from_iter(paths.into_iter().filter_map(find));
        self.approved = found.iter().map(|(real, _)| real.clone()).collect();
        found.iter().try_for_each(|(real, path)| self.copy(real, path))?;
        if self.notes.len() > MOST_NOTES {
            let more = self.notes.split_off(MOST_NOTES).len();
            self.notes.push(format!("envc: and {more} more\n"));
        }
        Ok(self.notes.concat())
    }

    /// `path` is from the home, on the host as in the guest.
    fn copy(&mut self, from: &Path, path: &Path) -> io::Result<()> {
        self.entries += 1;
        let content = from
            .canonicalize()
            .map_err(|_| "it is a broken link")
            .and_then(|real| self.objection(&real, path).map_or_else(|| Content::read(real), Err));
        match content {
            Ok(Content::Folder(real, names)) => {
                fs::create_dir_all(self.to.join(path))?;
                self.open.push(real.clone());
                for name in names {
                    if self.entries >= MOST_ENTRIES {
                        self.note("left out the rest of", path, "there are over 10,000 files");
                        break;
                    }
                    self.copy(&real.join(&name), &path.join(&name))?;
                }
                self.open.pop();
            }
            Ok(Content::File(bytes, mode)) => self.write(path, bytes, mode)?,
            Err(why) => self.note("left out", path, why),
        }
        Ok(())
    }

    fn objection(&self, real: &Path, path: &Path) -> Option<&'static str> {
        let in_guest = self.guest_home.join(path);
        let is_secret = |path: &Path| {
            let in_home = HostPath::new(Anchor::Home).join(&path.to_string_lossy());
            has_secret_name(path) || envc_lints::is_credential_store(&in_home)
        };
        if !self.approved.iter().any(|root| real.starts_with(root)) {
            Some("it links to a place that `instructions` does not list")
        } else if self.open.iter().any(|folder| folder == real) {
            Some("it links to a folder that it is in")
        } else if real.starts_with(&self.state) {
            Some("it is in envc's state folder")
        } else if is_secret(path) || is_secret(real.strip_prefix(&self.home).unwrap_or(real)) {
            Some("such a file often holds credentials")
        } else if self.taken.iter().any(|at| in_guest.starts_with(at)) {
            Some("the guest has a mount or a login there")
        } else {
            None
        }
    }

    fn write(&mut self, path: &Path, mut bytes: Vec<u8>, mode: u32) -> io::Result<()> {
        let text = String::from_utf8_lossy(&bytes);
        let (found, is_text) = (secrets_in(&text), text.as_bytes() == bytes);
        if self.bytes + bytes.len() as u64 > LARGEST_TOTAL {
            self.note("left out", path, "the copies would exceed 64 MiB");
        } else if !found.is_empty() && !is_text {
            self.note("left out", path, "it is not text, and holds a secret");
        } else {
            if !found.is_empty() {
                self.note("masked part of", path, "it looks like a secret");
            }
            found.into_iter().for_each(|range| bytes[range].fill(b'*'));
            self.bytes += bytes.len() as u64;
            let copy = self.to.join(path);
            fs::create_dir_all(copy.parent().unwrap_or(&self.to))?;
            fs::write(&copy, bytes)?;
            fs::set_permissions(copy, PermissionsExt::from_mode(mode & 0o111 | 0o644))?;
        }
        Ok(())
    }

    fn note(&mut self, what: &str, path: &Path, why: &str) {
        let path = path.to_string_lossy();
        self.notes.push(format!("envc: {what} `~/{}`: {why}\n", path.escape_debug()));
    }
}

enum Content {
    Folder(PathBuf, Vec<std::ffi::OsString>),
    File(Vec<u8>, u32),
}

impl Content {
    fn read(real: PathBuf) -> Result<Self, &'static str> {
        let unreadable = |_: io::Error| "it cannot be read";
        let found = fs::symlink_metadata(&real).map_err(unreadable)?;
        if found.is_dir() {
            let mut names = disk::names(&real).map_err(unreadable)?;
            names.sort();
            return Ok(Self::Folder(real, names));
        }
        if !found.is_file() {
            return Err("it is not a file or a folder");
        }
        // A link or a pipe may have taken its place since.
        let flags = rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK;
        let file = File::options().read(true).custom_flags(flags.bits().cast_signed()).open(&real);
        let mut bytes = Vec::new();
        let read = file.and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
        if read.map_err(unreadable)? as u64 > LARGEST_FILE {
            return Err("it is larger than 4 MiB");
        }
        Ok(Self::File(bytes, found.permissions().mode()))
    }
}

fn has_secret_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.starts_with(".env")
        || SECRET_NAMES.split(' ').any(|known| name == known)
        || SECRET_ENDINGS.split(' ').any(|ending| name.ends_with(ending))
}

/// Narrower than what a report masks, since `token = read_token()` in a skill must still run.
fn secrets_in(text: &str) -> Vec<std::ops::Range<usize>> {
    let is_literal = |value: &str| {
        value.len() >= 8
            && value.contains(|c: char| c.is_ascii_digit())
            && !value.contains(|c: char| c.is_whitespace() || "([{".contains(c))
            && !secrets::is_placeholder(value)
    };
    let assigned = secrets::assignments(text)
        .filter(|it| secrets::is_secret_name(it.name) && is_literal(&text[it.value.clone()]));
    let known = secrets::find(text).into_iter().map(|secret| secret.range);
    known.chain(assigned.map(|it| it.value)).collect()
}

#[test]
fn what_is_copied_has_no_secret_and_nothing_from_elsewhere() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let (home, to) = (root.join("user"), root.join("copy"));
    let token = format!("ghp_{}", "a1B2c3".repeat(6));
    let script = "token = read_token(2)\n";
    for (path, text) in [
        ("dotfiles/rules.md", &*format!("Use {token}.\nDB_PASSWORD=made-up-7f3a\n")),
        (".agent/skills/a/run.py", script),
        (".agent/skills/a/.env", "A=b"),
        (".agent/skills/large", &*"x".repeat(5 << 20)),
        (".agent/skills/mounted/file", "x"),
        (".codex/auth.json", "{}"),
        (".config/gh/hosts.yml", "x"),
        ("diary", "private"),
    ] {
        fs::create_dir_all(home.join(path).parent().unwrap()).unwrap();
        fs::write(home.join(path), text).unwrap();
    }
    for (link, target) in [
        (".agent/RULES.md", "dotfiles/rules.md"),
        (".agent/skills/b", ".agent/skills/a"),
        (".agent/skills/loop", ".agent/skills"),
        (".agent/skills/outside", "diary"),
        (".agent/hosts.md", ".config/gh/hosts.yml"),
    ] {
        std::os::unix::fs::symlink(home.join(target), home.join(link)).unwrap();
    }
    let copier = Copier {
        home,
        state: root.join("state"),
        to: to.clone(),
        guest_home: "/home/agent".into(),
        taken: vec!["/home/agent/.agent/skills/mounted".into()],
        ..Copier::default()
    };
    let listed = [".agent/RULES.md", ".agent/skills", ".agent/hosts.md", ".codex", "missing.md"];
    let notes = copier.copy_all(&listed.map(|it| HostPath::new(Anchor::Home).join(it))).unwrap();

    let mut copied = std::collections::BTreeMap::new();
    let list = |path: &Path, found: &fs::Metadata| {
        if found.is_file() {
            let name = path.strip_prefix(&to).unwrap().display().to_string();
            copied.insert(name, fs::read_to_string(path)?);
        }
        Ok(true)
    };
    disk::walk(&to, list).unwrap();
    let masked = format!("Use {}.\nDB_PASSWORD={}\n", "*".repeat(40), "*".repeat(12));
    let wanted = [
        (".agent/RULES.md", &*masked),
        (".agent/skills/a/run.py", script),
        (".agent/skills/b/run.py", script),
    ];
    assert_eq!(Vec::from_iter(copied.iter().map(|(name, text)| (&**name, &**text))), wanted);
    for name in "RULES.md a/.env large loop mounted outside hosts.md auth.json".split(' ') {
        assert!(notes.contains(&format!("{name}`")), "{name}: {notes}");
    }
    assert!(!notes.contains("missing"), "{notes}");
}
