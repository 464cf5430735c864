//! `envc allow`, in the envc that runs the task. The log is the only record of what was allowed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use envc_error::{Context, Error, Result};
use envc_gateway::Gateway;
use envc_schema::model::{Allow, Environment, Host, HostAccess};
use serde::{Deserialize, Serialize};

use super::Live;
use crate::log::{self, Entry, Kind, Log, Verdict};
use crate::{Task, TaskOptions};

/// Runs the rules, with the policies that the task started under.
pub trait Judge: Sync {
    /// What `more` grants and its warnings, if `environment` may have it beside `earlier`.
    fn judge(
        &self,
        environment: &Environment,
        earlier: &[String],
        more: &[String],
    ) -> Result<(Vec<HostAccess>, Vec<String>)>;

    fn warn(&self, message: &str);
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// Canonical `allow` lines. All are added, or none.
    pub lines: Vec<String>,
    /// Without it they are only judged, so that the user can be asked for approval.
    pub apply: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    /// Those that the task did not have.
    pub lines: Vec<String>,
    pub warnings: Vec<String>,
    /// The one whose approvals count.
    pub repository: PathBuf,
}

pub(crate) fn answer(Request { mut lines, apply }: Request, live: &mut Live) -> Result<Answer> {
    let (options, gateway, log) = (live.options, live.gateway, live.log);
    let judge = options.judge.ok_or_else(|| Error::input("this task takes no more rules"))?;
    let (earlier, repository) = (gateway.added(), options.repository.into());
    lines.retain(|line| !earlier.contains(line) && !is_written(options, line));
    if lines.is_empty() {
        return Ok(Answer { lines, warnings: Vec::new(), repository });
    }
    let (granted, warnings) = match judged(judge, options.environment, &earlier, &lines) {
        Ok(passed) => passed,
        Err(error) => {
            lines.iter().try_for_each(|line| record_refusal(log, line, &error))?;
            return Err(error);
        }
    };
    if apply {
        // One at a time, so that a full disk leaves in force exactly what the log has.
        for access in granted {
            let entry = granting(&access);
            gateway.widen(&[access], || record(log, entry))?;
        }
    }
    Ok(Answer { lines, warnings, repository })
}

/// Readies the gateway for `envc allow`. A resumed task gets back each line that still passes.
pub(crate) fn prepare(
    options: &TaskOptions,
    task: &Task,
    gateway: &Gateway,
    log: &Log,
) -> Result<()> {
    let Some(judge) = options.judge else { return Ok(()) };
    gateway.belong_to_task(&task.record.name)?;
    if !options.resume {
        return Ok(());
    }
    for line in Wishes::of(task)?.allowed.iter().filter(|line| !is_written(options, line)) {
        match judged(judge, options.environment, &gateway.added(), std::slice::from_ref(line)) {
            Ok((granted, _)) => gateway.widen(&granted, || Ok(()))?,
            Err(error) => {
                record_refusal(log, line, &error)?;
                judge.warn(&format!("the task no longer has `{line}`: {}", why(&error)));
            }
        }
    }
    Ok(())
}

/// A `login` keeps the guest to its provider's hosts, whatever a waiver or a policy says.
fn judged(
    judge: &dyn Judge,
    environment: &Environment,
    earlier: &[String],
    more: &[String],
) -> Result<(Vec<HostAccess>, Vec<String>)> {
    let (granted, warnings) = judge.judge(environment, earlier, more)?;
    granted.iter().try_for_each(|access| crate::logins::check_host(environment, &access.host))?;
    Ok((granted, warnings))
}

fn is_written(options: &TaskOptions, line: &str) -> bool {
    options.environment.network.allow.iter().any(|allow| allow.to_string() == line)
}

fn granting(access: &HostAccess) -> Entry {
    let mut entry = Entry::new(Kind::Allow, format!("{}:{}", access.host, access.port), true);
    entry.grant = Some(Allow::Host(access.clone()).to_string());
    entry
}

fn record_refusal(log: &Log, line: &str, error: &Error) -> Result<()> {
    let host = line.split('"').nth(1).unwrap_or(line);
    let mut entry = Entry::new(Kind::Allow, host.into(), false);
    (entry.grant, entry.detail) = (Some(line.into()), why(error));
    record(log, entry)
}

fn record(log: &Log, entry: Entry) -> Result<()> {
    log.record(entry).could_not("write the task's log")
}

fn why(error: &Error) -> String {
    if error.details.is_empty() { error.message.clone() } else { error.details.join("; ") }
}

/// What a task's log says that the user allowed, and that the guest still wants.
#[derive(Default)]
pub struct Wishes {
    /// Canonical lines, the oldest first.
    pub allowed: Vec<String>,
    /// By the line that would allow it. The user has allowed nothing at its destination since.
    pub open: BTreeMap<String, Wish>,
}

#[derive(Default)]
pub struct Wish {
    /// `host:port`, or a name that did not resolve.
    pub target: String,
    pub refusals: usize,
    /// The latest that the guest gave, if it asked.
    pub reason: Option<String>,
}

impl Wishes {
    pub fn of(task: &Task) -> Result<Self> {
        let mut all = Self::default();
        log::read(task, |entry| all.add(entry))?;
        Ok(all)
    }

    fn add(&mut self, entry: Entry) {
        let Entry { kind, verdict, target, detail, grant, suggestion, .. } = entry;
        match (kind, grant.or(suggestion)) {
            (Kind::Allow, Some(line)) => {
                self.allowed.retain(|other| *other != line);
                if verdict == Verdict::Allowed {
                    self.open.retain(|_, wish| !covers(&target, &wish.target));
                    self.allowed.push(line);
                }
            }
            (Kind::Connect | Kind::Ask, Some(line)) if verdict == Verdict::Denied => {
                let wish = self.open.entry(line).or_default();
                wish.target = target;
                match kind {
                    Kind::Ask => wish.reason = Some(detail),
                    _ => wish.refusals += 1,
                }
            }
            _ => {}
        }
    }
}

/// `allowed` is a host and a port, either of which may be a pattern. A lookup has no port.
pub(crate) fn covers(allowed: &str, wanted: &str) -> bool {
    let (hosts, ports) = allowed.rsplit_once(':').unwrap_or_default();
    let (host, port) = wanted.rsplit_once(':').unwrap_or((wanted, ports));
    let (Ok(hosts), Ok(host)) = (Host::parse(hosts), Host::parse(host)) else { return false };
    hosts.covers(&host) && (ports == "*" || ports == port)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_counts_until_the_user_allows_its_destination() {
        let mut refusals = log::Refusals::default();
        for (kind, target, is_allowed) in [
            (Kind::Connect, "a.example", false),
            (Kind::Connect, "a.example:443", false),
            (Kind::Connect, "a.example:443", false),
            (Kind::Connect, "a.example:22", false),
            (Kind::Connect, "b.example:443", false),
            (Kind::Allow, "a.example:443", true),
            (Kind::Allow, "b.example", false),
            (Kind::Allow, "c.example:443", true),
            (Kind::Connect, "c.example:443", false),
        ] {
            refusals.add(Entry::new(kind, target.into(), is_allowed));
        }
        let open = Vec::from_iter(refusals.open.keys());
        assert_eq!(open, ["a.example:22", "b.example:443", "c.example:443"]);
        assert_eq!(refusals.settled, 3);
    }

    #[test]
    fn only_the_users_entries_allow_and_they_settle_what_they_cover() {
        let mut wishes = Wishes::default();
        for (kind, target, is_allowed, line) in [
            (Kind::Connect, "a.b.example", false, "lookup"),
            (Kind::Connect, "a.b.example:22", false, "other port"),
            (Kind::Ask, "c.example:443", false, "asked"),
            (Kind::Connect, "d.example:443", true, "used"),
            (Kind::Allow, "*.b.example:8443", true, "kept"),
            (Kind::Allow, "e.example:443", true, "dropped"),
            (Kind::Allow, "e.example", false, "dropped"),
        ] {
            let mut entry = Entry::new(kind, target.into(), is_allowed);
            let is_grant = is_allowed || kind == Kind::Allow;
            *(if is_grant { &mut entry.grant } else { &mut entry.suggestion }) = Some(line.into());
            wishes.add(entry);
        }
        assert_eq!(wishes.allowed, ["kept"]);
        assert_eq!(Vec::from_iter(wishes.open.keys()), ["asked", "other port"]);
    }
}
