//! Secrets that an agent's settings spell out or hand over.

use envc_facts::secrets::{find, is_secret_name, may_hold_secret, to_mask};
use envc_schema::Span;
use envc_schema::model::{Setting, Severity};

use crate::context::Context;
use crate::finding::Hit;
use crate::reach::secrets::literals::{by_destination, by_name, is_throwaway};
use crate::words::has_word;

const MAX_PER_FILE: usize = 100;
const REVOKE: &str = "Revoke it, and name a variable of the host in its place.";

pub(super) fn written(cx: &Context, hits: &mut Vec<Hit>) {
    let extent = cx.environment.extent;
    let text = cx.sources.text(extent);
    for secret in find(text).into_iter().take(MAX_PER_FILE) {
        let (start, end) = (secret.range.start, secret.range.end);
        let severity = by_destination(cx, &text[end..]);
        if !is_throwaway(&text[start..end]) {
            let span = Span::new(extent.file, extent.start + start..extent.start + end);
            let hit = Hit::new(span, format!("{} is written here", secret.what));
            hits.push(hit.severity(severity).help(REVOKE));
        }
    }
    for setting in cx.settings() {
        let Setting::Literal { name, value } = &setting.value else { continue };
        if hits.iter().any(|hit| setting.span.contains(hit.span)) {
            continue;
        }
        let schemes = ["Bearer ", "Basic ", "Token ", "token "];
        let bare = schemes.iter().find_map(|scheme| value.strip_prefix(scheme));
        let (kind, value) = bare.map_or((name.as_str(), value.as_str()), |bare| ("TOKEN", bare));
        // A stand-in is words, such as `YOUR_KEY` or `paste your key`.
        let is_words = value.contains(' ') || !value.contains(|next: char| next.is_ascii_digit());
        let is_stand_in = value.len() < 8
            || is_throwaway(value)
            || (is_words && has_word(value, &["key", "token", "secret", "password"]));
        if let Some(severity) = by_name(cx, kind, value).filter(|_| !is_stand_in) {
            let hit =
                Hit::new(setting.span, format!("`{name}` is set to what looks like a secret"));
            hits.push(hit.on(name).severity(severity).help(REVOKE));
        }
    }
}

/// Naming a variable is the right way to give a tool its token, so this is only worth knowing.
pub(super) fn passed(cx: &Context, hits: &mut Vec<Hit>) {
    for setting in cx.settings() {
        let Setting::Passes { name, to } = &setting.value else { continue };
        let is_models_own = cx.job().is_some()
            && has_word(name, &["anthropic", "claude", "openai", "codex", "gemini"]);
        // A job's agent is recorded only with secrets, but its servers with any variable.
        let is_stored =
            || cx.sources.text(cx.environment.extent).contains(&format!("secrets.{name}"));
        let is_from_job = cx.job().is_some_and(|job| {
            job.agents.iter().any(|agent| agent.name.value == to.as_str()) || is_stored()
        });
        let is_secret = is_secret_name(name) || may_hold_secret(name) || is_from_job;
        if is_secret && !is_models_own {
            let hit = Hit::new(setting.span, format!("{to} gets the value of `{name}`")).on(name);
            let help = "Use a token that can do only what this work needs.";
            hits.push(hit.severity(Severity::Note).help(help));
        }
    }
}

/// Text from the settings that a message may quote. An approved command often has a token in it.
pub(crate) fn masked(text: &str) -> String {
    let masks = to_mask(text);
    let is_masked = |at: usize| masks.iter().any(|mask| mask.contains(&at));
    text.char_indices().map(|(at, next)| if is_masked(at) { '*' } else { next }).collect()
}
