//! Masks the secrets in a JSON document.

use envc_facts::secrets::{is_secret_name, may_hold_secret, to_mask};
use envc_schema::Sources;
use envc_schema::model::Definition;
use serde_json::Value;

use crate::safe::MASK;

/// Below this length, a secret's text is too likely to be part of something else.
const SHORTEST: usize = 6;

/// What a report would mask in the files. Once parsed, a value has lost the name that gave it away.
pub(super) fn secrets_of<'a>(definition: &Definition, sources: &'a Sources) -> Vec<&'a str> {
    let texts = definition.files.iter().map(|file| sources.get(*file).text.as_str());
    let found = texts.flat_map(|text| to_mask(text).into_iter().map(move |mask| &text[mask]));
    // A plain word, such as `postgres`, stands for other things too.
    let is_distinct = |it: &&str| {
        it.len() >= SHORTEST && (it.len() > 12 || !it.bytes().all(|next| next.is_ascii_lowercase()))
    };
    let mut found = Vec::from_iter(found.filter(is_distinct));
    found.sort_by_key(|secret| (std::cmp::Reverse(secret.len()), *secret));
    found.dedup();
    found
}

pub(super) fn hide(value: &mut Value, secrets: &[&str]) {
    let is_secret = |name: &str| is_secret_name(name) || may_hold_secret(name);
    match value {
        Value::String(text) => {
            for secret in secrets {
                if text.contains(*secret) {
                    *text = text.replace(*secret, MASK);
                }
            }
            *text = without(text, &to_mask(text));
        }
        Value::Array(items) => {
            let mut follows_option = false;
            for item in items {
                let option = item.as_str().filter(|it| it.starts_with('-') && !it.contains('='));
                let names_secret = option
                    .is_some_and(|it| is_secret(&it.trim_start_matches('-').replace('-', "_")));
                if std::mem::replace(&mut follows_option, names_secret) {
                    *item = MASK.into();
                }
                hide(item, secrets);
            }
        }
        Value::Object(fields) => {
            if fields.get("name").and_then(Value::as_str).is_some_and(is_secret)
                && let Some(value) = fields.get_mut("value")
            {
                *value = MASK.into();
            }
            fields.values_mut().for_each(|field| hide(field, secrets));
        }
        _ => {}
    }
}

fn without(text: &str, masks: &[std::ops::Range<usize>]) -> String {
    let (mut shown, mut was_masked) = (String::new(), false);
    for (at, letter) in text.char_indices() {
        let is_masked = masks.iter().any(|mask| mask.contains(&at));
        match (is_masked, was_masked) {
            (false, _) => shown.push(letter),
            (true, false) => shown.push_str(MASK),
            (true, true) => {}
        }
        was_masked = is_masked;
    }
    shown
}
