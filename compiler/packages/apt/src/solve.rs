//! Chooses the packages: the Essential ones, those asked for, and what they depend on.

mod explain;
mod provider;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};

use envc_deb::compare_versions;
use envc_error::{Error, Result};
use envc_schema::lock::LockedPackage;
use resolvo::{DenseIndex, Problem, Solver, UnsolvableOrCancelled};

use crate::AptRequest;
use crate::index::{Id, Index, IndexedPackage};
use provider::{Need, Provider, needs_of};

pub(crate) fn solve<'a>(
    index: &'a Index<'a>,
    request: &AptRequest,
    keep: &[LockedPackage],
) -> Result<Vec<&'a IndexedPackage<'a>>> {
    let mut roots = asked_for(index, request)?;
    roots.extend(if request.base.is_some() { installed(index) } else { essential(index, request) });

    let provider = Provider::new(index, keep);
    let problem = Problem::new().requirements(roots.iter().map(|n| provider.require(n)).collect());
    let mut solver = Solver::new(provider);
    match solver.solve(problem) {
        Ok(solution) => {
            let solution = solution.into_iter().map(DenseIndex::to_index).collect();
            Ok(needed(index, roots, &solution).into_iter().map(|id| &index.packages[id]).collect())
        }
        Err(UnsolvableOrCancelled::Unsolvable(conflict)) => {
            Err(explain::explain(&conflict.graph(&solver), solver.provider(), request))
        }
        Err(UnsolvableOrCancelled::Cancelled(_)) => Err(Error::input(
            "no set of packages that fit together was found in a minute",
        )
        .help("ask for fewer packages, or choose among alternatives by naming them in `apt`")),
    }
}

fn installed(index: &Index) -> Vec<Need> {
    let names = index.packages.iter().filter(|package| package.is_installed()).map(|p| p.name);
    names.map(|name| any_version(index, name)).collect()
}

fn any_version(index: &Index, name: &str) -> Need {
    Need { text: name.into(), met_by: index.named(name).into() }
}

fn essential(index: &Index, request: &AptRequest) -> Vec<Need> {
    let is_essential_now = |name: &&str| {
        let versions = index.named(name).iter().map(|id| &index.packages[*id]);
        let own = versions.filter(|package| package.archive.is_distribution);
        own.max_by(|a, b| compare_versions(a.version, b.version)).is_some_and(|p| p.is_essential)
    };
    let marked = index.packages.iter().filter(|package| package.is_essential);
    let mut names: BTreeSet<_> = marked.map(|p| p.name).filter(is_essential_now).collect();
    names.extend(request.suite.also_essential.iter().filter(|name| !index.named(name).is_empty()));
    names.into_iter().map(|name| any_version(index, name)).collect()
}

/// Every request that cannot be met at all is reported at once.
fn asked_for(index: &Index, request: &AptRequest) -> Result<Vec<Need>> {
    let (mut needs, mut errors) = (Vec::new(), Vec::new());
    for text in &request.packages {
        match candidates(index, text) {
            Ok(met_by) => needs.push(Need { text: text.clone(), met_by }),
            Err(error) => errors.push(error.about(text)),
        }
    }
    if errors.len() <= 1 {
        return errors.pop().map_or(Ok(needs), Err);
    }
    let line = |error: &Error| format!("{error}: {}", error.help.as_deref().unwrap_or_default());
    let error = Error::input(format!("{} of the packages in `apt` cannot be had", errors.len()));
    Err(Error { subject: errors[0].subject.clone(), ..error.details(errors.iter().map(line)) })
}

/// A name means the real package if there is one, and else its only provider.
fn candidates(index: &Index, text: &str) -> Result<Vec<Id>> {
    let (name, version) = text.split_once('=').map_or((text, None), |(n, v)| (n, Some(v)));
    let version_of = |id: &Id| index.packages[*id].version;
    let real = index.named(name);
    if !real.is_empty() {
        let fits = |id: &Id| version.is_none_or(|v| compare_versions(version_of(id), v).is_eq());
        let fitting: Vec<_> = real.iter().copied().filter(fits).collect();
        if fitting.is_empty() {
            let versions = real.iter().map(version_of).collect::<Vec<_>>().join(", ");
            let message = format!("`{name}` has no version {}", version.unwrap_or_default());
            return Err(Error::input(message).help(format!("the archive has {versions}")));
        }
        return Ok(fitting);
    }

    let providers: Vec<_> = index.providers(name).map(|(id, _)| id).collect();
    let names: BTreeSet<_> = providers.iter().map(|id| index.packages[*id].name).collect();
    match names.len() {
        0 => Err(unknown(index, name)),
        1 if version.is_none() => Ok(providers),
        _ => Err(Error::input(format!("`{name}` is a virtual package"))
            .help(format!("name one that provides it: {}", Vec::from_iter(names).join(", ")))),
    }
}

fn unknown(index: &Index, name: &str) -> Error {
    let letters = |text: &str| text.bytes().collect::<BTreeSet<_>>();
    // The likeliest slips first: swapped letters, then a missing ending as in `python3`.
    let rank = |other: &str| match strsim::osa_distance(name, other) {
        1 if other.len() == name.len() && letters(other) == letters(name) => Some(0),
        distance if other.starts_with(name) => Some(distance),
        distance => (distance <= (name.len() / 3).clamp(1, 2)).then_some(2 + distance),
    };
    let near = index.packages.iter().map(|p| p.name).filter(|n| n.len().abs_diff(name.len()) <= 2);
    let near: BTreeSet<_> = near.filter_map(|other| Some((rank(other)?, other))).collect();
    let names: Vec<_> = near.iter().take(3).map(|(_, other)| format!("`{other}`")).collect();
    Error::input(format!("there is no package `{name}`")).help(match names.is_empty() {
        false => format!("did you mean {}?", names.join(" or ")),
        true => "check the name, or add the `repository` that has it".into(),
    })
}

/// Drops what the solver took for `a | b` before something else brought in `b`.
fn needed(index: &Index, roots: Vec<Need>, solution: &BTreeSet<Id>) -> BTreeSet<Id> {
    let mut kept = BTreeSet::new();
    let (mut forced, mut choices) = (VecDeque::new(), VecDeque::new());
    let mut found = roots;
    loop {
        for need in found.drain(..) {
            let mut options: Vec<_> =
                need.met_by.into_iter().filter(|id| solution.contains(id)).collect();
            options.dedup();
            if options.len() == 1 { &mut forced } else { &mut choices }.push_back(options);
        }
        let Some(options) = forced.pop_front().or_else(|| choices.pop_front()) else { return kept };
        if let Some(first) = options.first().filter(|_| !options.iter().any(|id| kept.contains(id)))
        {
            kept.insert(*first);
            found = needs_of(index, *first);
        }
    }
}
