//! A whole task, beside a bare container.

use std::process::{Command, Stdio};

use super::{SHORT_ROUNDS, Toolchain, in_turns, report, timed};
use crate::{Result, succeed};

pub(super) fn run(toolchain: &Toolchain) -> Result {
    succeed(&mut toolchain.envc("build --target archive --out ../out"))?;
    let envc = || timed(|| succeed(&mut toolchain.envc("run -- true")));
    let podman = |arguments: &str| {
        let mut podman = Command::new("podman");
        podman.arg("--root").arg(toolchain.folder.join("podman")).args([
            "--runtime",
            "runc",
            "--cgroup-manager",
            "cgroupfs",
        ]);
        succeed(
            podman.args(arguments.split(' ')).current_dir(&toolchain.folder).stdout(Stdio::null()),
        )
    };
    podman("load -q -i out/toolchain.tar")?;
    let run = "run --rm --pull never --network none --ulimit nofile=1024:1024 --ulimit nproc=4096:4096 localhost/envc:toolchain true";
    let container = || timed(|| podman(run));
    // The first of each unpacks the image.
    in_turns(1, [&envc, &container])?;
    let [ours, theirs] = in_turns(SHORT_ROUNDS, [&envc, &container])?;
    report("`run -- true`, 1,000 files", ours, "`podman run`, no files", theirs);
    podman("rmi --all")
}
