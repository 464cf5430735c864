//! What the words in a name or a scope suggest.

use envc_schema::model::Credential;

/// The lower-case words of a name, a host or a scope.
pub(crate) fn words(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).map(str::to_lowercase).collect()
}

pub(crate) fn has_word(text: &str, any_of: &[&str]) -> bool {
    words(text).iter().any(|word| any_of.contains(&word.as_str()))
}

/// Whether every declared scope is one of reading.
pub(crate) fn only_reads(credential: &Credential) -> bool {
    let reads = |scope: &str| {
        has_word(scope, &["read", "readonly", "fetch"])
            && !has_word(scope, &["write", "push", "admin"])
    };
    !credential.scope.is_empty() && credential.scope.iter().all(|scope| reads(scope))
}
