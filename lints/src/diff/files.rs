//! The facts about files: binds, the clone, and what is taken out of them.

use envc_schema::Spanned;
use envc_schema::model::*;

use super::fact::{BindGrant, Fact, Grant, Mask, Restriction};
use crate::places::is_within;

/// The one spelling of a path, for both sides.
pub(super) type Real<'a> = &'a dyn Fn(&HostPath) -> HostPath;

pub(super) fn binds(environment: &Environment, real: Real) -> Vec<Fact> {
    let Environment { workspace, mounts, user, container, .. } = environment;
    let own = Mount {
        source: workspace.source.value.clone(),
        at: workspace.at.value.clone(),
        writable: true,
    };
    let is_bound = workspace.mode.value == WorkspaceMode::Bind;
    let mut all = Vec::from_iter(is_bound.then(|| workspace.mode.span.with(own)));
    all.extend(
        mounts.iter().map(|mount| {
            mount.span.with(Mount { at: user.expand(&mount.at), ..mount.value.clone() })
        }),
    );
    let volumes = container.iter().flat_map(|container| &container.volumes);
    let covers: Vec<_> = (all.iter().map(|mount| (&mount.at, Some(&mount.value), mount.span)))
        .chain(volumes.map(|volume| (&volume.at, None, volume.span)))
        .collect();

    let mut facts = Vec::new();
    for (index, bind) in
        all.iter().enumerate().filter(|(_, bind)| bind.source.to_string() != "/dev/null")
    {
        let mut masks = Vec::new();
        for (at, mount, span) in
            covers.iter().filter(|(at, ..)| **at != bind.at && is_within(at, &bind.at))
        {
            let written = bind.source.join(&at[bind.at.len()..]);
            let again = mount.filter(|mount| real(&mount.source) == real(&written));
            if again.is_none_or(|again| !again.writable && bind.writable) {
                let mask = Mask { path: real(&written), is_readable: again.is_some() };
                let text =
                    format!("{} `{written}`", if mask.is_readable { "protects" } else { "hides" });
                facts.push(Fact::restriction(Restriction::Mask(mask.clone()), text, *span));
                masks.push(mask);
            }
        }
        let is_workspace = is_bound && index == 0;
        let hides = is_workspace && !(workspace.hide.is_empty() && workspace.only.is_empty());
        let is_filtered = (hides, is_workspace && !workspace.protect.is_empty());
        let Mount { source, at, writable } = bind.value.clone();
        let (can, does) = match (source.to_string().ends_with(".sock"), writable) {
            (true, _) => ("connect to", "connects to"),
            (_, true) => ("write", "writes"),
            _ => ("read", "reads"),
        };
        let name = if source == HostPath::new(Anchor::Repository) {
            "the checkout".into()
        } else {
            format!("`{source}`")
        };
        let grant = BindGrant { source: real(&source), at, writable, masks, is_filtered };
        facts.push(
            Fact::grant(Grant::Bind(grant), format!("{can} {name} on the host"), bind.span)
                .drawn(does, name.replace('`', "")),
        );
    }
    if !is_bound && container.is_none() {
        let source = &workspace.source;
        let span =
            Some(source.span).filter(|_| source.anchor != Anchor::Repository || source.escapes());
        let text = format!("read a private clone of `{}`", source.value);
        facts.push(
            Fact::grant(Grant::Clone(real(source)), text, span)
                .drawn("works in", "a private clone"),
        );
    }
    facts
}

pub(super) fn patterns(workspace: &Workspace, real: Real, facts: &mut Vec<Fact>) {
    let Workspace { source, at: _, mode, only, hide, protect, submodules } = workspace;
    if *submodules {
        facts.push(Fact::exact("read the submodules".into(), mode.span));
    }
    if only.is_empty() {
        let all = Grant::Opening { list: "only", pattern: None, unless: Default::default() };
        facts.push(Fact::grant(all, "see the whole workspace", None));
    }
    // In `only` a plain pattern opens, and in the others one with `!`. The later one wins.
    for (list, patterns, can, does) in [
        ("only", only, "see", ""),
        ("hide", hide, "see", "hides"),
        ("protect", protect, "change", "protects"),
    ] {
        let opens = |pattern: &Spanned<String>| pattern.starts_with('!') != (list == "only");
        for (index, pattern) in patterns.iter().enumerate() {
            let (which, bare) = (Some(pattern.value.clone()), pattern.trim_start_matches('!'));
            if opens(pattern) {
                let unless = patterns[index..]
                    .iter()
                    .filter(|later| !opens(later))
                    .map(|later| later.value.clone());
                let grant = Grant::Opening { list, pattern: which, unless: unless.collect() };
                facts.push(Fact::grant(grant, format!("{can} `{bare}`"), pattern.span));
            } else if list != "only" {
                // A clone has its own `.git`, so a pattern for that matters only to a bind.
                let restriction = match bare.trim_start_matches('/').split('/').next() {
                    Some(".git") => Restriction::Mask(Mask {
                        path: real(source).join(bare),
                        is_readable: list == "protect",
                    }),
                    _ => Restriction::OneOf { kind: list, which },
                };
                facts.push(Fact::restriction(
                    restriction,
                    format!("{does} `{bare}`"),
                    pattern.span,
                ));
            }
        }
    }
}
