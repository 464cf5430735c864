//! What the words in a name or a scope suggest.

use envc_schema::model::{Credential, Privilege};

/// Whether a name, a host or a scope has one of these words, in any case.
pub(crate) fn has_word(text: &str, any_of: &[&str]) -> bool {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric());
    words.any(|word| any_of.contains(&word.to_lowercase().as_str()))
}

/// The same, for a list that has spaces between its words.
pub(crate) fn has_listed(text: &str, list: &str) -> bool {
    has_word(text, &Vec::from_iter(list.split(' ')))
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
