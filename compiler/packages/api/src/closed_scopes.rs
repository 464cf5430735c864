//! The npm scopes that a guest may not look up in a source, since another registry has them.
//!
//! They are kept in the fragment of the source's address, which no server sees, so that they reach
//! every gateway that is given the address.

use percent_encoding::percent_decode_str;
use url::Url;

/// A server and each proxy before it may decode once.
const MOST_DECODINGS: usize = 4;
const START: &str = "without=";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClosedScopes(Vec<String>);

impl ClosedScopes {
    pub fn of(source: &Url) -> Self {
        let list = source.fragment().and_then(|text| text.strip_prefix(START));
        Self(list.into_iter().flat_map(|list| list.split(',')).map(String::from).collect())
    }

    /// The scope that a request's path names, if it is one of these.
    pub fn scope_in(&self, path: &str) -> Option<&str> {
        let decode = |path: String, _| percent_decode_str(&path).decode_utf8_lossy().to_lowercase();
        let path = (0..MOST_DECODINGS).fold(path.into(), decode).replace('\\', "/");
        self.0.iter().map(String::as_str).find(|scope| path.split('/').any(|part| part == *scope))
    }

    pub(crate) fn write(scopes: &[&str], source: &mut Url) {
        let text = format!("{START}{}", scopes.join(","));
        source.set_fragment((!scopes.is_empty()).then_some(&text));
    }
}
