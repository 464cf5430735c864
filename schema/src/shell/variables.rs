//! Variables that can have only one value.

use std::collections::BTreeMap;

use super::{Certainty, Command, SUBSTITUTION, Script};

const DECLARERS: &[&str] = &["export", "readonly", "local", "declare", "typeset"];
/// A value is copied to each use, so a long one is left as it is written.
const MAX_VALUE_BYTES: usize = 256;

impl Script {
    /// In the commands that are wanted, replaces each word that is a variable with one literal
    /// assignment.
    pub fn resolve_variables(&mut self, is_wanted: impl Fn(&Command) -> bool) {
        let mut known: BTreeMap<String, Option<(usize, String)>> = BTreeMap::new();
        for (at, command) in self.commands.iter().enumerate() {
            for (name, value) in assignments(command) {
                let value = value.filter(|_| !known.contains_key(name));
                known.insert(name.to_owned(), value.map(|value| (at, value.to_owned())));
            }
        }
        for (at, command) in self.commands.iter_mut().enumerate() {
            if !is_wanted(command) {
                continue;
            }
            for word in std::mem::take(&mut command.words) {
                let name = word.strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
                match name.and_then(|name| known.get(name)) {
                    Some(Some((set_at, value))) if *set_at < at => {
                        command.words.extend(value.split_whitespace().map(String::from));
                    }
                    _ => command.words.push(word),
                }
            }
            if !command.is_function {
                command.unwrap_program();
            }
        }
    }

    /// Spells out, inside words too, the value that each variable was last given by the script or
    /// else by `outer`. It is the likely value, so it may show a danger and never a protection.
    pub fn assume_variables(&mut self, outer: &BTreeMap<String, String>) {
        let mut own = BTreeMap::<String, Option<String>>::new();
        for command in &mut self.commands {
            let lookup = |name: &str| match own.get(name) {
                Some(value) => value.clone(),
                None => outer.get(name).filter(|value| value.len() <= MAX_VALUE_BYTES).cloned(),
            };
            let Command { words, values, reads, writes, .. } = &mut *command;
            for word in [words, values, reads, writes].into_iter().flatten() {
                *word = substituted(word, &lookup);
            }
            let declares = command.uses(DECLARERS);
            let values = command.values.iter().filter(|_| command.words.is_empty());
            for word in values.chain(command.words.iter().filter(|_| declares)) {
                let Some((name, value)) = word.split_once('=') else { continue };
                let is_known = !value.contains(SUBSTITUTION) && value.len() <= MAX_VALUE_BYTES;
                own.insert(name.into(), is_known.then(|| value.into()));
            }
        }
    }
}

/// Replaces `$NAME`, `${NAME}` and `${NAME:-default}`, and leaves what is not known as `${NAME}`.
fn substituted(mut rest: &str, lookup: &dyn Fn(&str) -> Option<String>) -> String {
    let end_of_name = |text: &str| {
        text.find(|next: char| !next.is_ascii_alphanumeric() && next != '_').unwrap_or(text.len())
    };
    let mut text = String::new();
    while let Some((before, after)) = rest.split_once('$') {
        text.push_str(before);
        let (reference, next) = match after.strip_prefix('{').map(|it| it.split_once('}')) {
            Some(Some(parts)) => parts,
            Some(None) => return format!("{text}${after}"),
            None => after.split_at(end_of_name(after)),
        };
        let (name, modifier) = reference.split_at(end_of_name(reference));
        let default = modifier.trim_start_matches(':').strip_prefix(['-', '=']);
        match (lookup(name).filter(|_| modifier.is_empty() || default.is_some()), default) {
            (Some(value), _) => text.push_str(&value),
            (None, Some(default)) => text.push_str(default),
            (None, None) if reference.is_empty() => text.push('$'),
            (None, None) => text.extend(["${", reference, "}"]),
        }
        rest = next;
    }
    text + rest
}

/// The variables that a command sets, each with its value if that is sure and literal.
fn assignments(command: &Command) -> Vec<(&str, Option<&str>)> {
    if let Some(name) = &command.loop_variable {
        return vec![(name.as_str(), None)];
    } else if command.uses(&["read", "unset"]) {
        return command.words.iter().map(|name| (name.as_str(), None)).collect();
    }
    let declares = command.uses(DECLARERS);
    let is_sure = command.certainty == Certainty::Always && (declares || command.words.is_empty());
    let all = command.values.iter().chain(command.words.iter().filter(|_| declares));
    all.filter_map(|word| word.split_once('='))
        .map(|(name, value)| {
            let is_literal = !value.contains(['$', '(']) && value.len() <= MAX_VALUE_BYTES;
            let is_whole = !name.ends_with('+');
            (name.trim_end_matches('+'), (is_sure && is_literal && is_whole).then_some(value))
        })
        .collect()
}
