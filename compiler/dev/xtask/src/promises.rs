//! Adds a throw-away promise, and expects everything that enforces promises not to compile.
//!
//! Cargo stops at the first crate that fails. So each `match` that it names gets a wildcard, and
//! cargo runs again, until all compiles. Every file is then put back.

use std::collections::BTreeMap;
use std::fs;

use crate::{Result, cargo, workspace};

const PROMISE: &str = "schema/src/grants/promise.rs";
const START: &str = "pub enum Promise {";
/// Each file in these folders must fail, but for the [`SHARED`] ones.
const FOLDERS: [&str; 2] = ["lints/src/enforcement", "compiler/run/runner/src/runtime"];
const SHARED: [&str; 2] = ["table.rs", "monitored.rs"];
const FILES: [&str; 7] = [
    "compiler/build/emit/src/compose.rs",
    "compiler/build/emit/src/kubernetes.rs",
    "compiler/build/emit/src/sidecar.rs",
    "compiler/build/targets/src/bundle/limits.rs",
    "compiler/build/targets/src/firecracker.rs",
    "compiler/run/runner/src/host_plan.rs",
    "compiler/run/runner/src/probe/trials.rs",
];

pub(crate) fn run() -> Result {
    let mut originals = BTreeMap::new();
    let compiled = add_promise(&mut originals);
    originals.iter().try_for_each(|(file, text)| fs::write(workspace().join(file), text))?;
    compiled?;
    let mut expected = Vec::from(FILES.map(String::from));
    for folder in FOLDERS {
        for entry in fs::read_dir(workspace().join(folder))? {
            let name = entry?.file_name().display().to_string();
            expected.extend((!SHARED.contains(&&*name)).then(|| format!("{folder}/{name}")));
        }
    }
    originals.keys().filter(|file| *file != PROMISE).for_each(|file| println!("fails: {file}"));
    expected.retain(|file| !originals.contains_key(file));
    if expected.is_empty() {
        Ok(())
    } else {
        Err(format!("compiles: {}", expected.join(", ")).into())
    }
}

fn add_promise(originals: &mut BTreeMap<String, String>) -> Result {
    let mut edit = |file: &str, change: &dyn Fn(&str) -> String| {
        let text = fs::read_to_string(workspace().join(file))?;
        originals.entry(file.into()).or_insert(text.clone());
        fs::write(workspace().join(file), change(&text))
    };
    edit(PROMISE, &|text| text.replace(START, &format!("{START} ThrowAway,")))?;
    loop {
        let flags = ["--keep-going", "--message-format=short", "--", "--cap-lints=allow"];
        let output = cargo("clippy --locked --workspace").args(flags).output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        let places = errors.lines().filter(|line| line.contains("error[E0004]"));
        let places = Vec::from_iter(places.filter_map(|line| {
            let mut parts = line.split(':');
            Some((parts.next()?, parts.next()?.parse::<usize>().ok()?))
        }));
        if places.is_empty() {
            return if output.status.success() { Ok(()) } else { Err(errors.into()) };
        }
        for (file, number) in places {
            edit(file, &|text| {
                let mut lines = Vec::from_iter(text.lines().map(String::from));
                lines[number - 1] += " _ => unreachable!(),";
                lines.join("\n")
            })?;
        }
    }
}
