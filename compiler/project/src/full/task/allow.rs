//! `envc allow`: more destinations for a task that is running.

use envc_driver::{Selection, only_allowing};
use envc_error::{Error, Result};
use envc_gateway::allow_command;
use envc_reporter::plural;
use envc_runner::approval::HostGrants;
use envc_runner::control::allow::{Answer, Judge, Request, Wishes};
use envc_runner::{Task, Tasks, control};
use envc_schema::Sources;
use envc_schema::model::{Environment, Host, HostAccess};
use envc_schema::syntax::quoted;
use url::Url;

use crate::{Approval, Reporter};

/// A guest can be refused any number of names, and a list must fit a screen.
const MOST_WISHES: usize = 30;

/// The definition and the policies that a task started with.
pub(super) struct Rules<'a> {
    pub selection: &'a Selection,
    pub reporter: &'a dyn Reporter,
}

impl Judge for Rules<'_> {
    fn judge(
        &self,
        environment: &Environment,
        earlier: &[String],
        more: &[String],
    ) -> Result<(Vec<HostAccess>, Vec<String>)> {
        self.selection.widen(environment, earlier, more)
    }

    fn warn(&self, message: &str) {
        self.reporter.warn(message);
    }
}

/// The canonical line for a host, `host:port` or a URL, with these properties of `allow`.
pub fn allow_line(place: &str, properties: &[(&str, String)]) -> Result<String> {
    let (host, port) = host_and_port(place)?;
    let port = port.parse::<u32>().map_or_else(|_| quoted(&port), |number| number.to_string());
    let rest = properties.iter().map(|(key, value)| format!(" {key}={}", quoted(value)));
    let line = format!("allow {} port={port}{}", quoted(&host), String::from_iter(rest));
    let environment = only_allowing(&[line], &mut Sources::default())?;
    Ok(String::from_iter(environment.network.allow.iter().map(|allow| allow.to_string())))
}

fn host_and_port(place: &str) -> Result<(String, String)> {
    if place.contains("://") {
        let parts = Url::parse(place).ok().and_then(|url| {
            let port = url.port_or_known_default().or((url.scheme() == "ssh").then_some(22))?;
            Some((url.host_str()?.to_owned(), port.to_string()))
        });
        // It is not quoted, since it may hold a password.
        let error = || Error::input("that URL names no host and port").help("write `HOST:PORT`");
        return parts.ok_or_else(error);
    }
    if Host::parse(place).is_err() && place.contains(['/', '@']) && !place.starts_with('[') {
        return Err(Error::input("a host cannot have a path or a login")
            .help("write `HOST`, `HOST:PORT` or a whole URL; `--path` limits requests to a path"));
    }
    // An IPv6 address has colons of its own.
    let split = place.rsplit_once(':').filter(|_| Host::parse(place).is_err());
    let (host, port) = split.unwrap_or((place, "443"));
    Ok((host.into(), port.into()))
}

/// Gives a running task these lines, if its rules pass them and the user approves.
pub fn allow(
    tasks: &Tasks,
    task: &Task,
    mut lines: Vec<String>,
    approval: Approval,
    reporter: &dyn Reporter,
) -> Result<()> {
    let send = |lines, apply| {
        control::ask::<Answer>(task, &control::Request::Allow(Request { lines, apply }))
    };
    lines.sort();
    lines.dedup();
    let judged = send(lines.clone(), false)?;
    judged.warnings.iter().for_each(|warning| reporter.warn(warning));
    for line in lines.iter().filter(|line| !judged.lines.contains(line)) {
        reporter.status("Unchanged", &format!("the task has `{line}` already"));
    }
    if judged.lines.is_empty() {
        return Ok(());
    }
    let mut asked = only_allowing(&judged.lines, &mut Sources::default())?;
    asked.name.value.clone_from(&task.record.environment);
    approval.obtain(HostGrants::of_network(&asked, &judged.repository, tasks)?, &asked)?;
    let (name, repository) = (&task.record.name, judged.repository.display());
    for line in send(judged.lines, true)?.lines {
        reporter.status("Added", &format!("`{line}` to the task {name} of {repository}"));
    }
    reporter.status("", &format!("`envc suggest {name}` prints a patch that keeps this"));
    Ok(())
}

/// The lines of a list of what the user allowed, and of what the guest still wants.
pub fn wishes(task: &Task) -> Result<Vec<String>> {
    let (Wishes { allowed, open }, name) = (Wishes::of(task)?, &task.record.name);
    let mut open = Vec::from_iter(open);
    open.sort_by_key(|(_, wish)| (wish.reason.is_none(), std::cmp::Reverse(wish.refusals)));
    let mut out = vec![match open.is_empty() {
        true => format!("The log of the task {name} has no refusal or request that is open."),
        false => format!("The task {name} wants these. The agent chose them, so review each."),
    }];
    for (line, wish) in open.iter().take(MOST_WISHES) {
        let how = allow_command(name, line).unwrap_or_else(|| format!("# needs {line}"));
        out.push(format!("  {how}"));
        out.extend(wish.reason.iter().map(|reason| format!("      the guest asked: {reason:?}")));
        if wish.refusals > 0 {
            out.push(format!("      refused {}", plural(wish.refusals, "time")));
        }
    }
    if open.len() > MOST_WISHES {
        out.push(format!("  and more; `envc log {name} --format json` has every entry"));
    }
    if !allowed.is_empty() {
        out.push("You have allowed:".into());
        out.extend(allowed.iter().map(|line| format!("  {line}")));
    }
    Ok(out)
}

/// Offers to keep what the user allowed while the task ran.
pub(super) fn tell_allowed(task: &Task, reporter: &dyn Reporter) {
    match Wishes::of(task).map(|wishes| wishes.allowed.len()) {
        Ok(0) => {}
        Ok(count) => {
            let (count, name) = (plural(count, "destination"), &task.record.name);
            let text = format!("{count} for this task; `envc suggest {name}` prints the patch");
            reporter.status("Allowed", &text);
        }
        Err(error) => reporter.warn(&error.message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_a_name_a_name_with_a_port_or_a_url() {
        for (place, line) in [
            ("Docs.example", r#"allow "docs.example""#),
            ("docs.example:22", r#"allow "docs.example" port=22"#),
            ("http://me:word@docs.example/a?b", r#"allow "docs.example" port=80"#),
            ("2001:db8::1", r#"allow "2001:db8::1""#),
            ("[2001:db8::1]:22", r#"allow "2001:db8::1" port=22"#),
        ] {
            assert_eq!(allow_line(place, &[]).unwrap(), line);
        }
        for bad in ["", "a.example:0", "a.example:x", "a.example/b", "a\" \"b", "file:///a"] {
            assert!(allow_line(bad, &[]).is_err(), "{bad}");
        }
        let line = allow_line("a.example", &[("methods", "GET HEAD".into())]).unwrap();
        assert_eq!(line, r#"allow "a.example" methods="GET HEAD""#);
    }
}
