//! What is attached to a manifest. A registry without the referrers API keeps the list under a tag.

use envc_error::{Error, Result};
use envc_store::Digest;
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::session::body;
use crate::{Descriptor, Manifest, Repository, media};

const PAGE_LIMIT: usize = 20;

impl Repository<'_> {
    /// The registry's word for what refers to `subject`. None of it is fetched.
    pub fn referrers(&self, subject: Digest) -> Result<Vec<Descriptor>> {
        if let Some(listed) = self.listed(subject)? {
            return Ok(listed);
        }
        let Some(index) = self.tagged(&fallback_tag(subject))? else { return Ok(Vec::new()) };
        Ok(Manifest::read(self.store, index.blob())?.manifests)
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
        let mut entries = Vec::new();
        if let Some(old) = self.tagged(&fallback_tag(subject))? {
            let index: Value = serde_json::from_slice(&old.read(self.store)?).unwrap_or_default();
            entries.extend(index["manifests"].as_array().into_iter().flatten().cloned());
        }
        let before = entries.len();
        for referrer in referrers {
            if !entries.iter().any(|entry| entry["digest"] == referrer.digest.to_string()) {
                entries.push(json!(referrer));
            }
        }
        if entries.len() == before {
            return Ok(());
        }
        let index = json!({ "manifests": entries, "mediaType": media::INDEX, "schemaVersion": 2 });
        let index = Descriptor::new(media::INDEX, self.store.put(index.to_string().as_bytes())?);
        self.tag(&index, &fallback_tag(subject))
    }

    /// `None` if the registry lacks the API.
    fn listed(&self, subject: Digest) -> Result<Option<Vec<Descriptor>>> {
        let (mut all, mut path) = (Vec::new(), format!("referrers/{subject}"));
        for _ in 0..PAGE_LIMIT {
            let page = self.retrying("list referrers in", |session| {
                // Registries that predate the API also answer 400 or 405.
                let response = session.get(&path).map_err(|failure| match failure {
                    Failure::Rejected(_) => Failure::Absent,
                    other => other,
                })?;
                let link = response.headers().get("link").and_then(|value| value.to_str().ok());
                let link = link.and_then(|link| Some(link.strip_prefix('<')?.split_once('>')?.0));
                let next = link.and_then(|link| response.url().join(link).ok());
                Ok((Manifest::parse(&body(response)?).map_err(|_| Failure::Absent)?, next))
            })?;
            let Some((index, next)) = page else { return Ok(None) };
            all.extend(index.manifests);
            let Some(next) = next else { return Ok(Some(all)) };
            path = next.into();
        }
        Err(Error::outside(format!("{subject} has over {PAGE_LIMIT} pages of referrers"))
            .help(format!("delete old ones from {}", self.name())))
    }
}

fn fallback_tag(subject: Digest) -> String {
    format!("sha256-{}", subject.hex())
}
