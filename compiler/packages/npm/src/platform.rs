//! A package's `os`, `cpu` and `libc` lists.

/// The processor as Node.js calls it.
pub(crate) fn cpu(architecture: &str) -> &str {
    if architecture == "amd64" { "x64" } else { architecture }
}

/// Whether a package is for Linux with glibc on this processor. `list` gives one of its fields.
pub(crate) fn fits(architecture: &str, list: impl Fn(&str) -> Vec<String>) -> bool {
    [("os", "linux"), ("cpu", cpu(architecture)), ("libc", "glibc")].iter().all(|(field, own)| {
        let list = list(field);
        let is_excluded = list.iter().any(|item| item.strip_prefix('!') == Some(own));
        let mut included = list.iter().filter(|item| !item.starts_with('!')).peekable();
        !is_excluded
            && (included.peek().is_none() || included.any(|item| item == own || item == "any"))
    })
}
