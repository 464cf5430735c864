//! From a task's log to a patch for its definition.

use std::collections::{BTreeMap, BTreeSet};

use envc_error::{Context, Result};
use envc_schema::model::{Allow, Audit, Environment, Host, HostAccess, Port};
use envc_schema::{Sources, Span, Spanned};

use crate::Task;
use crate::control::allow::Wishes;
use crate::log::{self, Entry, Kind, Verdict};

const MOST_HINTS: usize = 5;
/// The last line of what `envc init` writes, which a real `network` node takes the place of.
const SAMPLE: &str = "    // network { allow \"docs.example\" }\n";

pub struct Suggestions {
    /// A unified diff of the environment's file, from the repository's root. Empty if none.
    pub patch: String,
    /// What was not used, and the patch cannot remove.
    pub unused: Vec<String>,
    /// What may need `tls=opaque`, or another port than the patch gives it.
    pub hints: Vec<String>,
}

/// `name` is the definition's path from the repository's root. If it `is_later` than the one that
/// was assumed for the task, the log says nothing of what it needs, so the patch only adds.
pub fn suggest(
    task: &Task,
    environment: &Environment,
    sources: &Sources,
    name: &str,
    is_later: bool,
) -> Result<Suggestions> {
    let (mut wanted, mut used, mut read) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    // Only the user can name a service of this machine. Once they have, its rule can be widened.
    let is_loopback =
        |line: &str| ["\"127.", "\"::1\"", "\"localhost\""].iter().any(|own| line.contains(own));
    let is_named = |target: &str| {
        let rules = environment.network.allow.iter().filter(|it| is_loopback(&it.to_string()));
        rules.map(|allow| &allow.value).any(|allow| {
            matches!(allow, Allow::Host(it) if format!("{}:{}", it.host, it.port) == target)
        })
    };
    let (mut hints, mut guessed) = (BTreeSet::new(), BTreeSet::new());
    log::read(task, |entry| match (entry.kind, entry.verdict) {
        (Kind::Connect, Verdict::Denied) if is_hint(&entry, &environment.network.allow) => {
            // The task did try to use these, so the patch must not remove them.
            let tried = covering(&environment.network.allow, &entry.target);
            used.extend(tried.into_iter().map(|it| Allow::Host(it.clone()).to_string()));
            hints.extend(entry.suggestion);
        }
        (Kind::Connect | Kind::Ask, Verdict::Denied) => {
            guessed.extend(entry.suggestion.clone().filter(|_| entry.guesses_port()));
            let is_offered = |line: &String| !is_loopback(line) || is_named(&entry.target);
            wanted.extend(entry.suggestion.filter(is_offered));
        }
        (Kind::Connect, _) => used.extend(entry.grant),
        (Kind::Credential, Verdict::Allowed) => {
            _ = used.insert(format!("credential {}", entry.target))
        }
        (Kind::Read | Kind::Exec, _) => _ = read.insert(entry.target),
        _ => {}
    })?;

    // What the log could have shown in use, each with the node that grants it.
    let Environment { network, credentials, mounts, audit, user, .. } = environment;
    let mut grants: Vec<(String, Span, bool)> = Vec::new();
    let mut grant = |text: String, span| grants.push((text.clone(), span, used.contains(&text)));
    if Audit::is_on(&audit.network) {
        network.allow.iter().for_each(|allow| grant(allow.to_string(), allow.span));
        for forward in &network.forward {
            grant(format!("forward {}", forward.name), forward.span);
        }
    }
    for each in credentials.iter().filter(|each| each.expose.is_empty()) {
        grant(format!("credential {}", each.name), each.span);
    }
    let Wishes { mut allowed, open } = Wishes::of(task)?;
    let has_chosen = !allowed.is_empty();
    let is_written = |line: &String| network.allow.iter().any(|it| it.to_string() == *line);
    allowed.retain(|line| !is_written(line));
    wanted.retain(|line| open.contains_key(line) && !is_written(line) && !allowed.contains(line));

    guessed.retain(|line| wanted.contains(line));
    let hints = note_on(&hints).into_iter().chain(note_on_ports(&guessed)).collect();

    let (file, mut unused) = (environment.extent.file, Vec::new());
    // Listing a folder is not recorded, so a mount with no reads may still be in use.
    let knows_reads = !is_later && Audit::is_on(&audit.reads);
    for mount in mounts.iter().filter(|mount| !mount.writable && knows_reads) {
        if !read.iter().any(|path| std::path::Path::new(path).starts_with(user.expand(&mount.at))) {
            unused.push(format!("no file of the mount `{}` was read", mount.source));
        }
    }
    let old = &sources.get(file).text;
    let mut edits = BTreeMap::new();
    for (text, span, _) in grants.iter().filter(|(.., is_used)| !is_used && !is_later) {
        let line = whole_line(old, *span)
            .filter(|_| span.file == file && environment.extent.contains(*span));
        let is_needed = |line: &(usize, usize)| {
            grants
                .iter()
                .any(|(_, other, is_used)| *is_used && whole_line(old, *other) == Some(*line))
        };
        match line.filter(|line| !is_needed(line)) {
            Some((start, end)) => {
                edits.insert(with_own_comment(old, start, end), (end, String::new()));
            }
            None => {
                let source = sources.get(span.file);
                let number = source.position(span.start).0;
                unused.push(format!("{}:{number}: `{text}` was never used", source.name));
            }
        }
    }
    wanted.retain(|line| !has_chosen || !old.contains(&format!("// {line}\n")));
    let added = additions(&task.record.name, &allowed, &Vec::from_iter(wanted), has_chosen);
    if let (false, Some(close)) = (added.is_empty(), old[..environment.extent.end].rfind('}')) {
        let lead = if old[..close].ends_with('\n') { "" } else { "\n" };
        edits.insert(close, (close, format!("{lead}{added}")));
    }

    let mut new = old.clone();
    edits.iter().rev().for_each(|(start, (end, text))| new.replace_range(start..end, text));
    if !is_later && !added.is_empty() {
        new = new.replacen(&format!("{SAMPLE}{added}"), &added, 1);
    }
    if let Some(place) = task.assumed_place().filter(|_| !is_later) {
        let patch = crate::assumed::patch(&place, name, &new)?;
        return Ok(Suggestions { patch, unused, hints });
    }
    // The patch must fit the file as it is saved.
    let saved = std::fs::read(&sources.get(file).path).could_not(format_args!("read {name}"))?;
    let is_crlf = saved.ends_with(b"\r\n");
    let [old, new] =
        [old, &new].map(|text| if is_crlf { text.replace('\n', "\r\n") } else { text.clone() });
    let patch = similar::TextDiff::from_lines(&old, &new)
        .unified_diff()
        .header(&format!("a/{name}"), &format!("b/{name}"))
        .to_string();
    Ok(Suggestions { patch, unused, hints })
}

/// Once the user `has_chosen` hosts with `envc allow`, what only the agent wanted is a comment.
fn additions(title: &str, allowed: &[String], wanted: &[String], has_chosen: bool) -> String {
    let refused = format!("Refused in the task {title}.");
    if !has_chosen {
        return block(&refused, wanted);
    }
    let heading = wanted.first().map(|_| format!("{refused} Only the agent asked for these."));
    let comments = heading.iter().chain(wanted).map(|line| format!("// {line}"));
    if allowed.is_empty() {
        return comments.map(|line| format!("    {line}\n")).collect();
    }
    let lines = Vec::from_iter(allowed.iter().cloned().chain(comments));
    block(&format!("Allowed with `envc allow` in the task {title}."), &lines)
}

/// A `network` node below a comment, or nothing if there are no lines.
fn block(comment: &str, lines: &[String]) -> String {
    if lines.is_empty() {
        return String::new();
    }
    let lines: String = lines.iter().map(|line| format!("        {line}\n")).collect();
    format!("    // {comment}\n    network {{\n{lines}    }}\n")
}

/// Whether the entry guesses that a host needs `tls=opaque`. That weakens the gateway, so it is
/// never part of a patch.
fn is_hint(entry: &Entry, rules: &[Spanned<Allow>]) -> bool {
    entry.suggestion.as_deref().is_some_and(Allow::is_opaque_line)
        && covering(rules, &entry.target).iter().all(|access| access.tls.is_none())
}

/// The rules for `host:port`.
fn covering<'a>(rules: &'a [Spanned<Allow>], target: &str) -> Vec<&'a HostAccess> {
    let (host, port) = target.rsplit_once(':').unwrap_or_default();
    let (Ok(host), Ok(port)) = (Host::parse(host), port.parse()) else { return Vec::new() };
    let all = rules.iter().filter_map(|rule| match &rule.value {
        Allow::Host(access) => Some(access),
        Allow::Registry(_) => None,
    });
    all.filter(|it| it.host.covers(&host) && it.port.covers(Port::Number(port))).collect()
}

/// One note for all, since a browser may drop unused connections to many hosts.
fn note_on(hints: &BTreeSet<String>) -> Option<String> {
    first_few(hints).map(|lines| {
        format!(
            "a TLS handshake failed, and `envc log` says why. If a program failed because it pins a \
             certificate, has one of its own or uses a private authority, try {lines}"
        )
    })
}

fn note_on_ports(guessed: &BTreeSet<String>) -> Option<String> {
    first_few(guessed).map(|lines| {
        format!(
            "a lookup names no port, so 443 is a guess in {lines}; add `port=` for another, such as \
             22 for ssh"
        )
    })
}

fn first_few(lines: &BTreeSet<String>) -> Option<String> {
    let shown = Vec::from_iter(lines.iter().take(MOST_HINTS).map(|line| format!("`{line}`")));
    let rest = match lines.len() - shown.len() {
        0 => String::new(),
        count => format!(" (and {count} more)"),
    };
    (!shown.is_empty()).then(|| shown.join(", ") + &rest)
}

/// The line of `span`, if it holds one node and nothing else.
fn whole_line(text: &str, span: Span) -> Option<(usize, usize)> {
    let start = text.get(..span.start)?.rfind('\n').map_or(0, |at| at + 1);
    let end = span.start + text.get(span.start..)?.find('\n')? + 1;
    let is_alone =
        !text[start..end].contains(['{', '}', ';', '\\']) && !text[start..end].contains("/*");
    (is_alone && span.end <= end && !text[..start].trim_end().ends_with('\\'))
        .then_some((start, end))
}

/// Where the comment above a line starts, unless it may be about the next line too.
fn with_own_comment(text: &str, start: usize, end: usize) -> usize {
    let is_comment = |line: &&str| line.trim_start().starts_with("//");
    let next = text[end..].lines().next().unwrap_or_default().trim();
    if !(next.is_empty() || next == "}" || is_comment(&next)) {
        return start;
    }
    let above = text[..start].split_inclusive('\n').rev().take_while(is_comment);
    start - above.map(str::len).sum::<usize>()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_agents_lines_are_live_only_if_the_user_chose_none() {
        let (mine, theirs) = (["allow a".to_owned()], ["allow b".to_owned()]);
        let live = |allowed: &[String], has_chosen| {
            let text = super::additions("t", allowed, &theirs, has_chosen);
            assert!(text.contains("allow b\n"), "{text}");
            Vec::from_iter(text.lines().map(str::trim).filter(|it| !it.starts_with("//"))).join(" ")
        };
        assert_eq!(live(&mine, true), "network { allow a }");
        assert_eq!(live(&[], false), "network { allow b }");
        assert_eq!(live(&[], true), "");
    }

    #[test]
    fn many_hints_make_one_short_note() {
        let line = |number| format!(r#"allow "{number}.example" tls=opaque"#);
        let note = |count: usize| super::note_on(&(0..count).map(line).collect());
        assert_eq!(note(0), None);
        assert!(note(1).unwrap().ends_with(r#"try `allow "0.example" tls=opaque`"#));
        let long = note(40).unwrap();
        assert!(long.matches("tls=opaque").count() == 5 && long.ends_with("(and 35 more)"));
    }

    #[test]
    fn a_comment_goes_with_a_line_only_if_no_other_shares_it() {
        let without_x = |text: &str| {
            let start = text.find("x\n").unwrap();
            let from = super::with_own_comment(text, start, start + 2);
            [&text[..from], &text[start + 2..]].concat()
        };
        assert_eq!(without_x("{\n  // a\n  // b\nx\n}\n"), "{\n}\n");
        assert_eq!(without_x("y // a\nx\n// b\nz\n"), "y // a\n// b\nz\n");
        assert_eq!(without_x("// both\nx\ny\n"), "// both\ny\n");
    }
}
