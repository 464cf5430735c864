//! What every form of a check's report is made from, and the lines that end it.

use std::path::PathBuf;

use envc_lints::Finding;
use envc_schema::Sources;
use envc_schema::model::Severity;
use serde::Serialize;

use crate::{PassedOver, coverage, safe};

/// All that a check has to tell.
pub struct Report<'a> {
    pub findings: &'a [Finding],
    pub waived: &'a [Finding],
    /// The files that were checked.
    pub files: &'a [PathBuf],
    pub passed_over: &'a PassedOver,
    pub policies: &'a [PolicyInForce],
    pub sources: &'a Sources,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PolicyInForce {
    pub owner: Owner,
    pub path: PathBuf,
    /// The git revision that it was read at, if not from the disk.
    pub revision: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    Repository,
    Machine,
    Imported,
}

/// A policy as JSON gives it.
#[derive(Serialize)]
pub(crate) struct NamedPolicy {
    file: String,
    owner: Owner,
    revision: Option<String>,
}

impl PolicyInForce {
    pub(crate) fn named(&self, file: String) -> NamedPolicy {
        NamedPolicy { file, owner: self.owner, revision: self.revision.clone() }
    }
}

impl Report<'_> {
    /// The policies in force, if there are any, and then a line that counts the findings and says
    /// what they cover.
    pub fn summary(&self) -> String {
        let count =
            |severity| match self.findings.iter().filter(|it| it.severity == severity).count() {
                0 => None,
                1 => Some(format!("1 {severity}")),
                count => Some(format!("{count} {severity}s")),
            };
        let severities = [Severity::Error, Severity::Warning, Severity::Note];
        let mut counts = Vec::from_iter(severities.into_iter().filter_map(count));
        counts.extend(self.findings.is_empty().then(|| "no findings".into()));
        counts.extend((!self.waived.is_empty()).then(|| format!("{} waived", self.waived.len())));
        let files = match self.files {
            [one] => safe::text(&self.sources.name(one)),
            all => format!("{} files", all.len()),
        };
        let policies = policy_line(self.policies, self.sources).map(|line| line + "\n");
        let mut sentences = vec![format!("Checked {files}: {}.", counts.join(", "))];
        sentences.extend(coverage::read(self.files, self.sources));
        sentences.extend(coverage::passed_over(self.passed_over, self.sources));
        format!("{}{}\n", policies.unwrap_or_default(), sentences.join(" "))
    }
}

pub(crate) fn policy_line(policies: &[PolicyInForce], sources: &Sources) -> Option<String> {
    let name = |PolicyInForce { owner, path, revision }: &PolicyInForce| {
        let mut name = sources.name(path);
        name.extend(revision.iter().map(|revision| format!(" at {revision}")));
        name.extend((*owner == Owner::Machine).then_some(" (this machine's)"));
        name.extend((*owner == Owner::Imported).then_some(" (imported)"));
        safe::text(&name)
    };
    let names = Vec::from_iter(policies.iter().map(name));
    (!names.is_empty()).then(|| format!("Policy: {}.", names.join(", ")))
}
