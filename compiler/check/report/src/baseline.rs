//! The file that lists the findings which a repository already had.

use envc_facts::secrets;
use envc_lints::{Claim, Extent, Finding};
use envc_schema::{Repository, Sources};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::masked::MaskedSources;
use crate::paths::RepositoryPaths;
use crate::safe;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    version: u32,
    findings: Vec<Claim>,
}

/// Spells a finding as a baseline does: with no secret, and with no path of this machine.
pub fn baseline_spelling<'a>(
    sources: &'a Sources,
    repository: &'a Repository<'a>,
) -> impl Fn(&Finding) -> Claim + 'a {
    let (masked, paths) = (MaskedSources::new(sources), RepositoryPaths::new(sources, repository));
    move |finding: &Finding| {
        let mut claim = Claim::of(finding);
        claim.file = paths.name(finding.owner);
        claim.environment = safe::text(&claim.environment);
        claim.message = masked.message(&claim.message, finding.span);
        let has_secret = !masked.masks(finding.span).is_empty();
        for grant in &mut claim.grants {
            let (start, path) = match grant {
                Extent::Connect { host, path: Some(path), .. } => (format!("https://{host}"), path),
                Extent::Files { path, .. } => (String::new(), path),
                _ => continue,
            };
            // A mask would match every path, where a hash matches only this one.
            if has_secret || !secrets::to_mask(&format!("{start}{path}")).is_empty() {
                *path = format!("sha256:{}", hex::encode(Sha256::digest(path.as_bytes())));
            }
        }
        claim
    }
}

/// In an order that does not depend on lines, so that the file changes only with the findings.
pub fn baseline_text(mut findings: Vec<Claim>) -> String {
    findings.sort();
    let text = serde_json::to_string_pretty(&Document { version: VERSION, findings });
    text.expect("a baseline holds only strings, numbers and lists") + "\n"
}

/// The error quotes nothing, since the file could be any file.
pub fn parse_baseline(text: &str) -> Result<Vec<Claim>, String> {
    match serde_json::from_str::<Document>(text) {
        Ok(Document { version: VERSION, findings }) => Ok(findings),
        Ok(_) => Err("another version of envc wrote it".into()),
        Err(error) => Err(format!("it is not a baseline, or is damaged at line {}", error.line())),
    }
}
