//! What a folder's name says about the files in it.

use std::ffi::OsStr;
use std::path::Path;

const FIXTURES_AND_VENDORED: &str = "fixtures fixture __fixtures__ test-fixtures test_fixtures \
    testdata test-data test_data vendor vendored _vendor third_party third-party thirdparty \
    node_modules site-packages .venv";
const TESTS: &str = "test tests __tests__ spec";
const OF_TOOLS: &str = ".devcontainer .claude .codex .gemini .cursor .opencode .vscode .github \
    .agents .copilot .roo .amazonq .kiro";

/// Whether the file at `relative`, a path from where a search starts, is test data or somebody
/// else's code, and so no part of the project's own setup.
pub fn is_left_out(relative: &Path) -> bool {
    // A KDL definition beside the tests is more likely the environment that runs them.
    let is_kdl = relative.extension().is_some_and(|extension| extension == "kdl");
    let folders = relative.parent().into_iter().flatten();
    // A skill or a devcontainer may have any name.
    let mut folders = folders.take_while(|name| !is_of_tool(name));
    folders.any(|name| is_fixture_or_vendored(name) || (!is_kdl && is_among(name, TESTS)))
}

pub(crate) fn is_fixture_or_vendored(name: &OsStr) -> bool {
    is_among(name, FIXTURES_AND_VENDORED)
}

/// Whether an agent, an editor or CI keeps its settings in a folder of this name.
pub(crate) fn is_of_tool(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") && is_among(name, OF_TOOLS)
}

fn is_among(name: &OsStr, list: &str) -> bool {
    list.split(' ').any(|listed| name.eq_ignore_ascii_case(listed))
}
