//! A finding apart from its place, and when an earlier one already said as much.

use std::collections::BTreeMap;

use envc_schema::grants::{Ability, Grants, Resource};
use envc_schema::model::*;
use serde::{Deserialize, Deserializer, Serialize};

use crate::Finding;
use crate::covers::covers;

/// What one rule found in one environment. A baseline stores these.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    /// The definition, from the repository's root. Empty where only one is compared.
    pub file: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub environment: String,
    pub rule: String,
    #[serde(deserialize_with = "severity")]
    pub severity: Severity,
    pub message: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Extent>,
    #[serde(skip)]
    pub is_firm: bool,
}

/// A grant that can be wider or narrower. What is absent is not limited.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Extent {
    Connect {
        host: String,
        port: Option<u16>,
        methods: Vec<String>,
        path: Option<String>,
        git: Option<String>,
        branches: Vec<String>,
        address: Option<String>,
        opaque: bool,
    },
    Files {
        path: String,
        writable: bool,
    },
    Lasts {
        seconds: Option<u64>,
    },
}

fn severity<'de, D: Deserializer<'de>>(input: D) -> Result<Severity, D::Error> {
    let word = String::deserialize(input)?;
    Severity::from_word(&word).ok_or_else(|| serde::de::Error::custom("unknown severity"))
}

impl Claim {
    /// Of a finding that is not folded.
    pub fn of(finding: &Finding) -> Self {
        // An age grows by the day, and is the same finding all along.
        let message = match finding.rule.id {
            "image-stale" => without_numbers(&finding.message),
            _ => finding.message.clone(),
        };
        Self {
            file: String::new(),
            environment: finding.environments.first().cloned().unwrap_or_default(),
            rule: finding.rule.id.into(),
            severity: finding.severity,
            message,
            grants: finding.extents.clone(),
            is_firm: finding.is_firm,
        }
    }

    fn is_within(&self, known: &Self) -> bool {
        let is_covered = |own: &Extent| known.grants.iter().any(|wide| wide.covers(own));
        self.severity <= known.severity
            && (known.is_firm || !self.is_firm)
            && self.grants.iter().all(is_covered)
    }

    /// A narrower grant is often told in other words.
    fn narrows(&self, known: &Self) -> bool {
        !self.grants.is_empty() && self.is_within(known) && !known.is_within_grants_of(self)
    }

    fn is_within_grants_of(&self, other: &Self) -> bool {
        self.grants.iter().all(|own| other.grants.iter().any(|wide| wide.covers(own)))
    }
}

fn without_numbers(text: &str) -> String {
    let mut letters =
        Vec::from_iter(text.chars().map(|it| if it.is_ascii_digit() { 'N' } else { it }));
    letters.dedup_by(|a, b| *a == 'N' && *b == 'N');
    String::from_iter(letters)
}

/// For each of `claims`, the one of `known` that already said as much. Each of those answers for
/// one claim, so a second finding like an earlier one is new.
pub(crate) fn matched(claims: &[Claim], known: &[Claim]) -> Vec<Option<usize>> {
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (at, it) in known.iter().enumerate() {
        groups.entry((&it.file, &it.environment, &it.rule)).or_default().push(at);
    }
    let (mut found, mut is_taken) = (vec![None; claims.len()], vec![false; known.len()]);
    // The closest matches go first, so that a loose one does not take another's place.
    let passes: [fn(&Claim, &Claim) -> bool; 3] = [
        |claim, known| claim == known,
        |claim, known| claim.message == known.message && claim.is_within(known),
        Claim::narrows,
    ];
    for fits in passes {
        for (claim, found) in claims.iter().zip(&mut found).filter(|(_, found)| found.is_none()) {
            let group = groups.get(&(&claim.file, &claim.environment, &claim.rule));
            let is_connection = matches!(claim.grants.first(), Some(Extent::Connect { .. }));
            // One wildcard may be narrowed to several hosts.
            let is_free = |at: usize| !is_taken[at] || (is_connection && claim.narrows(&known[at]));
            let mut candidates = group.into_iter().flatten().copied();
            *found = candidates.find(|at| fits(claim, &known[*at]) && is_free(*at));
            if let Some(at) = *found {
                is_taken[at] = true;
            }
        }
    }
    found
}

/// What the line of `finding` grants.
pub(crate) fn extents(finding: &Finding, grants: &Grants) -> Vec<Extent> {
    let is_about = |subject: &str| finding.subjects.iter().any(|it| it == subject);
    let here = grants.given.iter().filter(|grant| grant.cause == finding.span);
    let mut all = Vec::from_iter(here.filter_map(|grant| {
        Some(match &grant.can {
            Ability::Connect(Allow::Host(access)) => Extent::of(access),
            Ability::Forward(to) => {
                Extent::of(&HostAccess::plain(to.host.clone(), Port::Number(to.host_port)))
            }
            Ability::Bind(bind) => {
                Extent::Files { path: bind.source.to_string(), writable: bind.writable }
            }
            Ability::Borrow(secret) => Extent::Lasts { seconds: secret.ttl.map(|ttl| ttl.0) },
            Ability::Consume(Resource::Time, most) if is_about("timeout") => {
                Extent::Lasts { seconds: most.map(|seconds| seconds as u64) }
            }
            _ => return None,
        })
    }));
    // One line can allow several hosts, and the others are no part of this finding.
    let is_named = |it: &Extent| matches!(it, Extent::Connect { host, .. } if is_about(host));
    if all.iter().any(is_named) {
        all.retain(is_named);
    }
    all
}

impl Extent {
    fn of(access: &HostAccess) -> Self {
        let HostAccess { host, port, methods, path, git, branches, address, tls } = access;
        Self::Connect {
            host: host.to_string(),
            port: if let Port::Number(number) = port { Some(*number) } else { None },
            methods: methods.clone(),
            path: path.clone(),
            git: git.map(|git| git.to_string()),
            branches: branches.clone(),
            address: address.as_ref().map(Host::to_string),
            opaque: tls.is_some(),
        }
    }

    /// `None` also if a stored value cannot be read.
    fn connection(&self) -> Option<Ability> {
        let Self::Connect { host, port, methods, path, git, branches, address, opaque } = self
        else {
            return None;
        };
        let git =
            git.as_deref().map(|word| GitAccess::from_word(word).ok_or(())).transpose().ok()?;
        Some(Ability::Connect(Allow::Host(HostAccess {
            host: Host::parse(host).ok()?,
            port: port.map_or(Port::Any, Port::Number),
            methods: methods.clone(),
            path: path.clone(),
            git,
            branches: branches.clone(),
            address: address.as_deref().map(Host::parse).transpose().ok()?,
            tls: opaque.then_some(TlsMode::Opaque),
        })))
    }

    fn covers(&self, narrow: &Self) -> bool {
        match (self, narrow) {
            _ if self == narrow => true,
            (Self::Files { path, writable }, Self::Files { path: inner, writable: writes }) => {
                let rest = inner.strip_prefix(path.trim_end_matches('/'));
                let is_below = |rest: &str| rest.starts_with('/') && !rest.contains("/..");
                (*writable || !*writes) && (path == inner || rest.is_some_and(is_below))
            }
            (Self::Lasts { seconds: most }, Self::Lasts { seconds }) => {
                most.is_none_or(|most| seconds.is_some_and(|seconds| seconds <= most))
            }
            _ => self.connection().zip(narrow.connection()).is_some_and(|(a, b)| covers(&a, &b)),
        }
    }
}
