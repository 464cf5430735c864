//! Solving with the indexes on disk, beside apt.

use std::fs;
use std::process::Stdio;

use super::{Toolchain, in_turns, race, shell, timed};
use crate::{Result, succeed};

/// The same three suites from the machine's own mirrors, with nothing installed. apt keeps the
/// indexes unpacked, and a cache of them.
const SET_UP_APT: &str = r#"mkdir -p lists/partial archives/partial none; : > status
    mirror() { apt-get indextargets --format '$(REPO_URI) $(LABEL)' | sed -n "s/ $1\$//p" | head -n 1; }
    for line in "$(mirror Debian) trixie" "$(mirror Debian) trixie-updates" "$(mirror Debian-Security) trixie-security"; do
        echo "deb [trusted=yes check-valid-until=no] $line main"
    done > sources.list
    printf '%s "%s";\n' Dir::State "$PWD" Dir::State::status "$PWD/status" Dir::Cache "$PWD" \
        Dir::Cache::pkgcache pkgcache.bin Dir::Cache::srcpkgcache srcpkgcache.bin \
        Dir::Etc::sourcelist "$PWD/sources.list" Dir::Etc::sourceparts "$PWD/none" APT::Sandbox::User root \
        Acquire::GzipIndexes false Acquire::Languages none APT::Install-Recommends false > apt.conf
    apt-get -c apt.conf -qq update 2> /dev/null"#;
const SIMULATE: &str = "exec apt-get -c apt.conf install --simulate '?essential' \
    apt git curl ca-certificates python3 python3-venv build-essential ripgrep jq";

pub(super) fn run(toolchain: &Toolchain) -> Result {
    let (project, apt) = (toolchain.repository("locking", 0, "")?, toolchain.fresh("apt")?);
    succeed(&mut shell(SET_UP_APT, &apt))?;
    let envc = || {
        fs::remove_file(project.join("envc.lock"))?;
        toolchain.time(&project, "lock")
    };
    let peer = || timed(|| succeed(shell(SIMULATE, &apt).stdout(Stdio::null())));
    in_turns(1, [&envc, &peer])?;
    race("`lock`, indexes on disk", &envc, "`apt-get install --simulate`", &peer, 7)
}
