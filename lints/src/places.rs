//! Compares host paths by what they name, not by how they are spelled.

use std::sync::LazyLock;

use envc_schema::model::{Anchor, HostPath};

/// Folders whose entries are people's homes.
const HOME_PARENTS: &[&str] =
    &["/home", "/Users", "/var/home", "/mnt/c/Users", "/host_mnt/Users", "/c/Users", "C:/Users"];

const ALIASES: &[(&str, &str)] = &[
    ("/System/Volumes/Data", "/"),
    ("/run/desktop/mnt/host", "/mnt"),
    ("/private/etc", "/etc"),
    ("/private/var", "/var"),
    ("/private/tmp", "/tmp"),
    ("/var/run", "/run"),
    ("/root", "~"),
    ("/var/root", "~"),
    ("$XDG_RUNTIME_DIR", "/run/user/$UID"),
    ("$XDG_CONFIG_HOME", "~/.config"),
    ("$XDG_CACHE_HOME", "~/.cache"),
    ("$XDG_DATA_HOME", "~/.local/share"),
    ("$XDG_STATE_HOME", "~/.local/state"),
    ("$CARGO_HOME", "~/.cargo"),
    ("$DOCKER_CONFIG", "~/.docker"),
    ("$GNUPGHOME", "~/.gnupg"),
    ("$KUBECONFIG", "~/.kube/config"),
    ("$XAUTHORITY", "~/.Xauthority"),
    ("$APPDATA", "~/AppData/Roaming"),
    ("$LOCALAPPDATA", "~/AppData/Local"),
    ("$HOMEPATH", "~"),
    ("$CLAUDE_CONFIG_DIR", "~/.claude"),
    ("$CODEX_HOME", "~/.codex"),
    ("$TMPDIR", "/tmp"),
];

static ALIAS_PATHS: LazyLock<Vec<(HostPath, HostPath)>> =
    LazyLock::new(|| ALIASES.iter().map(|(alias, real)| (place(alias), place(real))).collect());
static HOME_PARENT_PATHS: LazyLock<Vec<HostPath>> =
    LazyLock::new(|| HOME_PARENTS.iter().copied().map(place).collect());

/// A path from one of the tables of the rules.
pub(crate) fn place(text: &str) -> HostPath {
    HostPath::parse(text, &HostPath::new(Anchor::Repository))
}

/// The paths of a table's list. Each starts with `/` or `~`, so they may hold spaces.
pub(crate) fn places(list: &str) -> impl Iterator<Item = HostPath> {
    let mut paths: Vec<String> = Vec::new();
    for word in list.split_whitespace() {
        match paths.last_mut() {
            Some(last) if !word.starts_with(['/', '~']) => *last += &format!(" {word}"),
            _ => paths.push(word.into()),
        }
    }
    paths.into_iter().map(|path| place(&path))
}

/// Whether a device gives a whole disk or the machine's memory.
pub(crate) fn is_raw_device(path: &str) -> bool {
    let starts = "sd hd vd xvd nvme mmcblk md dm- loop mapper disk block root mem kmem port";
    path.strip_prefix("/dev/")
        .is_some_and(|name| starts.split(' ').any(|start| name.starts_with(start)))
}

/// The one spelling of a path that does not start at the repository. Every home becomes `~`.
pub(crate) fn canonical(path: &HostPath) -> HostPath {
    let mut path = path.clone();
    for (alias, real) in ALIAS_PATHS.iter() {
        if let Some(rest) = strip(&path, alias) {
            path = real.join(&rest.join("/"));
        }
    }
    if path.anchor == Anchor::Home && path.escapes() {
        return canonical(&place("/home/$USER").join(&path.parts.join("/")));
    }
    for parent in HOME_PARENT_PATHS.iter() {
        if let Some([user, rest @ ..]) = strip(&path, parent)
            && !["Shared", "linuxbrew"].contains(&user.as_str())
        {
            return place("~").join(&rest.join("/"));
        }
    }
    if let Some([_, rest @ ..]) = strip(&path, &place("/run/user")) {
        return place("/run/user/$UID").join(&rest.join("/"));
    }
    path
}

/// The way down from `outer` to `inner`, both canonical. Empty if they are the same.
pub(crate) fn descent(outer: &HostPath, inner: &HostPath) -> Option<Vec<String>> {
    if let Some(rest) = strip(inner, outer) {
        return Some(rest.to_vec());
    }
    if inner.anchor != Anchor::Home || outer.parts.len() > 3 {
        return None;
    }
    HOME_PARENT_PATHS
        .iter()
        .find_map(|parent| Some([strip(parent, outer)?, &["$USER".into()], &inner.parts].concat()))
}

/// The folder that the first `depth` parts of `path` name.
pub(crate) fn ancestor(path: &HostPath, depth: usize) -> HostPath {
    HostPath { anchor: path.anchor.clone(), parts: path.parts[..depth].to_vec() }
}

pub(crate) fn contains(outer: &HostPath, inner: &HostPath) -> bool {
    descent(outer, inner).is_some()
}

/// Case is ignored, since a definition is shared with hosts that ignore it.
fn strip<'a>(path: &'a HostPath, prefix: &HostPath) -> Option<&'a [String]> {
    let (start, rest) = path.parts.split_at_checked(prefix.parts.len())?;
    let is_same = path.anchor == prefix.anchor
        && start.iter().zip(&prefix.parts).all(|(a, b)| a.eq_ignore_ascii_case(b));
    (is_same && rest.first().is_none_or(|part| part != "..")).then_some(rest)
}

/// Whether the guest path `inner` is `outer` or below it.
pub(crate) fn is_within(inner: &str, outer: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub(crate) fn file_name(path: &HostPath) -> String {
    path.parts.last().map(|name| name.to_lowercase()).unwrap_or_default()
}
