//! From match specifications to the lock's packages, or to the reason why there are none.

use std::time::Duration;

use envc_error::{Error, Result};
use envc_fetch::Fetcher;
use envc_schema::lock::LockedPackage;
use rattler_conda_types::{
    GenericVirtualPackage, MatchSpec, Matches, ParseStrictness, RepoDataRecord,
};
use rattler_solve::{SolveError, SolverImpl, SolverTask, resolvo};

use crate::CondaRequest;
use crate::channel::{CHECK_SOURCE, Channels};

const TIME_LIMIT: Duration = Duration::from_secs(300);
const MOST_DETAILS: usize = 30;

/// Solves against the machine's channels, keeping what it can of `keep`.
pub(crate) fn resolve(
    request: &CondaRequest,
    keep: &[LockedPackage],
    fetcher: &Fetcher,
) -> Result<Vec<LockedPackage>> {
    let specs = request.specs.iter().map(|text| parse(text)).collect::<Result<Vec<_>>>()?;
    let sources = crate::sources::channels(fetcher)?;
    let channels = Channels::read(&sources, request.subdir, fetcher)?;
    let records = channels.reachable(specs.iter().map(name).collect())?;
    let candidates = Candidates { records: &records, keep, system: request.virtual_packages()? };
    for (text, spec) in request.specs.iter().zip(&specs) {
        if !records.iter().any(|record| spec.matches(record))
            && !candidates.system.iter().any(|package| spec.matches(package))
        {
            return Err(unknown(text, &name(spec), &records, &channels, request).about(text));
        }
    }
    let mut packages: Vec<_> = match candidates.solve(&specs) {
        Ok(solved) => solved.iter().filter_map(locked).collect(),
        Err(error) => return Err(candidates.explain(error, &specs, request)),
    };
    packages.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(packages)
}

struct Candidates<'a> {
    records: &'a [RepoDataRecord],
    keep: &'a [LockedPackage],
    system: Vec<GenericVirtualPackage>,
}

impl Candidates<'_> {
    fn solve(&self, specs: &[MatchSpec]) -> Result<Vec<RepoDataRecord>, SolveError> {
        let mut task = SolverTask::from_iter([self.records]);
        for record in self.records {
            match locked(record) {
                Some(package) if self.keep.contains(&package) => task.locked_packages.push(record),
                Some(_) => {}
                None => {
                    let reason = "the channel gives no SHA-256 or size for it";
                    task.excluded_candidates.insert(record.url.clone(), reason.into());
                }
            }
        }
        task.specs = specs.to_vec();
        task.specs.sort_by_cached_key(MatchSpec::to_string);
        task.virtual_packages = self.system.clone();
        task.timeout = Some(TIME_LIMIT);
        Ok(resolvo::Solver.solve(task)?.records)
    }

    /// Blames the first specification that cannot join those before it.
    fn explain(&self, error: SolveError, specs: &[MatchSpec], request: &CondaRequest) -> Error {
        let why = match error {
            SolveError::Unsolvable(why) => why,
            SolveError::Cancelled => {
                return Error::input("the conda packages were not solved within five minutes")
                    .help("give versions, such as \"python=3.12\", to narrow the search");
            }
            _ => {
                return Error::outside(format!("the conda channel is damaged: {error}"))
                    .help(CHECK_SOURCE);
            }
        };
        let earlier = (1..specs.len()).find_map(|count| match self.solve(&specs[..count]) {
            Err(SolveError::Unsolvable(why)) => Some((count, why)),
            _ => None,
        });
        let (count, why) = earlier.unwrap_or((specs.len(), why));
        let (text, CondaRequest { subdir, glibc, .. }) = (&request.specs[count - 1], request);
        let lines = why.iter().flat_map(|text| text.lines()).take(MOST_DETAILS);
        Error::input(format!("`{text}` cannot be installed on {subdir} with glibc {glibc}"))
            .details(lines.map(Into::into))
            .help("loosen or remove one of the packages named, or choose a newer base")
            .about(text)
    }
}

fn parse(text: &str) -> Result<MatchSpec> {
    MatchSpec::from_str(text, ParseStrictness::Lenient).map_err(|why| {
        Error::input(format!("`{text}` is not a conda specification: {why}"))
            .help("write a name and perhaps a version, such as \"nodejs=22\" or \"numpy>=2,<3\"")
            .about(text)
    })
}

fn name(spec: &MatchSpec) -> String {
    spec.name.as_exact().map(|name| name.as_normalized().into()).unwrap_or_default()
}

fn locked(record: &RepoDataRecord) -> Option<LockedPackage> {
    let RepoDataRecord { package_record, identifier, .. } = record;
    Some(LockedPackage {
        name: package_record.name.as_normalized().into(),
        version: package_record.version.to_string(),
        // Not the channel's name, which differs from mirror to mirror.
        archive: package_record.subdir.clone(),
        path: format!("{}/{identifier}", package_record.subdir),
        size: package_record.size?,
        sha256: hex::encode(package_record.sha256?),
    })
}

fn unknown(
    text: &str,
    name: &str,
    records: &[RepoDataRecord],
    channels: &Channels,
    CondaRequest { subdir, .. }: &CondaRequest,
) -> Error {
    let all = records.iter().map(|record| &record.package_record);
    let named = all.filter(|record| record.name.as_normalized() == name);
    let mut versions: Vec<_> = named.map(|record| &record.version).collect();
    versions.sort();
    versions.dedup();
    if !versions.is_empty() {
        let newest: Vec<_> = versions.iter().rev().take(8).map(ToString::to_string).collect();
        return Error::input(format!("no version of `{name}` for {subdir} matches `{text}`"))
            .help(format!("the newest are {}", newest.join(", ")));
    }
    let others = channels.names().map(|other| (strsim::damerau_levenshtein(name, other), other));
    let help = match others.filter(|(distance, _)| (1..=2).contains(distance)).min() {
        Some((_, nearest)) => format!("did you mean `{nearest}`?"),
        None => format!("check its spelling, or {CHECK_SOURCE}"),
    };
    Error::input(format!("there is no conda package `{name}` for {subdir}")).help(help)
}
