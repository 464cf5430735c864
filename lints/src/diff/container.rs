//! The facts that only devcontainers, Compose services and Dockerfiles have.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use envc_schema::model::*;
use envc_schema::{Repository, Sources, Spanned};

use super::environment::{host_command, published, route, source_key};
use super::fact::{Fact, Grant, Restriction};
use super::image::content;

/// The services on each network.
pub(super) type Members = BTreeMap<String, Rc<BTreeSet<String>>>;

pub(super) fn facts(container: &Container, base: Option<&Base>, members: &Members) -> Vec<Fact> {
    let Container {
        format: _,
        role: _,
        is_user_known: _,
        sudo,
        volumes,
        dropped_read_only: _,
        passed,
        stored,
        networks,
        joined,
        ports,
        extra_hosts,
        security_options,
        dropped_capabilities,
        sysctls,
        allowances,
        read_only_root,
        runtime,
        no_logging,
        host_commands,
        hooks,
        wait_for,
        features,
        extensions,
        build,
        remote_includes,
        inputs: _,
        unread,
    } = container;
    let mut facts = Vec::new();
    facts.extend(sudo.map(|span| Fact::exact("become root through sudo".into(), span)));
    facts.extend(no_logging.map(|span| Fact::exact("run with no log".into(), span)));
    facts.extend(allowances.iter().map(|what| Fact::exact(what.value.clone(), what.span)));
    facts.extend(read_only_root.map(|span| {
        let restriction = Restriction::OneOf { kind: "writes to the root", which: None };
        Fact::restriction(restriction, "has a read-only root file system".into(), span)
    }));
    facts.extend(runtime.iter().map(|name| {
        let restriction = Restriction::OneOf { kind: "runtime", which: Some(name.value.clone()) };
        Fact::restriction(restriction, format!("runs under `{}`", name.value), name.span)
    }));
    facts.extend(volumes.iter().map(volume));
    facts.extend(host_commands.iter().map(|line| host_command(line, line.span)));
    facts.extend(
        ports.iter().map(|each| published(&each.port, each.host_address.as_deref(), each.span)),
    );
    facts.extend(security_options.iter().filter_map(security_option));
    for Spanned { value: Passthrough { name: _, from }, span } in passed {
        let source = source_key(&CredentialSource::Env(from.clone()), Phase::Run);
        facts.push(
            Fact::grant(Grant::Passed { source }, format!("read the host's `${from}`"), *span)
                .drawn("holds", format!("${from}")),
        );
    }
    facts.extend(stored.iter().map(|each| {
        Fact::setting(format!("the variable `{}`", each.name), &each.value.value, each.span)
    }));
    for Spanned { value: Attachment { name, is_internal }, span } in networks {
        facts.extend((!is_internal).then(|| route(*span)));
        let members = members.get(name).cloned().unwrap_or_default();
        let grant = Grant::Network { name: name.clone(), is_internal: *is_internal, members };
        facts.push(Fact::grant(grant, format!("reach whatever is on the network `{name}`"), *span));
    }
    for Spanned { value: (namespace, other), span } in joined {
        facts.push(
            Fact::exact(format!("use the {namespace} namespace of `{other}`"), *span)
                .drawn("joins", other),
        );
    }
    for Spanned { value: (name, address), span } in extra_hosts {
        facts.push(Fact::exact(format!("find `{address}` under the name `{name}`"), *span));
    }
    for Spanned { value: name, span } in dropped_capabilities {
        let restriction = Restriction::OneOf {
            kind: "capability",
            which: Some(name.clone()).filter(|name| name != "ALL"),
        };
        facts.push(Fact::restriction(restriction, format!("drops the capability {name}"), *span));
    }
    facts.extend(
        remote_includes
            .iter()
            .map(|url| Fact::exact(format!("take any setting from `{}`", url.value), url.span)),
    );
    // What was not read could permit anything.
    for Spanned { value: Unread { message, subject, .. }, span } in unread {
        let text = format!("do what envc cannot see: {message}");
        facts.push(Fact::grant(Grant::Exact(format!("unread: {subject}")), text, *span));
    }

    let Build { images, arguments, variables, commands, copies, downloads, context: _, ignored: _ } =
        build;
    let mut set = |text: String, value: &dyn std::fmt::Debug, span| {
        facts.push(Fact::setting(text, value, span))
    };
    sysctls.iter().for_each(|each| set(format!("the sysctl `{}`", each.value), &(), each.span));
    hooks.iter().for_each(|each| set("a start-up command".into(), &each.value, each.span));
    wait_for
        .iter()
        .for_each(|each| set("what the editor waits for".into(), &each.value, each.span));
    features.iter().for_each(|each| {
        set(format!("the Feature `{}`", each.reference), &each.is_pinned, each.span)
    });
    extensions
        .iter()
        .for_each(|each| set(format!("the extension `{}`", each.value), &(), each.span));
    let others = images.iter().filter(|each| base != Some(&Base::From(each.value.clone())));
    others.for_each(|each| set(format!("the image `{}`", each.value), &(), each.span));
    arguments
        .iter()
        .for_each(|each| set(format!("the build argument `{}`", each.0), &each.1, each.span));
    variables
        .iter()
        .for_each(|each| set(format!("the image's variable `{}`", each.0), &each.1, each.span));
    copies.iter().for_each(|each| {
        set(format!("the copy of `{}`", each.source), &(&each.to, &each.owner), each.span)
    });
    downloads.iter().for_each(|each| set("a download".into(), &each.value, each.span));
    for Spanned { value: (line, _), span } in commands {
        set("a build command".into(), &Vec::from_iter(line.split_whitespace()), *span);
    }
    facts
}

/// A seccomp profile in the repository counts by its content, since an edit can allow any call.
pub(super) fn profiles(
    container: &Container,
    repository: &Repository,
    sources: &Sources,
) -> Vec<Fact> {
    let (root, mut facts) = (HostPath::new(Anchor::Repository), Vec::new());
    for Spanned { value: option, span } in &container.security_options {
        let Some(name) = option.strip_prefix("seccomp=") else { continue };
        // Compose starts at its file's folder, and a devcontainer's tool at the workspace.
        let beside = repository
            .relative(&sources.get(span.file).path)
            .map(|file| root.join(&file).join(".."));
        for path in beside.iter().chain([&root]).map(|folder| HostPath::parse(name, folder)) {
            let file = repository.root.join(path.parts.join("/"));
            if path.anchor == Anchor::Repository
                && !path.escapes()
                && repository.files.kind(&file).is_some()
            {
                let grant = Grant::Exact(format!("seccomp {}", content(&file, repository.files)));
                let text = format!("make the system calls that this version of `{path}` allows");
                facts.push(Fact::grant(grant, text, *span));
            }
        }
    }
    facts
}

fn volume(volume: &Spanned<Volume>) -> Fact {
    let VolumeKind::Named { name, is_shared } = &volume.kind else {
        return Fact::setting(
            format!("the scratch space `{}`", volume.at),
            &volume.kind,
            volume.span,
        );
    };
    let (can, does) = if volume.writable { ("write", "writes") } else { ("read", "reads") };
    let what = format!("the {}volume `{name}`", if *is_shared { "shared " } else { "" });
    let grant = Grant::OneOf { kind: what.clone(), which: (!volume.writable).then(|| can.into()) };
    Fact::grant(grant, format!("{can} {what}"), volume.span).drawn(does, what.replace('`', ""))
}

fn security_option(Spanned { value: option, span }: &Spanned<String>) -> Option<Fact> {
    match option.as_str() {
        "no-new-privileges=false" => None,
        "no-new-privileges=true" => {
            let restriction = Restriction::OneOf { kind: "new privileges", which: None };
            Some(Fact::restriction(restriction, "forbids gaining privileges".into(), *span))
        }
        _ => Some(Fact::exact(format!("run under `{option}`"), *span)),
    }
}
