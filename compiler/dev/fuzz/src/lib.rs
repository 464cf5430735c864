//! What must hold for any input, for each of envc's own parsers.
//!
//! `cargo xtask fuzz` searches for an input that breaks it, and saves that in `findings/TARGET`.
//! The tests run every seed and every finding.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a panic is how a target reports")]

mod checked;
mod debian;
mod gateway;
mod layers;
mod project_files;

pub use checked::{COMPOSE, DEFINITION, DEVCONTAINER, DOCKERFILE};
pub use debian::DEBIAN;
pub use gateway::GATEWAY;
pub use layers::LAYERS;
pub use project_files::PROJECT_FILES;

pub struct Target {
    /// Panics if the input shows a fault.
    pub run: fn(&[u8]),
    /// Where the search starts.
    seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Writes the seeds into the folder that `FUZZ_CORPUS` names.
    pub fn sow(&self) {
        let Some(corpus) = std::env::var_os("FUZZ_CORPUS") else { return };
        for (number, seed) in (self.seeds)().iter().enumerate() {
            let path = std::path::Path::new(&corpus).join(format!("seed-{number}"));
            std::fs::write(path, seed).unwrap();
        }
    }
}

#[macro_export]
macro_rules! target {
    ($name:ident) => {
        libfuzzer_sys::fuzz_target!(init: $crate::$name.sow(), |bytes: &[u8]| {
            ($crate::$name.run)(bytes)
        });
    };
}

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}

#[test]
fn every_seed_and_finding_passes() {
    let targets = [
        ("compose", COMPOSE),
        ("debian", DEBIAN),
        ("definition", DEFINITION),
        ("devcontainer", DEVCONTAINER),
        ("dockerfile", DOCKERFILE),
        ("gateway", GATEWAY),
        ("layers", LAYERS),
        ("project_files", PROJECT_FILES),
    ];
    let findings = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("findings");
    for (name, Target { run, seeds }) in targets {
        assert!(!seeds().is_empty());
        seeds().iter().for_each(|seed| run(seed));
        for file in std::fs::read_dir(findings.join(name)).into_iter().flatten() {
            let path = file.unwrap().path();
            let passed = std::panic::catch_unwind(|| run(&std::fs::read(&path).unwrap()));
            assert!(passed.is_ok(), "{}", path.display());
        }
    }
}
