//! `envc log`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use clap::ValueEnum;
use envc::{Machine, task};
use envc_error::{Context, Error, Result};
use envc_reporter::plural;
use envc_runner::log::{self, Entry, Kind, Verdict};
use envc_runner::{Record, State, Task};
use envc_schema::model::Allow;

use crate::terminal::{self, Exit, Terminal};

/// Lines for each heading, so that the whole fits one screen.
const MOST_LINES: usize = 6;
const WIDTH: usize = 96;
const FOLLOWING_PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The task [default: this repository's latest]
    task: Option<String>,
    /// How to print the log
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
    /// Print each entry as it comes, until the task ends
    #[arg(short, long)]
    follow: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A summary
    Human,
    /// Every entry, one a line
    Json,
}

pub(crate) fn run(arguments: &Arguments, machine: &Machine) -> Result<Exit> {
    let task = task::find(&task::open(machine, &Terminal)?, arguments.task.as_deref())?;
    if arguments.follow {
        return follow(task, arguments.format, machine);
    }
    let (mut summary, mut exit) = (Summary::default(), Exit::Success);
    log::read(&task, |entry| match arguments.format {
        Format::Human => summary.add(entry),
        Format::Json => {
            exit =
                terminal::print(&(serde_json::to_string(&entry).unwrap_or_default() + "\n"), exit)
        }
    })?;
    if arguments.format == Format::Human {
        exit = terminal::print(&summary.text(&task.record), exit);
    }
    Ok(exit)
}

/// People get the reads only in the summary at the end, since they would drown the rest.
fn follow(mut task: Task, format: Format, machine: &Machine) -> Result<Exit> {
    let (mut reader, mut summary) = (log::Reader::default(), Summary::default());
    loop {
        let mut written = io::Result::Ok(());
        reader.read_on(&task, |entry| {
            let line = match format {
                Format::Json => serde_json::to_string(&entry).ok(),
                Format::Human => (entry.kind != Kind::Read).then(|| line_of(&entry)),
            };
            summary.add(entry);
            if let Some(line) = line.filter(|_| written.is_ok()) {
                written = writeln!(io::stdout(), "{line}");
            }
        })?;
        match written {
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(Exit::Success),
            written => written.could_not("write the output")?,
        }
        if task.record.state != State::Running {
            break;
        }
        std::thread::sleep(FOLLOWING_PAUSE);
        // Opening the tasks finishes this one, if its envc has been killed.
        let was_in_use = task.is_in_use()?;
        task = task::open(machine, &Terminal)?.again(&task)?;
        if task.record.state == State::Running && !was_in_use && !task.is_in_use()? {
            let error = Error::outside(format!("the task `{}` was not finished", task.record.name));
            return Err(error.help("fix what is reported above, and run `envc ls`"));
        }
    }
    Ok(match format {
        Format::Human => {
            terminal::print(&format!("\n{}", summary.text(&task.record)), Exit::Success)
        }
        Format::Json => Exit::Success,
    })
}

fn line_of(entry: &Entry) -> String {
    let [verdict, kind] = [serde_json::json!(entry.verdict), serde_json::json!(entry.kind)]
        .map(|word| word.as_str().unwrap_or_default().to_owned());
    // A command's first argument repeats its program.
    let words = [&entry.target].into_iter().chain(entry.arguments.iter().skip(1));
    let mut what = Vec::from_iter(words.flat_map(|word| word.split_whitespace())).join(" ");
    if let Some((end, _)) = what.char_indices().nth(WIDTH) {
        what.replace_range(end.., "…");
    }
    let why = match &entry.suggestion {
        Some(line) => format!(": needs `{line}`"),
        None if entry.detail.is_empty() => String::new(),
        None => format!(": {}", entry.detail),
    };
    let time = entry.time.strftime("%H:%M:%SZ");
    envc_report::printable(&format!("{time}  {verdict:7}  {kind:10}  {what}{why}"))
}

type Counts = BTreeMap<String, usize>;

#[derive(Default)]
struct Summary {
    programs: Counts,
    files: BTreeSet<String>,
    reached: Counts,
    refused: Counts,
    failed: Counts,
    credentials: Counts,
    asked: Counts,
    granted: Counts,
    /// The latest first.
    handoffs: Vec<String>,
}

impl Summary {
    fn add(&mut self, entry: Entry) {
        let guesses_port = entry.guesses_port();
        let Entry { kind, target, verdict, detail, suggestion, grant, .. } = entry;
        let (counts, key) = match (kind, verdict) {
            (Kind::Read, _) => return self.files.extend([target]),
            (Kind::Handoff, _) => {
                let lead = if verdict == Verdict::Allowed { &target } else { "refused" };
                if let Some(last) = self.handoffs.first_mut() {
                    last.insert_str(0, "earlier, ");
                }
                return self.handoffs.insert(0, format!("{lead}: {detail}"));
            }
            (Kind::Exec, _) => {
                (&mut self.programs, target.rsplit('/').next().unwrap_or_default().into())
            }
            (Kind::Connect, Verdict::Allowed) => (&mut self.reached, target),
            (Kind::Connect, Verdict::Denied) => {
                let why = match suggestion {
                    Some(line) if Allow::is_opaque_line(&line) && detail.contains("tls=opaque") => {
                        detail
                    }
                    Some(line) if guesses_port => {
                        format!("needs `{line}`, and `port=` unless the port is 443")
                    }
                    Some(line) => format!("needs `{line}`"),
                    None => detail,
                };
                (&mut self.refused, format!("{target}: {why}"))
            }
            (Kind::Connect, Verdict::Failed) => {
                let is_named = detail.contains(&target);
                (&mut self.failed, if is_named { detail } else { format!("{target}: {detail}") })
            }
            (Kind::Ask, _) => (&mut self.asked, format!("{target}: {detail:?}")),
            (Kind::Allow, Verdict::Allowed) => (&mut self.granted, grant.unwrap_or(target)),
            (Kind::Allow, _) => {
                (&mut self.granted, format!("refused `{}`: {detail}", grant.unwrap_or(target)))
            }
            (Kind::Credential, _) => (&mut self.credentials, format!("{target}: {detail}")),
        };
        *counts.entry(key).or_default() += 1;
    }

    fn text(&self, record: &Record) -> String {
        let ending = match (record.state, record.outcome.exit) {
            (State::Running, _) => "is running".into(),
            (_, Some(code)) => format!("exited with {code}"),
            (_, None) => "was salvaged".into(),
        };
        let started = record.started.strftime("%Y-%m-%d %H:%M:%S UTC");
        let mut out = format!(
            "The task {} of `{}`, started {started}, {ending}.\n",
            record.name, record.environment
        );
        let total = |counts: &Counts, noun| plural(counts.values().sum(), noun);
        for (heading, lines) in [
            (format!("Refused {}", total(&self.refused, "connection")), ranked(&self.refused)),
            (format!("Allowed {}", total(&self.reached, "connection")), ranked(&self.reached)),
            ("Allowed, but failed".into(), ranked(&self.failed)),
            ("The guest asked for".into(), ranked(&self.asked)),
            ("With `envc allow`".into(), ranked(&self.granted)),
            ("Credentials".into(), ranked(&self.credentials)),
            (format!("Ran {}", total(&self.programs, "command")), packed(ranked(&self.programs))),
            (format!("Read {}", plural(self.files.len(), "file")), packed(self.places(record))),
            ("Hand-off".into(), self.handoffs.clone()),
        ] {
            if !lines.is_empty() {
                out += &format!("\n{heading}\n");
            }
            for line in lines.iter().take(MOST_LINES) {
                out += &format!("  {}\n", envc_report::printable(line));
            }
            if lines.len() > MOST_LINES {
                out += "  and more; --format json has every entry\n";
            }
        }
        out
    }

    /// Each file if there are few, and else each top folder. Mounted files come first.
    fn places(&self, record: &Record) -> Vec<String> {
        let is_git = |file: &&String| file.contains("/.git/");
        let is_few = self.files.iter().filter(|file| !is_git(file)).count() <= 12;
        let mut places = BTreeMap::<_, usize>::new();
        for file in &self.files {
            let roots = record.watched.iter().enumerate();
            let roots = roots.filter(|(_, root)| Path::new(file).starts_with(root));
            let Some((at, root)) = roots.max_by_key(|(_, root)| root.as_os_str().len()) else {
                continue;
            };
            let inside = file[root.as_os_str().len()..].trim_start_matches('/');
            let place = match inside.split_once('/').filter(|_| !is_few || is_git(&file)) {
                Some((folder, _)) => format!("{folder}/"),
                None => inside.into(),
            };
            let place = if at == 0 { place } else { root.join(place).display().to_string() };
            *places.entry((at == 0, place)).or_default() += 1;
        }
        places.iter().map(|((_, place), count)| counted(place, *count)).collect()
    }
}

/// The most frequent first.
fn ranked(counts: &Counts) -> Vec<String> {
    let mut all: Vec<_> = counts.iter().collect();
    all.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    all.into_iter().map(|(text, count)| counted(text, *count)).collect()
}

fn counted(text: &str, count: usize) -> String {
    if count > 1 { format!("{text} ({count})") } else { text.into() }
}

fn packed(items: Vec<String>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for item in items {
        match lines.last_mut() {
            Some(line) if line.len() + item.len() < WIDTH => *line += &format!(", {item}"),
            _ => lines.push(item),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_says_what_is_a_guess_and_a_failure_is_not_a_refusal() {
        let mut summary = Summary::default();
        for (target, verdict, detail, suggestion) in [
            ("a.example", "denied", "", Some("allow a")),
            ("b.example:443", "denied", "", Some("allow b")),
            ("c.example:443", "denied", "may need `tls=opaque`", Some(r#"allow "c" tls=opaque"#)),
            ("d.example:22", "failed", "it is down", None),
        ] {
            let entry = serde_json::json!({
                "time": "2026-01-01T00:00:00Z", "kind": "connect", "observer": "host", "previous": "",
                "target": target, "verdict": verdict, "detail": detail, "suggestion": suggestion,
            });
            summary.add(serde_json::from_value(entry).unwrap());
        }
        let refused = [
            "a.example: needs `allow a`, and `port=` unless the port is 443",
            "b.example:443: needs `allow b`",
            "c.example:443: may need `tls=opaque`",
        ];
        assert_eq!(ranked(&summary.refused), refused);
        assert_eq!(ranked(&summary.failed), ["d.example:22: it is down"]);
    }
}
