//! Persistent state and build inputs.

mod build_input_unverified;
mod image_unpinned;
mod persistent_agent_state;
mod shared_writable_cache;

use crate::rules::prelude::*;

pub(super) const FAMILY: Family = Family {
    title: "Persistent state and build inputs",
    rules: &[
        persistent_agent_state::RULE,
        shared_writable_cache::RULE,
        image_unpinned::RULE,
        build_input_unverified::RULE,
    ],
};

/// A hit for each writable mount or named volume that keeps `path` of the guest, which holds `what`.
fn outliving(cx: &Context, path: &str, what: &str) -> Vec<Hit> {
    let overlaps = |at: &str| {
        let at = from_home(at);
        is_within(path, &at) || is_within(&at, path)
    };
    lasting(cx).filter(|(_, at, _)| overlaps(at)).map(|place| left_in(place, what)).collect()
}

/// The cause, the place in the guest and the name of all writable storage that outlives the guest.
fn lasting<'a>(cx: &Context<'a>) -> impl Iterator<Item = (Span, &'a String, String)> {
    let binds = cx.binds.all.iter().filter(|bind| bind.writable && !bind.is_workspace);
    let volumes = cx.each(|container| &container.volumes).iter().filter(|volume| volume.writable);
    let volumes = volumes.filter_map(|volume| match &volume.kind {
        VolumeKind::Named { name, .. } => Some((volume.span, &volume.at, name.clone())),
        _ => None,
    });
    binds.map(|bind| (bind.cause, &bind.at, bind.written.to_string())).chain(volumes)
}

fn left_in((span, at, name): (Span, &String, String), what: &str) -> Hit {
    Hit::new(span, format!("the agent can leave {what} in `{at}` for later tasks"))
        .on(at)
        .on(name)
        .then(Edge::Writes, at)
        .then(Edge::RunBy, "later tasks")
}

/// A guest path with `~` for any user's home, since an image's user is often not known.
fn from_home(at: &str) -> String {
    // Most paths are in no home, and need not be parsed.
    if !["home", "root", "~"].iter().any(|name| at.contains(name)) {
        return at.into();
    }
    match place(at).parts.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["home"] => "~".into(),
        ["root", ref rest @ ..] | ["home", _, ref rest @ ..] => [&["~"], rest].concat().join("/"),
        _ => at.into(),
    }
}
