//! The book's table: what each target answers for an example of every promise.

use std::path::Path;

use envc_schema::grants::Promise;
use envc_schema::{Loader, MemoryFiles, Repository, Sources, Spanned};

use super::{Cell, Target, Topic};

/// The table's rows come in the order of these lines.
const EXAMPLES: &str = r#"envc 1
environment vm {
    isolation vm
    privileges { privileged; device "/dev/kvm" }
    command sh; env NAME="value"; user root
    network { allow "a.example"; deny "b.example"; forward db host="db.example:1" port=1; publish 2 }
    credential key { from command="mint"; expose env=KEY; ttl "1h" }
    workspace { only src; hide keys; protect ci }
}
environment bind {
    workspace mode=bind
}
environment clone {
    workspace { submodules #true }
    mount "data" at="/data"
    mount "cache" at="/cache" writable=#true
    keep "~/notes"; handoff branch="work/{task}" { collect out }
    login agent { keep "~/.agent/token"; host "a.example" }; instructions "~/AGENTS.md"
    service db { run "serve" }; setup "make"
    audit network=#true commands=#true reads=#true
    resources memory="1GiB" cpus=1 processes=100 shm="1GiB" disk="1GiB" timeout="1h"
}
"#;

/// Each topic, with a cell for each of [`Target::ALL`]: the weakest among the topic's promises.
pub fn enforcement_table() -> Vec<(Topic, Vec<Cell>)> {
    let mut rows: Vec<(Topic, Vec<Cell>)> = Vec::new();
    for promise in examples() {
        let cells = Target::ALL.iter().map(|target| (target.holds)(&promise));
        match rows.iter_mut().find(|(topic, _)| *topic == Topic::of(&promise)) {
            Some((_, row)) => row.iter_mut().zip(cells).for_each(|(old, new)| *old = new.max(*old)),
            None => rows.push((Topic::of(&promise), cells.collect())),
        }
    }
    rows
}

fn examples() -> Vec<Promise> {
    let (path, mut files) = (Path::new("/envc.kdl"), MemoryFiles::default());
    files.write(path, EXAMPLES);
    let loader = Loader { repository: &Repository { files: &files, root: "/".into() }, rules: &[] };
    let definition = loader.definition(path, &mut Sources::default()).expect("valid examples");
    let mut all: Vec<(bool, Spanned<Promise>)> = Vec::new();
    for each in &definition.environments {
        all.extend(each.grants().promises.into_iter().map(|it| (it.span == each.name.span, it)));
    }
    all.sort_by_key(|(is_default, promise)| (*is_default, promise.span.start));
    all.into_iter().map(|(_, promise)| promise.value).collect()
}

#[test]
fn every_promise_of_a_definition_has_an_example() {
    let source = include_str!("../../../schema/src/grants/promise.rs");
    let variants = source.split_once("pub enum Promise {").unwrap().1.split("\n}").next().unwrap();
    let name = |text: &str| text.trim().split(['(', ',', ' ']).next().unwrap().to_owned();
    let shown = Vec::from_iter(examples().iter().map(|promise| name(&format!("{promise:?}"))));
    let names = variants.lines().map(name).filter(|it| it.starts_with(char::is_uppercase));
    // No definition makes that one.
    assert_eq!(Vec::from_iter(names.filter(|it| !shown.contains(it))), ["Confine"]);
}
