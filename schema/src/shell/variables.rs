//! Variables that can have only one value.

use std::collections::BTreeMap;

use super::{Certainty, Command, Script};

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
