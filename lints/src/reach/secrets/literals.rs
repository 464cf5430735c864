//! Whether a value that is written in a definition is a secret, and how much it is worth.

use envc_facts::secrets;
pub(crate) use envc_facts::secrets::is_throwaway;
use envc_schema::model::Severity::{Error, Note, Warning};
use envc_schema::model::{Host, Severity};

use crate::context::Context;
use crate::hosts;
use crate::services::Kind;

/// What kind of secret a variable's value is, if it is one. A throwaway password is a note.
pub(crate) fn in_value(cx: &Context, name: &str, value: &str) -> Option<(&'static str, Severity)> {
    Some(match secrets::find(value).first() {
        Some(secret) => (secret.what, by_destination(cx, &value[secret.range.end..])),
        None => {
            ("what looks like a secret", by_name(cx, name, value).or_else(|| inside(cx, value))?)
        }
    })
}

/// `after` is the text that follows the secret, which for a URL's password is the host.
pub(crate) fn by_destination(cx: &Context, after: &str) -> Severity {
    let host = after
        .strip_prefix("@tcp(")
        .or(after.strip_prefix('@'))
        .and_then(|rest| hosts::in_authority(rest.split(')').next()?));
    // A name with no dot is a service, or another name for one.
    let is_service = |host: &Host| {
        cx.container().is_some() && matches!(host, Host::Name(name) if !name.contains('.'))
    };
    let is_near = |host: Host| {
        hosts::is_loopback(&host) || is_service(&host) || cx.services.at(&host).is_some()
    };
    if host.is_some_and(is_near) { Note } else { Error }
}

/// A secret among the settings that one value holds, as in a connection string.
fn inside(cx: &Context, value: &str) -> Option<Severity> {
    let settings =
        secrets::assignments(value).filter(|found| !found.has_colon || found.lead.ends_with('"'));
    settings
        .filter_map(|found| by_name(cx, found.name, value[found.value].split([';', '&']).next()?))
        .max()
}

pub(crate) fn by_name(cx: &Context, name: &str, value: &str) -> Option<Severity> {
    if !secrets::is_secret_name(name) {
        return None;
    }
    let is_password = ["PASS", "PW"].iter().any(|word| name.to_uppercase().contains(word));
    if !is_password && value.parse::<u16>().is_ok() {
        return None;
    }
    let is_of_database = cx.container().is_some()
        && crate::words::has_word(name, &["db", "postgres", "mysql", "mariadb", "mongo"]);
    let is_stand_in = crate::words::has_word(value, &["example", "changeme"]);
    // A store takes its password as it is written, however much that looks like a stand-in.
    let is_for_store = (cx.services.store_settings.contains(value)
        || (is_stand_in && is_of_database))
        && (is_password || cx.service.kind() == Kind::DataStore)
        && (!secrets::is_placeholder(value) || is_stand_in);
    if is_for_store || (cx.container().is_some() && is_throwaway(value)) {
        Some(Note)
    } else {
        (!secrets::is_placeholder(value)).then_some(Warning)
    }
}
