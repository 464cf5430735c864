//! What is attached to a manifest. A registry without the referrers API keeps the list under a tag.

use envc_error::{Error, Result};
use envc_fetch::HttpFailure;
use envc_store::Digest;
use serde_json::{Value, json};

use crate::session::body;
use crate::{Descriptor, Repository, index, media};

const PAGE_LIMIT: usize = 20;

impl Repository<'_> {
    /// The registry's word for what refers to `subject`. None of it is fetched.
    pub fn referrers(&self, subject: Digest) -> Result<Vec<Descriptor>> {
        if let Some(listed) = self.listed(subject)? {
            return Ok(listed);
        }
        let entries = self.under_tag(subject)?.and_then(|bytes| entries_of(&bytes));
        Ok(readable(entries.unwrap_or_default()))
    }

    /// Pushes manifests that refer to `subject`, and sees that they are listed.
    pub fn attach(&self, subject: Digest, referrers: &[Descriptor]) -> Result<()> {
        for referrer in referrers {
            self.push(referrer)?;
        }
        if referrers.is_empty() || self.listed(subject)?.is_some() {
            return Ok(());
        }
        // Others' entries are kept as they are, with any fields that envc does not know.
        let mut entries = match self.under_tag(subject)? {
            // Some mirrors tag an image or an index with its own digest.
            Some(bytes) => {
                entries_of(&bytes).filter(|_| Digest::of(&bytes) != subject).ok_or_else(|| {
                    let (name, tag) = (self.name(), fallback_tag(subject));
                    Error::outside(format!("{name}:{tag} is not a list of referrers")).help(
                        "this registry needs that tag for the list; give what it names another",
                    )
                })?
            }
            None => Vec::new(),
        };
        let before = entries.len();
        for referrer in referrers {
            if !entries.iter().any(|entry| entry["digest"] == referrer.digest.to_string()) {
                entries.push(json!(referrer));
            }
        }
        if entries.len() == before {
            return Ok(());
        }
        let text = index(&entries).to_string();
        let list = Descriptor::new(media::INDEX, self.store.put(text.as_bytes())?);
        self.tag(&list, &fallback_tag(subject))
    }

    fn under_tag(&self, subject: Digest) -> Result<Option<Vec<u8>>> {
        let tag = fallback_tag(subject);
        let path = format!("manifests/{tag}");
        self.retrying(&format!("fetch {tag} from"), |session| body(session.get(&path)?))
    }

    /// `None` if the registry lacks the API.
    fn listed(&self, subject: Digest) -> Result<Option<Vec<Descriptor>>> {
        let (mut all, mut path) = (Vec::new(), format!("referrers/{subject}"));
        for _ in 0..PAGE_LIMIT {
            let page = self.retrying("list referrers in", |session| {
                // Registries that predate the API also answer 400 or 405.
                let response = session.get(&path).map_err(|failure| match failure {
                    HttpFailure::Rejected(_) => HttpFailure::NotFound,
                    other => other,
                })?;
                let link = response.headers().get("link").and_then(|value| value.to_str().ok());
                let link = link.and_then(|link| Some(link.strip_prefix('<')?.split_once('>')?.0));
                let next = link.and_then(|link| response.url().join(link).ok());
                Ok((entries_of(&body(response)?).ok_or(HttpFailure::NotFound)?, next))
            })?;
            let Some((entries, next)) = page else { return Ok(None) };
            all.extend(readable(entries));
            let Some(next) = next else { return Ok(Some(all)) };
            path = next.into();
        }
        Err(Error::outside(format!("{subject} has over {PAGE_LIMIT} pages of referrers"))
            .help(format!("delete old ones from {}", self.name())))
    }
}

/// `None` if it is no index.
fn entries_of(bytes: &[u8]) -> Option<Vec<Value>> {
    let index: Value = serde_json::from_slice(bytes).ok()?;
    let is_index = index["schemaVersion"] == 2 && index["config"].is_null();
    is_index.then(|| index["manifests"].as_array().cloned().unwrap_or_default())
}

/// An entry with another kind of hash must not hide the rest.
fn readable(entries: Vec<Value>) -> Vec<Descriptor> {
    entries.into_iter().filter_map(|entry| serde_json::from_value(entry).ok()).collect()
}

fn fallback_tag(subject: Digest) -> String {
    format!("sha256-{}", subject.hex())
}
