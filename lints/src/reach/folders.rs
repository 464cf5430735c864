//! The folders of the host that are bound.

use std::sync::LazyLock;

use envc_schema::model::{Anchor, HostPath, Severity};

use super::{Edge, Path};
use crate::binds::Bind;
use crate::context::Context;
use crate::places::{contains, is_raw_device, place};

pub(crate) struct Folder<'a> {
    pub bind: &'a Bind,
    pub is_system: bool,
    /// What it is, if it takes in all of the home or of the settings there.
    pub home: Option<&'static str>,
}

const HOME: [(&str, &str); 2] =
    [("~", "your whole home folder"), ("~/.config", "the settings of all your programs")];
/// Not to be mounted whole.
const WHOLE: &str =
    "/etc /proc /sys /dev /boot /usr /var /var/lib /bin /sbin /lib /private C:/Windows";
/// Not to be written in any part.
const NO_WRITES: &str = "/etc /proc /sys /boot /usr /bin /sbin /lib /lib64 /nix /snap \
    /opt/homebrew \
    /home/linuxbrew /Applications /Library C:/Windows";
/// Not to be seen in any part.
const NO_READS: &str = "/var/lib/docker /var/lib/containerd /var/lib/containers /var/lib/kubelet \
    ~/.local/share/containers ~/.local/share/docker /etc/shadow /etc/gshadow /etc/ssl/private \
    /proc/kcore /run/secrets /dev/input /dev/pts";

/// The system's folders come first.
pub(super) fn find<'a>(cx: &Context<'a>) -> Vec<Path<Folder<'a>>> {
    let mut all = Vec::from_iter(cx.binds.all.iter().map(|bind| {
        let home = HOME.iter().find(|(folder, _)| contains(&bind.source, &place(folder)));
        let folder = Folder { bind, is_system: is_system(cx, bind), home: home.map(|it| it.1) };
        let risk = (folder.is_system || home.is_some()).then_some(Severity::Error);
        let edge = if bind.writable { Edge::Writes } else { Edge::Reads };
        Path { risk, ..Path::new(bind.cause, folder).on(&bind.written).on(&bind.at) }
            .then(edge, &bind.at)
            .then(Edge::Is, format!("{} on the host", bind.written))
    }));
    all.sort_by_key(|path| !path.to.is_system);
    all
}

fn is_system(cx: &Context, bind: &Bind) -> bool {
    let source = &bind.source;
    static LISTS: LazyLock<[Vec<HostPath>; 4]> = LazyLock::new(|| {
        [WHOLE, "/proc", NO_READS, NO_WRITES]
            .map(|list| list.split_whitespace().map(place).collect())
    });
    let [whole, processes, no_reads, no_writes] = &*LISTS;
    let is_inside = |list: &[HostPath]| list.iter().any(|it| contains(it, source));
    let is_whole = (source.parts.is_empty()
        && matches!(source.anchor, Anchor::Root | Anchor::Drive(_)))
        || bind.absolute == place("/root")
        || (bind.writable && ["/opt", "/dev/shm"].map(place).contains(source))
        || whole.iter().any(|entry| contains(source, entry));
    let is_process = is_inside(processes)
        && source.parts.get(1).is_some_and(|name| name == "self" || name.parse::<u32>().is_ok());
    let is_sensitive = is_process || is_inside(no_reads) || is_raw_device(&source.to_string());
    // A checkout may well live in `/usr/src`.
    is_whole
        || (!cx.is_in_repository(bind) && (is_sensitive || (bind.writable && is_inside(no_writes))))
}
