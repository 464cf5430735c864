//! The audit log: one JSON object a line, each with the hash of the line before it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Mutex;

use envc_error::{Context, Error, Result};
use envc_gateway::{Event, EventKind};
use envc_sandbox::locked;
use envc_store::Digest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::control::allow::covers;
use crate::{State, Task, disk};

const HEADER: &str = r#"{"version":1}"#;
/// A guest must not be able to fill the host's disk through its log.
const LARGEST: u64 = 1 << 30;

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub time: Timestamp,
    pub kind: Kind,
    pub target: String,
    pub verdict: Verdict,
    pub observer: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// The line of the definition that allowed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<String>,
    /// The line that would have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
    /// Empty in a sidecar's output, which is no chain.
    #[serde(skip_serializing_if = "String::is_empty")]
    previous: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Exec,
    Read,
    Connect,
    Credential,
    Handoff,
    /// The guest asked for a destination, which grants nothing.
    Ask,
    /// The user ran `envc allow`. The line is in `grant`, even if it was refused.
    Allow,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allowed,
    Denied,
    /// A connection that was allowed did not reach its server.
    Failed,
}

impl Entry {
    pub(crate) fn new(kind: Kind, target: String, is_allowed: bool) -> Self {
        let (arguments, detail, grant, suggestion, previous) = Default::default();
        let verdict = if is_allowed { Verdict::Allowed } else { Verdict::Denied };
        Self {
            time: Timestamp::now(),
            kind,
            target,
            verdict,
            observer: "host".into(),
            arguments,
            detail,
            grant,
            suggestion,
            previous,
        }
    }

    /// Whether it is about a name that did not resolve. A lookup has no port, so the suggested
    /// line has the default one.
    pub fn guesses_port(&self) -> bool {
        self.kind == Kind::Connect && self.suggestion.is_some() && !self.target.contains(':')
    }
}

impl From<Event> for Entry {
    fn from(Event { kind, target, allowed, detail, grant, suggestion }: Event) -> Self {
        let entry = match kind {
            EventKind::Connect => Self::new(Kind::Connect, target, allowed),
            EventKind::Failure => {
                Self { verdict: Verdict::Failed, ..Self::new(Kind::Connect, target, allowed) }
            }
            EventKind::Ask => Self::new(Kind::Ask, target, allowed),
            EventKind::Credential => Self::new(Kind::Credential, target, allowed),
        };
        Self { detail, grant, suggestion, ..entry }
    }
}

pub(crate) struct Log(Mutex<Writer>);

struct Writer {
    file: File,
    last: String,
    size: u64,
}

impl Log {
    /// Continues the log that is there. Half a line, from a full disk or a kill, is dropped.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        let (mut last, mut size) = (Vec::new(), 0);
        for line in whole_lines(&file) {
            last = line?;
            size += last.len() as u64 + 1;
        }
        file.set_len(size)?;
        let mut writer = Writer { file, last: Digest::of(last).hex(), size };
        if size == 0 {
            writer.append(HEADER.into())?;
        }
        Ok(Self(Mutex::new(writer)))
    }

    pub(crate) fn record(&self, entry: Entry) -> io::Result<()> {
        let mut writer = locked(&self.0);
        if writer.size > LARGEST && entry.kind != Kind::Handoff {
            return Err(io::Error::other("it has reached its limit of 1 GiB"));
        }
        let line = serde_json::to_vec(&Entry { previous: writer.last.clone(), ..entry })?;
        writer.append(line)
    }

    /// Syncs the log, or a loss of power would make it look cut short against this hash.
    pub(crate) fn end(&self) -> String {
        let writer = locked(&self.0);
        _ = writer.file.sync_data();
        writer.last.clone()
    }
}

impl Writer {
    fn append(&mut self, mut line: Vec<u8>) -> io::Result<()> {
        let hash = Digest::of(&line).hex();
        line.push(b'\n');
        self.file.write_all(&line).inspect_err(|_| _ = self.file.set_len(self.size))?;
        (self.last, self.size) = (hash, self.size + line.len() as u64);
        Ok(())
    }
}

fn whole_lines(file: &File) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let mut reader = BufReader::new(file);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        reader
            .read_until(b'\n', &mut line)
            .map(|_| (line.pop() == Some(b'\n')).then_some(line))
            .transpose()
    })
}

/// Visits each entry in order, and fails at the first sign that the log was altered.
pub fn read(task: &Task, visit: impl FnMut(Entry)) -> Result<()> {
    Reader::default().read_on(task, visit)
}

/// A place in a log that may still grow.
#[derive(Default)]
pub struct Reader {
    offset: u64,
    lines: usize,
    last: String,
}

impl Reader {
    /// Like [`read`], for the entries that the last call did not have.
    pub fn read_on(&mut self, task: &Task, mut visit: impl FnMut(Entry)) -> Result<()> {
        let path = task.log_path();
        let altered = |what: String| {
            Error::input(format!("{} {what}", path.display())).help("do not rely on this log")
        };
        let Some(mut file) = open(task).could_not(format_args!("read {}", path.display()))? else {
            return Ok(());
        };
        file.seek(SeekFrom::Start(self.offset))
            .could_not(format_args!("read {}", path.display()))?;
        for line in whole_lines(&file) {
            let line = line.could_not(format_args!("read {}", path.display()))?;
            self.lines += 1;
            match serde_json::from_slice::<Entry>(&line) {
                _ if self.lines == 1 && line == HEADER.as_bytes() => {}
                Ok(entry) if self.lines > 1 && entry.previous == self.last => visit(entry),
                _ => {
                    return Err(altered(format!(
                        "was altered at or just before line {}",
                        self.lines
                    )));
                }
            }
            self.offset += line.len() as u64 + 1;
            self.last = Digest::of(line).hex();
        }
        match &task.record.log_end {
            Some(end) if *end != self.last => Err(altered("was altered at its end".into())),
            _ => Ok(()),
        }
    }
}

/// Refused connections, apart from those whose destination the user has allowed since.
#[derive(Default)]
pub struct Refusals {
    /// How many there were for each target.
    pub open: BTreeMap<String, usize>,
    /// How many `envc allow` has dealt with.
    pub settled: usize,
}

impl Refusals {
    pub fn add(&mut self, Entry { kind, verdict, target, .. }: Entry) {
        match (kind, verdict) {
            (Kind::Connect, Verdict::Denied) => *self.open.entry(target).or_default() += 1,
            (Kind::Allow, Verdict::Allowed) => {
                let before: usize = self.open.values().sum();
                self.open.retain(|wanted, _| !covers(&target, wanted));
                self.settled += before - self.open.values().sum::<usize>();
            }
            _ => {}
        }
    }
}

/// The hosts that a task was refused, and has not been allowed since. It is for listings of many
/// tasks, so it checks no hash.
pub fn refused_hosts(task: &Task) -> io::Result<BTreeSet<String>> {
    let Some(file) = open(task)? else { return Ok(BTreeSet::new()) };
    let mut refusals = Refusals::default();
    let marks = [r#""verdict":"denied""#, r#""kind":"allow""#];
    for line in whole_lines(&file) {
        let line = line?;
        if str::from_utf8(&line).is_ok_and(|line| marks.iter().any(|mark| line.contains(*mark))) {
            refusals.add(serde_json::from_slice(&line)?);
        }
    }
    let host = |target: &String| {
        let with_port = target.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        with_port.map_or(target.as_str(), |(host, _)| host).to_owned()
    };
    Ok(refusals.open.keys().map(host).collect())
}

/// `None` for a task that is so new that it has no log yet.
fn open(task: &Task) -> io::Result<Option<File>> {
    let file = File::open(task.log_path());
    if task.record.state == State::Running { disk::present(file) } else { file.map(Some) }
}
