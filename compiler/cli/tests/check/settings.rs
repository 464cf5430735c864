//! Keeps the book's list of settings complete.

use super::*;

/// The names of variables that are whole string literals in `code`.
fn variables(code: &str) -> impl Iterator<Item = &str> {
    code.match_indices('"').filter_map(|(at, _)| {
        let name = code[at + 1..].split('"').next()?;
        let is_ours = name.starts_with("ENVC_") || name.starts_with("OTEL_");
        let is_name = name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
        (is_ours && is_name).then_some(name)
    })
}

#[test]
fn every_variable_and_every_node_of_the_configuration_is_listed() {
    let read = |path: &str| fs::read_to_string(in_workspace(path)).unwrap();
    let mut find = Command::new("find");
    find.current_dir(in_workspace("")).args(["compiler", "lints", "schema", "-name", "*.rs"]);
    let files = run(find.args(["!", "-path", "*/tests*", "!", "-path", "*/dev/*"])).succeeds();
    let mut names = BTreeSet::new();
    for text in files.stdout.lines().map(read) {
        names.extend(
            variables(text.split("#[cfg(test)]\nmod tests {").next().unwrap()).map(String::from),
        );
    }
    let kinds = envc_schema::settings::source_kinds();
    names.extend(kinds.into_iter().map(envc_schema::settings::source_variable));
    names.extend(envc_schema::settings::node_names().map(|node| format!("{node} ")));
    assert!(names.contains("ENVC_STORE") && names.contains("source "));

    let page = read("book/src/settings.md");
    // A name that ends with `_` is the start of several.
    let end = |name: &str| if name.ends_with(['_', ' ']) { "" } else { "`" };
    names.retain(|name| !page.contains(&format!("`{name}{}", end(name))));
    assert!(names.is_empty(), "add these to settings.md: {names:?}");
}
