//! Compares host paths by what they name, not by how they are spelled.

use std::borrow::Cow;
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
static USERS_RUNTIMES: LazyLock<HostPath> = LazyLock::new(|| place("/run/user"));

/// The folders of the root in which a path can have another spelling.
static RESPELLED_FOLDERS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let aliases = ALIAS_PATHS.iter().map(|(alias, _)| alias);
    let all = aliases.chain(HOME_PARENT_PATHS.iter()).chain([&*USERS_RUNTIMES]);
    let from_root = all.filter(|path| path.anchor == Anchor::Root);
    let mut names = Vec::from_iter(from_root.filter_map(|path| path.parts.first().cloned()));
    names.sort();
    names.dedup();
    names
});

/// Whether the first folder of `path` shows that no alias and no folder of homes bears on it.
fn is_plain(path: &HostPath) -> bool {
    let is_respelled =
        |name: &String| RESPELLED_FOLDERS.iter().any(|it| it.eq_ignore_ascii_case(name));
    path.anchor == Anchor::Root && path.parts.first().is_some_and(|name| !is_respelled(name))
}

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
    as_canonical(path).into_owned()
}

/// The same, without a copy of a path that is canonical already, as most are.
pub(crate) fn as_canonical(path: &HostPath) -> Cow<'_, HostPath> {
    let mut path = Cow::Borrowed(path);
    // No alias starts at `~`.
    if (path.anchor == Anchor::Home && !path.escapes()) || is_plain(&path) {
        return path;
    }
    for (alias, real) in ALIAS_PATHS.iter() {
        if let Some(rest) = strip(&path, alias) {
            path = Cow::Owned(real.join(&rest.join("/")));
        }
    }
    if path.anchor == Anchor::Home && path.escapes() {
        return Cow::Owned(canonical(&place("/home/$USER").join(&path.parts.join("/"))));
    }
    for parent in HOME_PARENT_PATHS.iter() {
        if let Some([user, rest @ ..]) = strip(&path, parent)
            && !["Shared", "linuxbrew"].contains(&user.as_str())
        {
            return Cow::Owned(HostPath::new(Anchor::Home).join(&rest.join("/")));
        }
    }
    if let Some([user, rest @ ..]) = strip(&path, &USERS_RUNTIMES)
        && (user != "$UID" || !path.parts.starts_with(&USERS_RUNTIMES.parts))
    {
        return Cow::Owned(place("/run/user/$UID").join(&rest.join("/")));
    }
    path
}

/// The way down from `outer` to `inner`, both canonical. Empty if they are the same.
pub(crate) fn descent(outer: &HostPath, inner: &HostPath) -> Option<Vec<String>> {
    as_descent(outer, inner).map(Cow::into_owned)
}

/// The same, without a copy of the parts that `inner` has.
pub(crate) fn as_descent<'a>(outer: &HostPath, inner: &'a HostPath) -> Option<Cow<'a, [String]>> {
    if let Some(rest) = strip(inner, outer) {
        return Some(Cow::Borrowed(rest));
    }
    let parts: Vec<String> =
        [down_to_homes(outer, inner)?, &["$USER".into()], &inner.parts].concat();
    Some(Cow::Owned(parts))
}

/// The way down from `outer` to a folder of homes, if `inner` is in a home.
fn down_to_homes(outer: &HostPath, inner: &HostPath) -> Option<&'static [String]> {
    if inner.anchor != Anchor::Home || outer.parts.len() > 3 || is_plain(outer) {
        return None;
    }
    HOME_PARENT_PATHS.iter().find_map(|parent| strip(parent, outer))
}

/// The folder that the first `depth` parts of `path` name.
pub(crate) fn ancestor(path: &HostPath, depth: usize) -> HostPath {
    HostPath { anchor: path.anchor.clone(), parts: path.parts[..depth].to_vec() }
}

pub(crate) fn contains(outer: &HostPath, inner: &HostPath) -> bool {
    strip(inner, outer).is_some() || down_to_homes(outer, inner).is_some()
}

/// Case is ignored, since a definition is shared with hosts that ignore it.
#[inline]
fn strip<'a>(path: &'a HostPath, prefix: &HostPath) -> Option<&'a [String]> {
    if path.anchor != prefix.anchor {
        return None;
    }
    let (start, rest) = path.parts.split_at_checked(prefix.parts.len())?;
    let is_same = start.iter().zip(&prefix.parts).all(|(a, b)| a.eq_ignore_ascii_case(b));
    (is_same && rest.first().is_none_or(|part| part != "..")).then_some(rest)
}

/// Whether the guest path `inner` is `outer` or below it.
pub(crate) fn is_within(inner: &str, outer: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub(crate) fn file_name(path: &HostPath) -> String {
    path.parts.last().map(|name| name.to_lowercase()).unwrap_or_default()
}

#[cfg(test)]
#[test]
fn no_shortcut_leaves_a_path_in_another_spelling() {
    assert!(ALIAS_PATHS.iter().all(|(alias, _)| alias.anchor != Anchor::Home));
    for text in ["/run/user/$UID/bus", "/RUN/User/$UID/bus", "/var/run/user/1000/bus"] {
        assert_eq!(canonical(&place(text)), place("/run/user/$UID/bus"));
    }
    assert!(is_plain(&place("/srv/root")) && !is_plain(&place("/")));
    assert_eq!(canonical(&place("/USERS/sam/.ssh")), place("~/.ssh"));
    assert_eq!(canonical(&place("~/../sam/.ssh")), place("~/.ssh"));
}
