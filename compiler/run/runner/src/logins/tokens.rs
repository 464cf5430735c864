//! Keeps a login out of the log and off the branch, with no knowledge of its format. Each long
//! random word of its files is remembered as a salted hash.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io};

use envc_error::{Context, Result};
use envc_sandbox::locked;
use envc_store::Digest;

use super::LoginFile;
use crate::handoff::Fingerprints;
use crate::{Task, disk};

pub(super) const FINGERPRINTS: &str = "fingerprints";
const SHORTEST: usize = 20;
/// This many letters and digits in a row are no word.
const UNBROKEN: usize = 16;
/// Far more than years of refreshing give. It bounds what a guest can make envc remember.
const MOST_WORDS: usize = 4096;

pub(crate) struct Tokens {
    task: PathBuf,
    files: Vec<LoginFile>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// With those of the task's other secrets.
    fingerprints: Fingerprints,
    words: BTreeSet<Digest>,
    is_unsaved: bool,
}

impl Tokens {
    pub(super) fn of(task: &Task) -> Self {
        let plan = &task.record.plan;
        let known = Known { fingerprints: plan.secrets.clone(), ..Known::default() };
        Self { task: task.folder.clone(), files: plan.logins.clone(), known: known.into() }
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        if self.files.is_empty() || random_words(text).next().is_none() {
            return text.into();
        }
        // The token may have been saved only now. The thread that shares it tries a failure again.
        _ = self.learn();
        locked(&self.known).fingerprints.mask(text)
    }

    /// Adds what the files hold now, and writes the hashes down in case envc is killed.
    pub(super) fn learn(&self) -> io::Result<()> {
        let mut known = locked(&self.known);
        known.look_at(&self.files, &self.task)?;
        if known.is_unsaved {
            let bytes = serde_json::to_vec(&known.fingerprints)?;
            envc_store::replace(&self.task.join(FINGERPRINTS), &bytes)?;
            known.is_unsaved = false;
        }
        Ok(())
    }
}

impl Known {
    fn look_at(&mut self, files: &[LoginFile], task: &Path) -> io::Result<()> {
        for file in files {
            let Some(version) = file.own(task)? else { continue };
            for word in random_words(&String::from_utf8_lossy(&version.bytes)) {
                if self.words.len() < MOST_WORDS && self.words.insert(Digest::of(word)) {
                    self.fingerprints.learn(word.as_bytes());
                    self.is_unsaved = true;
                }
            }
        }
        Ok(())
    }
}

/// Adds every token that the guest has had to the task's secrets. Call it before any hand-off.
pub(crate) fn update_secrets(task: &mut Task) -> Result<()> {
    let (plan, folder) = (&mut task.record.plan, &task.folder);
    if plan.logins.is_empty() {
        return Ok(());
    }
    let read = || {
        let fingerprints = recorded_secrets(folder, &plan.secrets)?;
        let mut known = Known { fingerprints, ..Known::default() };
        known.look_at(&plan.logins, folder)?;
        io::Result::Ok(known.fingerprints)
    };
    plan.secrets = read().could_not("read the fingerprints of the task's login")?;
    Ok(())
}

/// The `others` that the task's guest began with, and each token that it has had since.
pub(crate) fn recorded_secrets(task: &Path, others: &Fingerprints) -> io::Result<Fingerprints> {
    match disk::present(fs::read(task.join(FINGERPRINTS)))? {
        Some(bytes) => Ok(serde_json::from_slice(&bytes)?),
        None => Ok(others.clone()),
    }
}

/// Leaves out names, dates and URLs, which ordinary files contain too.
fn random_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.+/~".contains(c));
    words.map(|word| word.trim_start_matches('/')).filter(|word| {
        let has = |kind: fn(&u8) -> bool| word.as_bytes().iter().any(kind);
        let is_mixed =
            has(u8::is_ascii_digit) && has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
        let mut runs = word.split(|c: char| !c.is_ascii_alphanumeric());
        let is_unbroken = has(u8::is_ascii_digit) && runs.any(|run| run.len() >= UNBROKEN);
        word.len() >= SHORTEST && (is_mixed || is_unbroken)
            || word.len() >= 2 * UNBROKEN && word.bytes().all(|byte| byte.is_ascii_alphabetic())
    })
}

#[test]
fn tokens_are_told_from_the_settings_around_them() {
    let tokens =
        ["fake-oat01-Qx7_pL2-mN9zR4tV", "1//0a1b2c3d4e5f6a7b8c9d0e", "eyJh.eyJzdWIi0.Zm9vYmFy1"];
    let settings = r#""scope": "https://www.provider.example/auth/cloud-platform",
        "model": "large-model-4-5-20250929", "refreshTokenExpiresAt": "2026-12-31T05:20:39.123456Z""#;
    let text = format!("{tokens:?}, {settings}");
    assert_eq!(Vec::from_iter(random_words(&text)), tokens);
}
