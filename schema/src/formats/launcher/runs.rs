//! Finds the commands that start containers and build their images.

use super::statements::{self, Dialect, Place, Statement, Statements, Word};
use super::values::{Field, Scope};
use crate::formats::devcontainer::run_args::takes_next;
use crate::formats::discovery::{has_sign, is_agent_home, is_agent_name, runs_agent};
use crate::formats::text::Text;
use crate::model::HostPath;
use crate::shell::program;

pub(super) const ENGINES: [&str; 3] = ["docker", "podman", "nerdctl"];
const KEYWORDS: &str = "! { } case do done elif else esac fi if then until while";
const DECLARERS: &str = "declare export local readonly typeset";
const WRAPPERS: &str = "command doas env eval exec nohup retry shell sudo time timeout winpty";

/// One `docker run` or `docker create`.
pub(super) struct Run {
    pub extent: Place,
    /// The first word of the command.
    pub start: Place,
    pub flags: Vec<Field>,
    /// Variables among the flags that could hold any others.
    pub unknown: Vec<Field>,
    pub image: Option<Field>,
    pub command: Vec<Field>,
}

#[derive(Default)]
pub(super) struct Found {
    pub runs: Vec<Run>,
    /// The arguments of each `docker build`.
    pub builds: Vec<Vec<Field>>,
    /// A `docker exec` starts an agent.
    pub enters_agent: bool,
    pub comments: Vec<Place>,
    /// Where the reading lost its way.
    pub fault: Option<usize>,
}

struct Finder<'a> {
    text: &'a str,
    scope: Scope<'a>,
    found: Found,
    /// How many `if` and `case` are open.
    conditions: usize,
    /// The open loops, each with its variable and values if it is a `for`.
    loops: Vec<Option<(&'a str, Vec<Field>)>>,
}

pub(super) fn find(text: &str, dialect: Dialect, path: &HostPath) -> Found {
    let Statements { all, comments, faults } = Statements::parse(text, dialect);
    let (scope, found) = (Scope::new(text, dialect, path), Found::default());
    let mut finder = Finder { text, scope, found, conditions: 0, loops: Vec::new() };
    for _ in 0..2 {
        finder.scope.rewind();
        (finder.found, finder.conditions) = (Found::default(), 0);
        finder.loops.clear();
        all.iter().for_each(|statement| finder.statement(statement, dialect));
    }
    let fault = faults.first().copied().or(finder.scope.is_exhausted().then_some(0));
    Found { comments, fault, ..finder.found }
}

impl<'a> Finder<'a> {
    fn statement(&mut self, statement: &Statement, dialect: Dialect) {
        match statement {
            Statement::Command(words) => self.command(words),
            Statement::Definition { name, appends, value } => {
                let name = format!("{}{}", self.written(name), if *appends { "+" } else { "" });
                let words = statements::words(self.written(value)).into_iter();
                let words = words.map(|word| value.start + word.start..value.start + word.end);
                match dialect {
                    Dialect::Just => {
                        self.scope.assign(&name, std::slice::from_ref(value), false, true)
                    }
                    _ => self.scope.assign(&name, &Vec::from_iter(words), true, false),
                }
            }
        }
    }

    fn written(&self, place: &Place) -> &'a str {
        &self.text[place.clone()]
    }

    fn command(&mut self, mut words: &[Word]) {
        while let [first, rest @ ..] = words
            && is_in(KEYWORDS, self.written(&first.place))
        {
            match self.written(&first.place) {
                "if" | "case" => self.conditions += 1,
                "fi" | "esac" => self.conditions = self.conditions.saturating_sub(1),
                "while" | "until" => self.loops.push(None),
                "done" => _ = self.loops.pop(),
                _ => {}
            }
            words = rest;
        }
        let (Some(first), Some(last)) = (words.first(), words.last()) else { return };
        let name = self.written(&first.place);
        if is_in(DECLARERS, name) || words.iter().all(|word| self.assignment(word).is_some()) {
            return words.iter().for_each(|word| self.assign(word));
        }
        let fields = Vec::from_iter(words.iter().flat_map(|word| self.scope.fields(&word.place)));
        if name == "for" {
            let variable = words.get(1).map(|word| self.written(&word.place));
            self.loops.push(variable.map(|name| (name, fields.into_iter().skip(3).collect())));
        } else if name == "eval" {
            let fields = Vec::from_iter(fields.iter().flat_map(Field::split));
            self.engine_command(&fields, &first.place, last.place.end);
        } else {
            self.engine_command(&fields, &first.place, last.place.end);
        }
    }

    /// The name before the `=`, if the word is an assignment.
    fn assignment(&self, word: &Word) -> Option<&'a str> {
        let (name, _) = self.written(&word.place).split_once('=')?;
        let is_name = name.trim_end_matches('+').chars().all(statements::is_in_name);
        (is_name && !name.starts_with('-')).then_some(name)
    }

    fn assign(&mut self, word: &Word) {
        let Some(name) = self.assignment(word) else { return };
        let value = word.place.start + name.len() + 1..word.place.end;
        let words = word.items.as_deref().unwrap_or(std::slice::from_ref(&value));
        let (is_list, is_sure) = (word.items.is_some(), self.conditions == 0);
        // A loop often adds a flag for each name in a list.
        let text = self.text;
        let each = self.loops.last().and_then(Option::as_ref).filter(|(variable, values)| {
            !values.is_empty() && words.iter().any(|word| text[word.clone()].contains(*variable))
        });
        let Some((variable, values)) = each else {
            return self.scope.assign(name, words, is_list, is_sure);
        };
        for value in values {
            if self.scope.is_exhausted() {
                return;
            }
            self.scope.set(variable, value);
            self.scope.assign(name, words, is_list, is_sure);
        }
    }

    fn engine_command(&mut self, fields: &[Field], start: &Place, end: usize) {
        // `make` and `just` take these marks off the start of a line.
        let bare = |field: &Field| field.plain().trim_start_matches(['@', '-', '+']).to_owned();
        let is_prefix = |field: &Field| {
            let word = bare(field);
            is_in(WRAPPERS, &word)
                || field.plain().starts_with('-')
                || word.contains('=')
                || word.starts_with(char::is_numeric)
                || word.is_empty()
                || word.starts_with("${")
        };
        let Some(engine) = fields.iter().position(|it| is_engine(&bare(it)) || !is_prefix(it))
        else {
            return;
        };
        if !is_engine(&bare(&fields[engine])) {
            return;
        }
        let mut rest = &fields[engine + 1..];
        while let [first, after @ ..] = rest {
            rest = after;
            match first.plain().as_str() {
                "run" | "create" => {
                    return self.found.runs.push(Run::new(after, start.clone(), end));
                }
                "build" => return self.found.builds.push(after.to_vec()),
                "exec" => {
                    let run = Run::new(after, start.clone(), end);
                    self.found.enters_agent |= run.commands_agent();
                    return;
                }
                "--context" | "--host" | "-H" | "--log-level" | "--config" | "--connection" => {
                    rest = after.get(1..).unwrap_or_default();
                }
                "container" | "image" | "buildx" => {}
                word if word.starts_with('-') => {}
                _ => return,
            }
        }
    }
}

impl Run {
    fn new(mut rest: &[Field], start: Place, end: usize) -> Self {
        let (mut flags, mut unknown, mut image) = (Vec::new(), Vec::new(), None);
        while image.is_none()
            && let [first, after @ ..] = rest
        {
            let word = first.plain();
            let taken =
                if word.starts_with('-') && takes_next(&word) { rest.len().min(2) } else { 1 };
            match first.unknown() {
                _ if word.is_empty() || word == "--" => {}
                _ if word.starts_with('-') => flags.extend_from_slice(&rest[..taken]),
                // What the caller adds is not the file's doing.
                Some("@" | "*") if !after.is_empty() => {}
                Some(name) if holds_flags(name, after) => unknown.push(first.clone()),
                _ => image = Some(first.clone()),
            }
            rest = &rest[taken..];
        }
        Self { extent: start.start..end, start, flags, unknown, image, command: rest.to_vec() }
    }

    fn commands_agent(&self) -> bool {
        let command = Vec::from_iter(self.command.iter().map(Field::plain)).join(" ");
        runs_agent(&command) || has_sign(&command)
    }

    pub(super) fn concerns_agent(&self) -> bool {
        let mut flags = self.flags.iter().map(Field::plain);
        self.commands_agent()
            || flags.any(|word| has_sign(&word) || is_agent_home(&word))
            || self.image.iter().map(Field::plain).any(|it| is_agent_name(&it) || has_sign(&it))
            || values(&self.flags, &["--name"]).iter().any(|name| is_agent_name(&name.symbolic()))
            || values(&self.flags, &["--entrypoint"]).iter().any(|it| runs_agent(&it.symbolic()))
    }
}

/// The values that `arguments` give to a flag with one of these spellings.
pub(super) fn values(arguments: &[Field], spellings: &[&str]) -> Vec<Text> {
    let value = |(at, argument): (usize, &Field)| {
        let (name, attached) = argument.to_text().assignment();
        let next = || arguments.get(at + 1).map(Field::to_text);
        spellings.contains(&name.symbolic().as_str()).then(|| attached.or_else(next))?
    };
    arguments.iter().enumerate().filter_map(value).collect()
}

fn is_engine(word: &str) -> bool {
    match word.strip_prefix("${").map(str::to_lowercase) {
        Some(name) => ["docker", "podman", "engine", "runtime", "container_c", "container_tool"]
            .iter()
            .any(|part| name.contains(part) && !name.contains('/')),
        None => ENGINES.contains(&program(word)),
    }
}

/// Whether a variable that stands where the image could is more likely to hold flags.
fn holds_flags(name: &str, after: &[Field]) -> bool {
    let name = name.to_lowercase();
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let is_before_more = |next: &Field| {
        next.plain().starts_with('-') || next.plain().to_lowercase().contains("image")
    };
    after.first().is_some_and(|next| {
        !has(&["image", "img"])
            && (has(&["arg", "opt", "flag", "mount", "volume", "env", "tty"])
                || is_before_more(next))
    })
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}
