//! Names such as `{source:npm:0}`, which stand for this machine's package sources in a recording.

use std::cmp::Reverse;

use envc_schema::model::Registry;
use envc_store::Digest;
use percent_encoding::percent_decode_str;
use url::Url;

use super::without_query;
use crate::path;

const START: &str = "{source:";
/// The machine that recorded may have had more sources of a kind than this one, up to this many.
const MOST_STAND_INS: usize = 4;

/// The longest address first.
pub(super) struct SourceNames(Vec<Source>);

struct Source {
    index: usize,
    name: String,
    /// With no login and no final `/`.
    address: String,
}

impl SourceNames {
    /// `with_stand_ins` makes up an address for each source that this machine may lack.
    pub(super) fn new(registries: &[(Registry, Vec<Url>)], with_stand_ins: bool) -> Self {
        let mut all = Vec::new();
        for (registry, urls) in registries {
            let mut addresses = Vec::from_iter(urls.iter().map(public_address));
            if let Some(first) = addresses.first().filter(|_| with_stand_ins).cloned() {
                let lacking = addresses.len()..MOST_STAND_INS;
                addresses.extend(lacking.map(|index| format!("{first}/envc-source-{index}")));
            }
            for (index, address) in addresses.into_iter().enumerate() {
                all.push(Source { index, name: format!("{START}{registry}:{index}}}"), address });
            }
        }
        all.sort_by_key(|source| Reverse(source.address.len()));
        Self(all)
    }

    fn split<'u>(&self, url: &'u Url) -> Option<(&Source, &'u str)> {
        self.0.iter().find_map(|source| {
            let rest = without_query(url).strip_prefix(source.address.as_str())?;
            (rest.is_empty() || rest.starts_with('/')).then_some((source, rest))
        })
    }

    pub(super) fn within(&self, url: &Url) -> Option<(usize, String)> {
        let (source, rest) = self.split(url)?;
        let rest = percent_decode_str(rest.trim_start_matches('/')).decode_utf8_lossy();
        Some((source.index, rest.into_owned()))
    }

    /// The address as a lock has it.
    pub(super) fn name(&self, url: &Url) -> String {
        let start = match self.split(url) {
            Some((source, rest)) => format!("{}{rest}", source.name),
            None => without_query(url).into(),
        };
        match url.query() {
            Some(query) => format!("{start}?{}", Digest::of(query)),
            None => start,
        }
    }

    pub(super) fn conceal(&self, text: String) -> String {
        self.0.iter().fold(text, |text, source| text.replace(&source.address, &source.name))
    }

    pub(super) fn reveal(&self, text: String) -> String {
        self.0.iter().fold(text, |text, source| text.replace(&source.name, &source.address))
    }
}

/// Of an address as a lock has it.
pub(super) fn is_in_source(address: &str) -> bool {
    address.starts_with(START)
}

/// The path of an address below a source that is not the index, as a lock has it.
pub(super) fn path_among_files(address: &str) -> Option<&str> {
    let (which, path) = address.strip_prefix(START)?.split_once('}')?;
    (!which.ends_with(":0") && path.len() > 1).then_some(path)
}

fn public_address(url: &Url) -> String {
    let path = path::normalise(url.path()).unwrap_or_else(|| url.path().into());
    format!("{}{}", url.origin().ascii_serialization(), path.trim_end_matches('/'))
}
