//! Reads a secret from a variable, a file or a command. No error quotes what was read.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use envc_error::{Context, Error, Result};
use envc_host::command::{self, TIME_LIMIT};
use envc_schema::model::{Anchor, Credential, CredentialSource, HostPath};
use serde_json::Value;

use crate::machine::Machine;
use crate::spelling::SHORTEST_PART;
use crate::{Masker, secret_file};

pub(crate) struct Secret {
    /// As its source gave it: a key file needs its last line end.
    pub bytes: Vec<u8>,
}

impl Secret {
    /// Without a byte order mark or final line ends.
    pub(crate) fn text(&self) -> Option<String> {
        let text = envc_schema::decode_verbatim(&self.bytes).ok()?;
        (!text.contains('\0')).then(|| text.trim_end_matches(['\r', '\n']).into())
    }
}

pub(crate) struct SecretReader {
    pub machine: Arc<Machine>,
    pub folder: PathBuf,
    pub masker: Masker,
    pub is_cancelled: AtomicBool,
}

impl SecretReader {
    pub(crate) fn read(&self, credential: &Credential) -> Result<Secret> {
        let (bytes, help) = match &credential.from.value {
            CredentialSource::Env(name) => {
                let value = self.machine.host.variable(name).map(Vec::from);
                (value.ok_or_else(|| format!("{name} is not set")), format!("set {name}"))
            }
            CredentialSource::File { path, json } => {
                let bytes = self.file(path, json.as_deref(), &self.machine.writable.outermost()?);
                (bytes.map_err(|why| format!("{path} {why}")), "check its `from file=`".into())
            }
            CredentialSource::Command(script) => self.run(script)?,
        };
        let secret = Secret { bytes: bytes.map_err(|why| unusable(credential, &why).help(&help))? };
        match secret.text() {
            Some(text) if text.trim().is_empty() => {
                return Err(unusable(credential, "it is empty").help(help));
            }
            Some(text) => self.learn(&text),
            None => {}
        }
        Ok(secret)
    }

    /// A command may run any file, so it runs with the paths that a guest can write hidden. Returns
    /// its output, and the help to show if that is not a usable secret.
    fn run(&self, script: &str) -> Result<(Result<Vec<u8>, String>, String)> {
        let mut shell = self.machine.host.command("/bin/sh");
        shell.arg("-c").arg(script).current_dir(&self.folder);
        let mut help = "run the command yourself: envc shows nothing that it prints".to_owned();
        let hidden = self.machine.writable.outermost()?;
        if !hidden.is_empty() {
            envc_sandbox::hide_paths(&mut shell, &hidden, &self.folder)
                .could_not("hide what a guest can write from a credential's command")?;
            let paths = Vec::from_iter(hidden.iter().map(|path| path.display().to_string()));
            help += &format!(
                "\nit runs in a mount namespace where what a guest can write is empty: {}\n\
                 keep its program and its files elsewhere",
                paths.join(", ")
            );
            let way = self.machine.writable.how_to_trust(&hidden);
            help.extend(way.map(|way| format!("\nor, {way}")));
        }
        tracing::debug!("waiting for a credential's command");
        let is_cancelled = || self.is_cancelled.load(Ordering::Relaxed);
        let bytes = command::output(&mut shell, TIME_LIMIT, is_cancelled);
        Ok((bytes.map_err(|why| format!("its command {why}")), help))
    }

    fn learn(&self, text: &str) {
        self.masker.learn(text);
        self.learn_tokens(&serde_json::from_str(text).unwrap_or_default());
    }

    /// A token in a JSON file is used without the rest of the file. Its names and addresses are
    /// left alone, since the log needs them.
    fn learn_tokens(&self, value: &Value) {
        let is_token = |text: &str| {
            let has_digit = text.contains(|c: char| c.is_ascii_digit());
            text.len() >= SHORTEST_PART && has_digit && !text.contains("://")
        };
        match value {
            Value::String(text) if is_token(text) => self.masker.learn(text),
            Value::Array(items) => items.iter().for_each(|item| self.learn_tokens(item)),
            Value::Object(fields) => fields.values().for_each(|item| self.learn_tokens(item)),
            _ => {}
        }
    }

    fn file(
        &self,
        path: &HostPath,
        pointer: Option<&str>,
        writable: &[PathBuf],
    ) -> Result<Vec<u8>, String> {
        let start = match &path.anchor {
            Anchor::Root => Some("/".into()),
            Anchor::Home => self.machine.host.home(),
            Anchor::Repository => Some(self.folder.clone()),
            Anchor::Variable(name) => {
                self.machine.host.variable(name).map(|at| self.folder.join(at))
            }
            Anchor::Drive(_) => None,
        };
        let mut place =
            start.ok_or("starts with a variable, home folder or drive that this machine lacks")?;
        place.extend(&path.parts);
        let bytes = secret_file::read(&place, writable)?;
        let Some(pointer) = pointer else { return Ok(bytes) };
        let document = Secret { bytes }.text().and_then(|text| serde_json::from_str(&text).ok());
        let document: Value = document.ok_or("is not JSON")?;
        let value = document.pointer(pointer).and_then(|value| value.as_str());
        value.map(Vec::from).ok_or_else(|| format!("has no string at {pointer}"))
    }
}

pub(crate) fn unusable(credential: &Credential, why: &str) -> Error {
    let name = &credential.name;
    Error::input(format!("the credential `{name}` is not available: {why}")).about(name)
}
