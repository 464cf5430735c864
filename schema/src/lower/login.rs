//! `login` and `instructions`: what a task gets of its user's own.

use std::path::Path;

use super::names;
use super::reader::Reader;
use crate::model::*;
use crate::syntax::Node;
use crate::{Problem, Spanned};

const MOST_FILES: usize = 8;

pub(super) fn login(node: &Node, reader: &mut Reader) -> Option<Spanned<Login>> {
    let (mut files, mut hosts) = (Vec::new(), Vec::new());
    for child in &node.children {
        match child.name.as_str() {
            "keep" => files.extend(reader.arguments(child, "path", token_file)),
            "host" => hosts.extend(reader.arguments(child, "host", one_host)),
            other => unreachable!("the grammar has no `{other}` in `login`"),
        }
    }
    reader.require_child(node, &["keep"]);
    reader.require_child(node, &["host"]);
    // The order in which they are written must not make it another login.
    files.sort_by_key(|file| file.value.clone());
    files.dedup_by_key(|file| file.value.clone());
    hosts.sort_by_key(|host| host.value.to_string());
    hosts.dedup_by_key(|host| host.value.to_string());
    if let Some(file) = files.get(MOST_FILES) {
        let help = "list only the files that hold the token";
        reader.refuse(file.span, "a login may keep at most 8 files", help);
    }
    let name = reader.argument(node, "name", names::identifier)?.value;
    Some(node.span.with(Login { name, files, hosts }))
}

pub(super) fn instructions(node: &Node, reader: &mut Reader) -> Vec<Spanned<HostPath>> {
    let paths = reader.arguments(node, "path", below_home).into_iter();
    paths.map(|path| path.span.with(HostPath::new(Anchor::Home).join(&path.value[2..]))).collect()
}

/// A login's folders are the task's own, so they cannot be the host's too. One file holds one login.
pub(super) fn check_places(environment: &Environment, reader: &mut Reader) {
    let Environment { logins, mounts, workspace, user, .. } = environment;
    let mounted = mounts.iter().map(|mount| (mount.span, user.expand(&mount.at)));
    let mounted = Vec::from_iter(mounted.chain([(workspace.at.span, workspace.at.value.clone())]));
    let files = Vec::from_iter(logins.iter().flat_map(|login| &login.files));
    let overlap = |a: &str, b: &str| Path::new(a).starts_with(b) || Path::new(b).starts_with(a);
    for (index, file) in files.iter().enumerate() {
        let folder = user.expand(file.rsplit_once('/').map_or("~", |(folder, _)| folder));
        if let Some((span, at)) = mounted.iter().find(|(_, at)| overlap(at, &folder)) {
            let message = format!("the login's folder `{folder}` overlaps `{at}`");
            let problem = Problem::at(file.span, message).see(*span, "mounted here");
            reader
                .report(problem.help("mount that elsewhere, or copy files in with `instructions`"));
        }
        if let Some(first) = files[..index].iter().find(|it| overlap(&it.value, &file.value)) {
            let problem = Problem::at(file.span, "a login already keeps this path");
            reader.report(problem.see(first.span, "first kept here").help("keep one of them"));
        }
    }
}

fn below_home(text: &str) -> Result<String, String> {
    let path = text.starts_with("~/").then(|| names::guest_path(text)).transpose()?;
    path.filter(|path| path != "~").ok_or_else(|| "name something below `~/`".into())
}

fn token_file(text: &str) -> Result<String, String> {
    let path = below_home(text)?;
    if text.ends_with('/') || path.matches('/').count() < 2 {
        return Err("name a file in a folder of the home, such as \"~/.agent/auth.json\"".into());
    }
    Ok(path)
}

fn one_host(text: &str) -> Result<Host, String> {
    let host = Host::parse(text)?;
    if host.is_exact() { Ok(host) } else { Err("list each host, with no wildcard or range".into()) }
}
