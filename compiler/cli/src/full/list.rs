//! `envc ls`.

use std::path::Path;
use std::time::SystemTime;

use clap::ValueEnum;
use envc::{Machine, task};
use envc_error::Result;
use envc_runner::{State, StoredTask, Task, log, session};
use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::terminal::{self, Exit, Terminal};

const HEADINGS: [&str; 8] = ["TASK", "STATE", "AGE", "REPO", "ENV", "REFUSED", "BRANCH", "TITLE"];
const REPOSITORY: usize = 3;
const ENVIRONMENT: usize = 4;
const BRANCH: usize = 6;
const TITLE: usize = 7;
const GAP: &str = "  ";
/// With less than this for the title, the branch is left out, since it repeats the task's name.
const USEFUL_TITLE: usize = 24;
const NARROWEST: usize = 5;
/// Where the width is not known, a script given as the command must still not fill the list.
const LONGEST_TITLE: usize = 200;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// How to print the list
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// A table that fits the terminal
    Human,
    /// An array with one object for each task
    Json,
}

#[derive(Default, Serialize)]
struct Listed {
    name: String,
    state: &'static str,
    exit: Option<i32>,
    started: Option<String>,
    #[serde(skip)]
    age: Option<u64>,
    repository: Option<String>,
    definition: Option<String>,
    environment: Option<String>,
    refused_hosts: Option<Vec<String>>,
    branch: Option<String>,
    title: Option<String>,
    command: Option<String>,
    folder: String,
}

pub(super) fn run(arguments: &Arguments, machine: &Machine) -> Result<Exit> {
    let tasks = Vec::from_iter(task::open(machine, &Terminal)?.all()?.into_iter().map(listed));
    let text = match arguments.format {
        Format::Human => table(tasks.into_iter().map(row), envc_runner::terminal_width()),
        Format::Json => serde_json::to_string_pretty(&tasks).unwrap_or_default() + "\n",
    };
    Ok(terminal::print(&text, Exit::Success))
}

fn listed(stored: StoredTask) -> Listed {
    let text = |path: &Path| path.display().to_string();
    let task = match stored {
        Ok(task) => task,
        Err(task) => {
            let folder = text(&task.folder);
            return Listed { name: task.id, state: "unreadable", folder, ..Listed::default() };
        }
    };
    let (Task { record, folder, .. }, status) = (&task, session::status(&task));
    let state = match (record.state, status.is_attached, record.outcome.exit) {
        (State::Running, Some(true), _) => "attached",
        (State::Running, Some(false), _) => "detached",
        (State::Running, None, _) => "running",
        (State::Kept, ..) => "kept",
        (State::Finished, _, Some(_)) => "exited",
        (State::Finished, _, None) => "salvaged",
    };
    Listed {
        name: record.name.clone(),
        state,
        exit: record.outcome.exit,
        started: Some(record.started.to_string()),
        age: SystemTime::try_from(record.started)
            .ok()
            .map(|started| started.elapsed().unwrap_or_default().as_secs()),
        repository: Some(text(&task.repository())),
        definition: Some(text(&record.definition)),
        environment: Some(record.environment.clone()),
        refused_hosts: log::refused_hosts(&task).ok().map(Vec::from_iter),
        branch: record.outcome.branch.as_ref().map(|(name, _)| name.clone()),
        title: status.title.map(|title| envc_report::printable(&title)),
        command: session::command(&task),
        folder: text(folder),
    }
}

fn row(task: Listed) -> [String; 8] {
    let state = match (task.state, task.exit) {
        ("exited", Some(code)) => format!("exit {code}"),
        (state, _) => state.into(),
    };
    let last_part = |path: String| path.rsplit('/').next().unwrap_or_default().to_owned();
    let folder = (task.state == "unreadable").then_some(task.folder);
    let one_line = |text: String| Vec::from_iter(text.split_whitespace()).join(" ");
    let title = task.title.or(task.command).map(|text| cut(&one_line(text), LONGEST_TITLE));
    [
        Some(task.name),
        Some(state),
        task.age.map(age),
        task.repository.map(last_part),
        task.environment,
        task.refused_hosts.map(|hosts| hosts.len().to_string()),
        task.branch,
        title.or(folder),
    ]
    .map(|cell| cell.map_or("-".into(), |text| envc_report::printable(&text)))
}

fn age(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m", seconds / 60),
        3600..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// A task's name is never cut, since other commands need it.
fn table(rows: impl Iterator<Item = [String; 8]>, room: Option<usize>) -> String {
    let rows = Vec::from_iter([HEADINGS.map(String::from)].into_iter().chain(rows));
    let mut widths: [usize; 8] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let total = |widths: &[usize; 8]| {
        widths.iter().filter(|it| **it > 0).map(|it| it + GAP.len()).sum::<usize>() - GAP.len()
    };
    let room = room.unwrap_or(usize::MAX);
    if total(&widths) - widths[TITLE].saturating_sub(USEFUL_TITLE) > room {
        widths[BRANCH] = 0;
    }
    while total(&widths) > room {
        // The title tells most, so it may be twice as wide as the others.
        let weight = |column: &usize| widths[*column] * if *column == TITLE { 1 } else { 2 };
        let columns = [REPOSITORY, ENVIRONMENT, TITLE].into_iter();
        let Some(widest) = columns.filter(|it| widths[*it] > NARROWEST).max_by_key(weight) else {
            break;
        };
        widths[widest] -= 1;
    }
    let line = |row: &[String; 8]| {
        let cells = row.iter().zip(widths).filter(|(_, width)| *width > 0).map(|(cell, width)| {
            let cell = cut(cell, width);
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            cell + &padding
        });
        Vec::from_iter(cells).join(GAP).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used < width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_fits_its_terminal_and_a_title_is_only_text() {
        let shown = |room| {
            let task = Listed {
                name: "1201-1137-0a1b2".into(),
                state: "detached",
                age: Some(7300),
                repository: Some("/home/ada/shop".into()),
                environment: Some("claude".into()),
                refused_hosts: Some(vec!["docs.example".into()]),
                branch: Some("agent/1201-1137-0a1b2".into()),
                title: Some("修正 the\nparser\x1b[2J, and then all of its many tests".into()),
                ..Listed::default()
            };
            table([row(task)].into_iter(), room)
        };
        let (whole, narrow) = (shown(None), shown(Some(80)));
        assert!(whole.contains("agent/1201") && whole.ends_with("many tests\n"), "{whole}");
        assert!(!whole.contains('\x1b') && whole.lines().count() == 2, "{whole:?}");
        assert!(narrow.lines().all(|line| line.width() <= 80), "{narrow}");
        for part in ["1201-1137-0a1b2  detached  2h   shop", "claude", "修正 the parser", "…\n"]
        {
            assert!(narrow.contains(part), "no {part:?} in {narrow}");
        }
    }
}
