//! How long the slowest refusals take. The inputs are those of the tests.

use super::{Toolchain, output};
use crate::{Result, cargo, workspace};

pub(super) fn run(_: &Toolchain) -> Result {
    let mut tests = cargo("test --locked --workspace --test=build -- limits::");
    tests.args(["--show-output", "--test-threads=1"]);
    let printed = output(tests.env("ENVC_TIMED", workspace().join("target/release/envc")))?;
    for line in printed.lines().filter_map(|line| line.strip_prefix("| ")) {
        println!("| Refusing: {line} | | |");
    }
    Ok(())
}
