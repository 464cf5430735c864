//! Which user and group ids this process may hand to a user namespace.

use std::fs;
use std::io;
use std::process::{Command, Stdio};

use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

/// Ids below this exist in the sandbox. It is the usual size of a subordinate range, and every
/// mode keeps to it so that a script sees the same everywhere.
pub(crate) const ID_COUNT: u32 = 65536;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ids {
    /// envc runs as root, and ids map to themselves.
    Host,
    /// The user is root inside, and the other ids come from `/etc/subuid` and `/etc/subgid`.
    Subordinate,
    /// The user is root inside, and other owners are only recorded.
    Single,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct IdRange {
    pub inside: u32,
    pub outside: u32,
    pub count: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IdMap {
    pub kind: Ids,
    pub users: Vec<IdRange>,
    pub groups: Vec<IdRange>,
}

impl IdMap {
    /// A map with real ids, if the machine's settings offer one.
    pub(crate) fn full() -> Option<Self> {
        if geteuid().is_root() {
            let all = vec![IdRange { inside: 0, outside: 0, count: ID_COUNT }];
            return Some(Self { kind: Ids::Host, users: all.clone(), groups: all });
        }
        let owners = [Some(geteuid().as_raw().to_string()), user_name()];
        let mut map = Self { kind: Ids::Subordinate, ..Self::single() };
        for (file, ranges) in [("/etc/subuid", &mut map.users), ("/etc/subgid", &mut map.groups)] {
            let outside = subordinate_range(&fs::read_to_string(file).ok()?, &owners)?;
            ranges.push(IdRange { inside: 1, outside, count: ID_COUNT - 1 });
        }
        Some(map)
    }

    pub(crate) fn single() -> Self {
        let own = |outside| vec![IdRange { inside: 0, outside, count: 1 }];
        Self { kind: Ids::Single, users: own(geteuid().as_raw()), groups: own(getegid().as_raw()) }
    }

    pub(crate) fn apply(&self, pid: u32) -> io::Result<()> {
        if self.kind == Ids::Single {
            fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
        }
        for (kind, ranges) in [("uid", &self.users), ("gid", &self.groups)] {
            let line =
                |range: &IdRange| format!("{} {} {}\n", range.inside, range.outside, range.count);
            let lines = String::from_iter(ranges.iter().map(line));
            if self.kind != Ids::Subordinate {
                fs::write(format!("/proc/{pid}/{kind}_map"), lines)?;
                continue;
            }
            let mut tool = Command::new(format!("new{kind}map"));
            tool.arg(pid.to_string()).args(lines.split_whitespace()).stderr(Stdio::null());
            if !tool.status()?.success() {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
        }
        Ok(())
    }
}

fn subordinate_range(table: &str, owners: &[Option<String>]) -> Option<u32> {
    table.lines().find_map(|line| {
        let [owner, start, count] = line.trim().split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_ours = owners.iter().flatten().any(|name| name == owner);
        (is_ours && count.parse::<u32>().ok()? >= ID_COUNT - 1).then(|| start.parse().ok())?
    })
}

/// From `/etc/passwd`, or else the environment; `newuidmap` has the last word either way.
pub(crate) fn user_name() -> Option<String> {
    let uid = geteuid().as_raw().to_string();
    let table = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let line = table.lines().find(|line| line.split(':').nth(2) == Some(&uid));
    line.and_then(|line| line.split(':').next()).map(Into::into).or(std::env::var("USER").ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_first_own_range_that_is_large_enough() {
        let table = "other:100000:65536\nme:200000:1000\n# note\n1000:300000:65536\r\n";
        let owners = [Some("1000".into()), Some("me".into())];
        assert_eq!(subordinate_range(table, &owners), Some(300_000));
        assert_eq!(subordinate_range(table, &[None, Some("me".into())]), None);
    }
}
