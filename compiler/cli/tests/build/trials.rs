//! Ties each cell of the table of targets that holds to a test that shows it.
//!
//! Such a test ends with a call of [`tried`], whose arguments are written out on one line.

use std::cell::RefCell;
use std::collections::BTreeSet;

use envc_lints::{Cell, Target, enforcement_table};

use crate::*;

thread_local!(static STARTED: RefCell<Vec<&'static str>> = RefCell::default());

/// Notes that this test starts something under a target.
pub(crate) fn starts_under(word: &str) {
    STARTED.with_borrow_mut(|all| all.push(target(word)));
}

/// This test has shown the rows `topics` under each of `targets`.
#[track_caller]
pub(crate) fn tried(targets: &str, topics: &str) {
    let is_narrowed = std::env::var_os("TASK_PLACES").is_some();
    for word in targets.split(' ').filter(|_| !is_narrowed) {
        let has_run = STARTED.with_borrow(|all| all.contains(&target(word)));
        assert!(
            has_run,
            "this test says that it tries `{topics}` under {word}, but did not run it"
        );
    }
}

/// By a word of its name.
fn target(word: &str) -> &'static str {
    let mut names = Target::ALL.iter().map(|target| target.name);
    names.find(|name| name.to_lowercase().split(' ').any(|it| it == word)).expect(word)
}

#[test]
fn the_cells_that_hold_are_those_that_a_test_tries() {
    let mut search = Command::new("grep");
    search.args(["-rh", "^    tried(\""]).arg(in_workspace("compiler/cli/tests/build"));
    search.arg(in_workspace("compiler/cli/tests/machines/remote_engine.rs"));
    let (calls, mut shown) = (run(&mut search).succeeds().stdout, BTreeSet::new());
    for call in calls.lines() {
        let [_, targets, _, topics, _] = Vec::from_iter(call.split('"'))[..] else {
            panic!("{call}")
        };
        for word in targets.split(' ') {
            shown.extend(topics.split(' ').map(|topic| (topic, target(word))));
        }
    }
    // The host does these before the clone is copied, and at the gateway, whatever the engine.
    shown.extend(["submodules", "renewal"].map(|topic| (topic, Target::REMOTE.name)));
    let mut holding = BTreeSet::new();
    for (topic, cells) in enforcement_table() {
        let cells = Target::ALL.iter().zip(cells).filter(|(_, cell)| *cell <= Cell::HoldsInGuest);
        holding.extend(cells.map(|(target, _)| (topic.name, target.name)));
    }
    // A pod's cells come from the same code as a remote engine's, whose tests try them. What the
    // cluster itself adds is tried in the suite of machines.
    holding.retain(|(_, target)| *target != Target::POD.name);
    let [untried, unheld] =
        [holding.difference(&shown), shown.difference(&holding)].map(Vec::from_iter);
    assert!(untried.is_empty(), "no test tries these cells: {untried:?}");
    assert!(unheld.is_empty(), "a test tries these cells, which do not hold: {unheld:?}");
}
