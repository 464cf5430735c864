//! The user's kubectl, which has their logins and their plugins.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use envc_error::{Context, Error, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

use super::ClusterSettings;
use crate::runtime::find_program;

/// kubectl's own `--request-timeout` would turn off its settings for running in a pod.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const MOST_BYTES: u64 = 16 << 20;
const MOST_LINES: usize = 5;

/// Each is a verb and a resource, as `kubectl auth can-i` takes them. The book's Role has the same.
const RIGHTS: &[&str] = &[
    "create jobs.batch",
    "delete jobs.batch",
    "create networkpolicies.networking.k8s.io",
    "list pods",
    "get pods",
    "create pods --subresource=exec",
    "list events",
];

#[derive(Clone)]
pub(super) struct Kubectl {
    program: PathBuf,
    /// Fixed at the start, since the user may switch to another while a task runs.
    pub context: Option<String>,
    pub namespace: Option<String>,
}

impl Kubectl {
    pub(super) fn program() -> Result<PathBuf> {
        find_program("kubectl", "kubectl")
    }

    /// Reads kubectl's settings, and makes no connection.
    pub(super) fn new(settings: &ClusterSettings) -> Result<Self> {
        let ClusterSettings { context, namespace, .. } = settings.clone();
        let mut it = Self { program: Self::program()?, context, namespace };
        let view = it.json(&["config", "view"], None)?;
        let current = view["current-context"].as_str().filter(|name| !name.is_empty());
        it.context = it.context.take().or(current.map(Into::into));
        let Some(name) = &it.context else {
            // In a pod, kubectl uses the pod's own account and namespace.
            if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
                return Ok(it);
            }
            return Err(Error::outside("kubectl has no current context")
                .help("run `kubectl config use-context NAME`, or set ENVC_KUBE_CONTEXT"));
        };
        let found = list(&view["contexts"]).find(|each| each["name"] == **name);
        let found = found.ok_or_else(|| {
            Error::input(format!("kubectl has no context `{name}`"))
                .help("`kubectl config get-contexts` lists those that ENVC_KUBE_CONTEXT can name")
        })?;
        let usual = found["context"]["namespace"].as_str().unwrap_or("default");
        it.namespace.get_or_insert_with(|| usual.into());
        Ok(it)
    }

    /// The program with its global options.
    pub(super) fn words(&self) -> Vec<String> {
        let mut words = vec![self.program.display().to_string()];
        words.extend(self.context.iter().map(|name| format!("--context={name}")));
        words.extend(self.namespace.iter().map(|name| format!("--namespace={name}")));
        words
    }

    /// Where tasks go, for a message.
    pub(super) fn place(&self) -> String {
        let namespace = self.namespace.as_ref();
        let namespace = namespace.map_or("this pod's namespace".into(), |it| format!("`{it}`"));
        let context = self.context.as_ref().map(|name| format!(" of the context `{name}`"));
        namespace + &context.unwrap_or_default()
    }

    /// Fails unless the user has each right that a task takes. A Job that could be made but not
    /// entered or deleted would be left behind.
    pub(super) fn check_rights(&self) -> Result<()> {
        let mut lacking = Vec::new();
        for right in RIGHTS {
            let words = Vec::from_iter(["auth", "can-i"].into_iter().chain(right.split(' ')));
            let ran = self.start(&words, None)?;
            if ran.printed.starts_with("no") {
                lacking.push(right.replace(" --subresource=", "/"));
            } else if !ran.status.success() {
                return Err(self.failure(&words, &ran));
            }
        }
        if lacking.is_empty() {
            return Ok(());
        }
        Err(Error::outside(format!("you may not {} in {}", lacking.join(", "), self.place()))
            .help("ask for the Role in the book's page on Kubernetes, or set ENVC_KUBE_NAMESPACE"))
    }

    pub(super) fn json(&self, words: &[&str], input: Option<&Value>) -> Result<Value> {
        let printed = self.run(&[words, &["--output=json"]].concat(), input)?;
        serde_json::from_str(&printed)
            .could_not(format_args!("read what `kubectl {}` printed", words[0]))
    }

    pub(super) fn run(&self, words: &[&str], input: Option<&Value>) -> Result<String> {
        let ran = self.start(words, input)?;
        if ran.status.success() { Ok(ran.printed) } else { Err(self.failure(words, &ran)) }
    }

    fn failure(&self, words: &[&str], ran: &Ran) -> Error {
        let lines = Vec::from_iter(ran.messages.lines().map(str::to_owned));
        Error::outside(format!("`kubectl {}` failed in {}", words[0], self.place()))
            .details(lines[lines.len().saturating_sub(MOST_LINES)..].to_vec())
            .help("`kubectl get jobs` must work there; ENVC_KUBE_CONTEXT and ENVC_KUBE_NAMESPACE choose another place")
    }

    /// In a process group of its own, which Ctrl-C does not reach. Its streams are files, since a
    /// login plugin may keep a pipe open.
    fn start(&self, words: &[&str], input: Option<&Value>) -> Result<Ran> {
        tracing::debug!("waiting for `kubectl {}`", words.join(" "));
        let run = || {
            let mut given = tempfile::tempfile()?;
            given.write_all(input.map(Value::to_string).unwrap_or_default().as_bytes())?;
            given.rewind()?;
            let (printed, messages) = (tempfile::tempfile()?, tempfile::tempfile()?);
            let mut command = Command::new(&self.program);
            command.args(&self.words()[1..]).args(words).process_group(0).stdin(given);
            command.stdout(printed.try_clone()?).stderr(messages.try_clone()?);
            let (mut child, began) = (command.spawn()?, Instant::now());
            while child.try_wait()?.is_none() {
                if began.elapsed() > TIME_LIMIT {
                    _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
                    return child.wait().map(|_| None);
                }
                std::thread::sleep(Duration::from_millis(5));
            }
            let (printed, messages) = (text(printed)?, text(messages)?);
            io::Result::Ok(Some(Ran { status: child.wait()?, printed, messages }))
        };
        run().could_not("run kubectl")?.ok_or_else(|| {
            Error::outside(format!("`kubectl {}` did not finish within a minute", words[0]))
                .help("run `kubectl get jobs` yourself, in case it asks you to log in")
        })
    }
}

struct Ran {
    status: ExitStatus,
    printed: String,
    messages: String,
}

fn text(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MOST_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Kubernetes leaves an empty list out.
pub(super) fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
