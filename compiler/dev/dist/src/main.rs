//! The second half of `cargo xtask dist`: packs the program that it built.
#![allow(clippy::print_stdout, reason = "a developer's tool")]

use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::OS;
use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const GLIBC: &str = "The GNU C Library is linked statically, under the GNU LGPL 2.1 or later. \
    To link another copy, build envc from its source.";

fn main() -> Result<(), Box<dyn Error>> {
    let [_, program, folder] = &Vec::from_iter(std::env::args())[..] else {
        return Err("run `cargo xtask dist`".into());
    };
    let (program, folder) = (Path::new(program), Path::new(folder));
    let paths = if OS == "linux" {
        envc_dist::write(program, &format!("\n{GLIBC}{}", notices("")?), folder)?.to_vec()
    } else {
        vec![envc_dist::write_small(program, &notices(" --no-default-features")?, OS, folder)?]
    };
    for path in paths {
        println!("{}", path.display());
    }
    Ok(())
}

/// Each licence text of the crates in envc once, after the names of those that have it.
fn notices(features: &str) -> Result<String, Box<dyn Error>> {
    let cargo = |words: &str| envc_dist::output(Command::new(env!("CARGO")).args(words.split(' ')));
    let linked = String::from_utf8(cargo(&format!(
        "tree --locked -p envc -e normal --prefix none{features}"
    ))?)?;
    let linked = BTreeSet::from_iter(linked.lines());
    let metadata = cargo("metadata --locked --format-version 1 --filter-platform host-tuple")?;
    let metadata: Value = serde_json::from_slice(&metadata)?;

    let mut users = BTreeMap::<String, BTreeSet<String>>::new();
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let [name, version, licence, manifest] = ["name", "version", "license", "manifest_path"]
            .map(|key| package[key].as_str().unwrap_or_default());
        let name = format!("{name} v{version}");
        if linked.contains(&*name) {
            let mut texts = licence_files(Path::new(manifest).parent().ok_or("no folder")?, 2);
            texts.extend(texts.is_empty().then(|| format!("Licensed under {licence}.")));
            texts
                .into_iter()
                .for_each(|text| _ = users.entry(text).or_default().insert(name.clone()));
        }
    }
    let section = |(text, names)| format!("\n\n== {}\n\n{text}", Vec::from_iter(names).join(", "));
    Ok(format!("{}\n", String::from_iter(users.into_iter().map(section))))
}

/// Those of bundled C libraries lie one folder down.
fn licence_files(folder: &Path, depth: usize) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().filter(|_| depth > 0);
    let texts = |entry: fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().to_uppercase();
        let is_licence = ["LICEN", "COPYING", "NOTICE"].iter().any(|start| name.starts_with(start));
        let own = is_licence.then(|| fs::read_to_string(entry.path()).ok()).flatten();
        own.map(|text| text.trim().into())
            .into_iter()
            .chain(licence_files(&entry.path(), depth - 1))
    };
    entries.flat_map(texts).collect()
}
