//! The scopes, such as `@acme`, that a guest may not look up in a source, since another registry has them.
//!
//! They are kept in the fragment of the source's address, which no server sees, so that they reach
//! every gateway that is given the address.

use percent_encoding::percent_decode_str;
use url::Url;

/// A server and each proxy before it may decode once.
const MOST_DECODINGS: usize = 4;
const START: &str = "without=";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ClosedScopes(Vec<String>);

impl ClosedScopes {
    pub(crate) fn of(source: &Url) -> Self {
        let list = source.fragment().and_then(|text| text.strip_prefix(START));
        Self(list.into_iter().flat_map(|list| list.split(',')).map(String::from).collect())
    }

    /// The scope that a request's path names, if it is one of these.
    pub(crate) fn scope_in(&self, path: &str) -> Option<&str> {
        let decode = |path: String, _| percent_decode_str(&path).decode_utf8_lossy().to_lowercase();
        let path = (0..MOST_DECODINGS).fold(path.into(), decode).replace('\\', "/");
        self.0.iter().map(String::as_str).find(|scope| path.split('/').any(|part| part == *scope))
    }
}

/// Has each gateway that is given `source` refuse requests for `scopes`.
pub fn close_scopes(source: &mut Url, scopes: &[String]) {
    if !scopes.is_empty() {
        source.set_fragment(Some(&format!("{START}{}", scopes.join(","))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_scope_is_found_in_every_spelling_and_no_other_is() {
        let mut source = Url::parse("https://npm.example/").unwrap();
        close_scopes(&mut source, &["@user".into(), "@project".into()]);
        let closed = ClosedScopes::of(&source);
        for path in [
            "/@user%252fa",
            "/%40Project%2Fa",
            "/@user/a/-/a-1.tgz",
            "/-/package/@user%2fa/dist-tags",
        ] {
            assert!(closed.scope_in(path).is_some(), "{path}");
        }
        let open = ["/@public/a", "/user", "/@users/a"];
        assert_eq!(open.map(|path| closed.scope_in(path)), [None; 3]);
    }
}
