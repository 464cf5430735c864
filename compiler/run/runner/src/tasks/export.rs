//! Sends tasks' logs to a collector.
//!
//! It reads the stored log and keeps its place in `export.json` beside it. So a guest never waits
//! for the collector, and what could not be sent is still there for a later envc. The place moves
//! only once the collector has answered, so an entry may arrive twice.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use envc_error::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::otlp::{Collector, Resource, Undelivered};
use super::{Task, Tasks};
use crate::disk;
use crate::record::State;

const CURSOR: &str = "export.json";
const BATCH_ENTRIES: usize = 500;
const BATCH_BYTES: u64 = 512 << 10;
const INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// After a refusal that only a person can end.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// How long the end of a task goes on sending.
const LAST_CHANCE: Duration = Duration::from_secs(5);

/// A wrong setting stops only the commands that would send something.
pub(super) type Destination = Result<Option<Arc<Collector>>>;

/// Only a task that ran with a collector set has one, so older logs are never sent.
#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    /// The bytes of the log that the collector has.
    sent: u64,
    /// The entries that it threw away.
    rejected: u64,
    /// Why the last attempt failed.
    failure: Option<String>,
    resource: Resource,
}

/// Sends until it is dropped.
pub(crate) struct Export(Option<(Sender<()>, JoinHandle<()>)>);

impl Drop for Export {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.0.take() {
            drop(running);
            _ = thread.join();
        }
    }
}

impl Tasks {
    pub fn sending_logs_to(self, collector: Result<Option<Collector>>) -> Self {
        Self { destination: collector.map(|it| it.map(Arc::new)), ..self }
    }

    /// Fails before a task is made, if its log could not be sent as the settings ask.
    pub(crate) fn check_collector(&self) -> Result<()> {
        self.destination.clone().map(drop)
    }

    /// Starts to send the log of a task that is about to run, and what is left of earlier ones.
    pub(crate) fn export(&self, task: &Task) -> Result<Export> {
        let Some(collector) = self.destination.clone()? else { return Ok(Export(None)) };
        let (tasks, folder) = (self.clone(), task.folder.clone());
        let start = || -> io::Result<Export> {
            // Sending it all again is the safe answer to a damaged cursor.
            if !matches!(Cursor::read(&folder), Ok(Some(_))) {
                Cursor { resource: resource(task), ..Cursor::default() }.write(&folder)?;
            }
            let (running, ended) = mpsc::channel();
            let work = move || follow(&tasks, &folder, &collector, &ended);
            Ok(Export(Some((running, thread::Builder::new().spawn(work)?))))
        };
        start().could_not("start to send the task's log")
    }

    /// Sends what is left of the logs of the tasks that have ended. Returns those that it tried.
    pub fn send_unsent_logs(&self) -> Result<Vec<Task>> {
        let waiting = self.with_unsent_logs()?;
        if !waiting.is_empty()
            && let Some(collector) = self.destination.clone()?
        {
            // Each task's cursor says why, and a collector that is away is not asked again.
            _ = waiting.iter().try_for_each(|task| match drain(&task.folder, &collector, None) {
                Err(failure) if failure.retry_after.is_some() => Err(failure),
                _ => Ok(()),
            });
        }
        Ok(waiting)
    }

    fn with_unsent_logs(&self) -> Result<Vec<Task>> {
        let ended =
            self.all()?.into_iter().flatten().filter(|it| it.record.state != State::Running);
        Ok(ended.filter(|task| why_unsent(&task.folder).is_some()).collect())
    }

    /// Fails unless the collector has, or now takes, all of the log in `folder`.
    pub(super) fn send_before_removal(&self, name: &str, folder: &Path) -> Result<()> {
        if why_unsent(folder).is_some()
            && let Some(collector) = self.destination.clone()?
        {
            _ = drain(folder, &collector, None);
        }
        let Some(why) = why_unsent(folder) else { return Ok(()) };
        Err(Error::outside(format!("the collector lacks some of the log of `{name}`: {why}"))
            .help(format!("try again later; `envc rm --force {name}` deletes it unsent")))
    }
}

impl Task {
    /// A warning, if the collector should have this task's log and lacks some of it.
    pub fn export_warning(&self) -> Option<String> {
        let name = &self.record.name;
        if let Some(why) = why_unsent(&self.folder) {
            return Some(format!(
                "the collector lacks some of the log of `{name}` ({why}); the next task or `envc gc` sends it"
            ));
        }
        let rejected = Cursor::read(&self.folder).ok()??.rejected;
        (rejected > 0).then(|| {
            format!("the collector threw away {rejected} of the entries in the log of `{name}`")
        })
    }
}

fn why_unsent(folder: &Path) -> Option<String> {
    let cursor = match Cursor::read(folder) {
        Ok(cursor) => cursor?,
        Err(cause) => return Some(format!("{CURSOR} cannot be read: {cause}")),
    };
    let read = File::open(folder.join("log")).and_then(|log| batch(&log, cursor.sent));
    match disk::present(read) {
        Ok(read) if read.as_ref().is_none_or(|(lines, _)| lines.is_empty()) => None,
        Ok(_) => Some(cursor.failure.unwrap_or_else(|| "it has not been sent yet".into())),
        Err(cause) => Some(cause.to_string()),
    }
}

fn resource(task: &Task) -> Resource {
    let (record, root) = (&task.record, task.record.owner().root);
    let user = std::env::var("USER").or_else(|_| std::env::var("LOGNAME")).unwrap_or_default();
    let all = [
        ("service.name", "envc".into()),
        ("host.name", rustix::system::uname().nodename().to_string_lossy().into_owned()),
        ("user.name", user),
        ("user.id", rustix::process::getuid().as_raw().to_string()),
        ("vcs.repository.name", root.file_name().unwrap_or_default().to_string_lossy().into()),
        ("envc.repository", root.display().to_string()),
        ("envc.environment", record.environment.clone()),
        ("envc.task", record.name.clone()),
        ("envc.task.started", record.started.to_string()),
    ];
    let known = all.into_iter().filter(|(_, text)| !text.is_empty());
    known.map(|(key, text)| (key.into(), text)).collect()
}

fn follow(tasks: &Tasks, folder: &Path, collector: &Collector, ended: &Receiver<()>) {
    // If they cannot be listed now, they stay for a later attempt.
    let mut earlier = tasks.with_unsent_logs().unwrap_or_default();
    let mut wait = INTERVAL;
    while ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
        let sent = send_batch(folder, collector).inspect(|_| {
            // An earlier log that the collector refuses must not hold up this one.
            let is_done = |task: &Task| !send_batch(&task.folder, collector).unwrap_or(false);
            if earlier.last().is_some_and(is_done) {
                earlier.pop();
            }
        });
        wait = match sent {
            Ok(has_sent) if has_sent || !earlier.is_empty() => INTERVAL / 20,
            Ok(_) => INTERVAL,
            Err(_) if ended.try_recv() == Err(TryRecvError::Disconnected) => return,
            Err(failure) => {
                let backoff = (wait * 2).clamp(INTERVAL, LONGEST_BACKOFF);
                failure.retry_after.unwrap_or(LONGEST_WAIT).clamp(backoff, LONGEST_WAIT)
            }
        };
    }
    let deadline = Some(Instant::now() + LAST_CHANCE);
    let mut all = std::iter::once(folder).chain(earlier.iter().map(|task| task.folder.as_path()));
    _ = all.try_for_each(|folder| drain(folder, collector, deadline));
}

fn drain(folder: &Path, collector: &Collector, until: Option<Instant>) -> Result<(), Undelivered> {
    while until.is_none_or(|end| Instant::now() < end) && send_batch(folder, collector)? {}
    Ok(())
}

/// Returns whether there was anything to send.
fn send_batch(folder: &Path, collector: &Collector) -> Result<bool, Undelivered> {
    let attempt = || -> io::Result<Result<bool, Undelivered>> {
        let Some(log) = disk::present(File::open(folder.join("log")))? else {
            return Ok(Ok(false));
        };
        // Another envc may be sending the same log.
        log.lock()?;
        let Some(mut cursor) = Cursor::read(folder)? else { return Ok(Ok(false)) };
        let (lines, end) = batch(&log, cursor.sent)?;
        if lines.is_empty() {
            return Ok(Ok(false));
        }
        let sent = collector.send(&cursor.resource, &lines);
        cursor.failure = sent.as_ref().err().map(|failure| failure.cause.clone());
        if let Ok(rejected) = sent {
            (cursor.sent, cursor.rejected) = (end, cursor.rejected.saturating_add(rejected));
        }
        cursor.write(folder)?;
        Ok(sent.map(|_| true))
    };
    let local =
        |cause: io::Error| Undelivered { cause: cause.to_string(), retry_after: Some(INTERVAL) };
    attempt().map_err(local)?
}

/// The next whole entries from `start`, and where they end.
fn batch(log: &File, start: u64) -> io::Result<(Vec<Vec<u8>>, u64)> {
    if log.metadata()?.len() < start {
        return Err(io::Error::other("the log is shorter than what was sent of it"));
    }
    let (mut reader, mut lines, mut end) = (BufReader::new(log), Vec::new(), start);
    reader.seek(SeekFrom::Start(start))?;
    while lines.len() < BATCH_ENTRIES && end - start < BATCH_BYTES {
        let mut line = Vec::new();
        let length = reader.read_until(b'\n', &mut line)?;
        if line.pop() != Some(b'\n') {
            break;
        }
        // The first line is the log's header.
        lines.extend((end > 0).then_some(line));
        end += length as u64;
    }
    Ok((lines, end))
}

impl Cursor {
    fn read(folder: &Path) -> io::Result<Option<Self>> {
        let bytes = disk::present(fs::read(folder.join(CURSOR)))?;
        Ok(bytes.map(|bytes| serde_json::from_slice(&bytes)).transpose()?)
    }

    fn write(&self, folder: &Path) -> io::Result<()> {
        envc_store::replace(&folder.join(CURSOR), &serde_json::to_vec_pretty(self)?)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use envc_fetch::{Address, SecretHeaders};
    use envc_fixtures::{Site, answer};
    use serde_json::{Value, json};

    use super::*;
    use crate::log::{Entry, Kind, Log};

    #[test]
    fn each_entry_arrives_once_and_in_order_whatever_the_collector_did_before() {
        let (site, folder) = (Site::http(), tempfile::tempdir().unwrap());
        let (folder, (note, taken)) = (folder.path(), mpsc::channel());
        let partly = r#"{"partialSuccess":{"rejectedLogRecords":"2"}}"#;
        let answers = [(503, ""), (401, "hunter2"), (307, ""), (200, "<html>"), (200, partly)];
        let answers = Mutex::new(answers.into_iter());
        site.answer("/v1/logs", move |seen| {
            let (status, body) = answers.lock().unwrap().next().unwrap_or((200, "{}"));
            if body.starts_with('{') && seen.header("x-key").as_deref() == Some("a hunter2") {
                note.send(serde_json::from_slice::<Value>(&seen.body).unwrap()).unwrap();
            }
            answer(status, "Location: /elsewhere", body)
        });
        let address = Address::parse(&site.url()).unwrap().join("v1/logs").without_proxy();
        let collector = Collector::new(address, SecretHeaders::parse("x-key=a%20hunter2").unwrap());
        let log = Log::open(&folder.join("log")).unwrap();
        let write = |number: usize| {
            log.record(Entry::new(Kind::Connect, number.to_string(), number > 0)).unwrap()
        };
        (0..=BATCH_ENTRIES).for_each(write);
        assert_eq!(why_unsent(folder), None, "a log from before the setting is not sent");

        let resource = [("envc.task".into(), "t".into())].into();
        Cursor { resource, ..Cursor::default() }.write(folder).unwrap();
        for cause in ["503", "401", "307", "not OTLP"] {
            assert!(drain(folder, &collector, None).is_err());
            let why = why_unsent(folder).unwrap();
            assert!(why.contains(cause) && !why.contains("hunter2"), "{why}");
        }
        assert!(drain(folder, &collector, None).is_ok());
        write(BATCH_ENTRIES + 1);
        assert!(drain(folder, &collector, None).is_ok() && why_unsent(folder).is_none());
        assert_eq!(Cursor::read(folder).unwrap().unwrap().rejected, 2);

        let requests = Vec::from_iter(taken.try_iter().map(|it| it["resourceLogs"][0].clone()));
        let task = json!([{ "key": "envc.task", "value": { "stringValue": "t" } }]);
        assert_eq!((requests.len(), &requests[0]["resource"]["attributes"]), (3, &task));
        let all =
            requests.iter().flat_map(|it| it["scopeLogs"][0]["logRecords"].as_array().unwrap());
        let records = Vec::from_iter(all);
        assert_eq!(records.len(), BATCH_ENTRIES + 2);
        for (number, record) in records.into_iter().enumerate() {
            let (verdict, severity) = if number > 0 { ("allowed", 9) } else { ("denied", 13) };
            assert_eq!(record["body"]["stringValue"], format!("connect {number}: {verdict}"));
            assert_eq!(record["severityNumber"], severity);
            assert_eq!(record["timeUnixNano"].as_str().unwrap().len(), 19);
        }
    }
}
