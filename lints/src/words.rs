//! What the words in a name or a scope suggest.

use std::borrow::Cow;

use envc_schema::model::{Credential, Privilege};

/// Whether a name, a host or a scope has one of these words, in any case.
pub(crate) fn has_word(text: &str, any_of: &[&str]) -> bool {
    words(text).any(|word| any_of.contains(&&*word))
}

/// The same, for a list that has spaces between its words.
pub(crate) fn has_listed(text: &str, list: &str) -> bool {
    // The search is much quicker than the split, and nearly always fails.
    let is_listed = |word: &str| match word {
        "" => false,
        _ => list.contains(word) && list.split(' ').any(|entry| entry == word),
    };
    words(text).any(|word| is_listed(&word))
}

/// In lower case.
fn words(text: &str) -> impl Iterator<Item = Cow<'_, str>> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).map(|word| {
        match word.bytes().any(|byte| byte.is_ascii_uppercase()) {
            true => Cow::Owned(word.to_ascii_lowercase()),
            false => Cow::Borrowed(word),
        }
    })
}

/// Whether every declared scope is one of reading.
pub(crate) fn only_reads(credential: &Credential) -> bool {
    let reads = |scope: &str| {
        has_word(scope, &["read", "readonly", "fetch"])
            && !has_word(scope, &["write", "push", "admin"])
    };
    !credential.scope.is_empty() && credential.scope.iter().all(|scope| reads(scope))
}

pub(crate) fn privilege_name(privilege: &Privilege) -> String {
    match privilege {
        Privilege::Privileged => "every privilege".into(),
        Privilege::Capability(name) => format!("the capability `{name}`"),
        Privilege::HostNamespace(namespace) => format!("the host's {namespace} namespace"),
        Privilege::SeccompUnconfined => "access to every system call".into(),
        Privilege::Device(path) => format!("the device `{path}`"),
    }
}
