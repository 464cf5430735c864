//! Tests of the language, through the loader.

mod composition;
mod text;
mod values;

use std::path::Path;

use crate::model::{Definition, Environment};
use crate::{Loader, MemoryFiles, Problem, Repository, Sources};

const FULL: &str = include_str!("full.kdl");

/// The same numbers on every run, from a seed.
#[derive(Default)]
pub(crate) struct Random(pub u64);

impl Random {
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % limit
    }
}

fn checkout(definition: impl Into<Vec<u8>>) -> MemoryFiles {
    let mut files = MemoryFiles::default();
    files.write("/repo/.git/HEAD", "");
    files.write("/repo/envc.kdl", definition);
    files.write("/repo/platform/shared.envc.kdl", "envc 1\ntemplate editor { image { apt vim } }");
    files
}

fn load(files: &MemoryFiles) -> (Result<Definition, Vec<Problem>>, Sources) {
    let repository = Repository::around(files, Path::new("/repo"));
    let loader = Loader { repository: &repository, rules: &["egress-host-or-lan"] };
    let mut sources = Sources::new("/repo");
    (loader.definition(Path::new("/repo/envc.kdl"), &mut sources), sources)
}

fn wrap(body: &str) -> String {
    format!("envc 1\nenvironment agent {{\n{body}\n}}\n")
}

fn environment(text: impl Into<Vec<u8>>) -> Environment {
    load(&checkout(text)).0.unwrap().environments.remove(0)
}

/// Each mistake as the text that it points at, and its message.
fn mistakes(files: &MemoryFiles) -> Vec<String> {
    let (result, sources) = load(files);
    let describe = |problem: Problem| {
        format!("{} <- {}", sources.text(problem.span.unwrap()), problem.message)
    };
    result.err().unwrap_or_default().into_iter().map(describe).collect()
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let found = mistakes(&checkout(text));
    assert!(found.len() == 1 && found[0].contains(expected), "{text:.200}\ngave {found:#.300?}");
}

#[test]
fn json_schema_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("envc.schema.json");
    if std::env::var_os("ENVC_BLESS").is_some() {
        std::fs::write(&path, crate::json_schema()).unwrap();
    }
    let stored = std::fs::read_to_string(path).unwrap_or_default();
    assert!(stored == crate::json_schema(), "stale: run the tests with ENVC_BLESS=1");
}
