//! Picks a tool's wheels from their metadata, and runs none of their code.
//!
//! Each package gets the newest version that meets all that is asked of it so far. When a later
//! requirement rules a choice out, the search starts again knowing it. It never tries an older
//! version of a package to escape that package's own requirements.

use std::collections::{BTreeMap, BTreeSet};

use envc_error::{Error, Result};
use envc_schema::lock::LockedPackage;
use envc_schema::model::Tool;
use envc_store::Digest;
use pep508_rs::pep440_rs::{Operator, Version, VersionSpecifiers};
use pep508_rs::{ExtraName, VersionOrUrl};

use crate::index::{Index, Listed, Named};
use crate::platform::{PythonPlatform, WheelName};
use crate::syntax::{self, Requirement};
use crate::wheel::Wheel;

const MOST_RESTARTS: usize = 100;
const MOST_PACKAGES: usize = 2000;

/// The `wheel` lines of `tool`. Those in `locked` are kept where they still fit.
pub(crate) fn resolve(
    index: &Index,
    target: &PythonPlatform,
    tool: &Tool,
    locked: &[LockedPackage],
) -> Result<Vec<LockedPackage>> {
    let pin = tool.version.as_ref().map(|version| format!("=={version}")).unwrap_or_default();
    let root = syntax::requirement(&format!("{}{pin}", tool.name)).map_err(|cause| {
        Error::input(format!("`{}{pin}` is not a Python package: {}", tool.name, cause.message))
            .help("write a name and optionally a version, such as \"ruff==0.14.0\"")
    })?;
    let search = Search { index, target, tool: &tool.name, locked };
    let mut learned = Vec::new();
    for _ in 0..MOST_RESTARTS {
        match search.attempt(Demand { requirement: root.clone(), by: None }, &learned)? {
            Ok(packages) => return Ok(packages),
            Err(demand) => learned.push(demand),
        }
    }
    Err(search.unsolved("its requirements did not settle"))
}

struct Search<'a> {
    index: &'a Index<'a>,
    target: &'a PythonPlatform,
    tool: &'a str,
    locked: &'a [LockedPackage],
}

#[derive(Clone)]
struct Demand {
    requirement: Requirement,
    /// A package and its version, or else the definition.
    by: Option<(String, Version)>,
}

struct Choice {
    line: LockedPackage,
    version: Version,
    requirements: Vec<Requirement>,
}

impl Search<'_> {
    /// The inner error is a demand that came too late.
    fn attempt(
        &self,
        root: Demand,
        learned: &[Demand],
    ) -> Result<Result<Vec<LockedPackage>, Demand>> {
        let mut chosen = BTreeMap::<String, Choice>::new();
        let mut followed = BTreeSet::<(String, Option<ExtraName>)>::new();
        let mut level = vec![root];
        while !level.is_empty() {
            let names = level.iter().map(Demand::name).filter(|name| !chosen.contains_key(*name));
            let names = Vec::from_iter(names.collect::<BTreeSet<_>>());
            if chosen.len() + names.len() > MOST_PACKAGES {
                return Err(self.unsolved("it needs too many packages"));
            }
            // What was learned from a version that has since been given up no longer holds.
            let holds = |demand: &&Demand| {
                let now =
                    demand.by.as_ref().and_then(|(name, then)| Some((chosen.get(name)?, then)));
                now.is_none_or(|(choice, then)| choice.version == *then)
            };
            let choices = envc_fetch::each(&names, |name| {
                let all = level.iter().chain(learned.iter().filter(holds));
                self.choose(name, &Vec::from_iter(all.filter(|demand| demand.name() == *name)))
            })?;
            chosen.extend(choices.into_iter().map(|choice| (choice.line.name.clone(), choice)));

            for demand in std::mem::take(&mut level) {
                let (name, choice) = (demand.name(), &chosen[demand.name()]);
                if !demand.allows(&choice.version) {
                    return Ok(Err(demand));
                }
                let extras = demand.requirement.extras.iter().cloned().map(Some).chain([None]);
                for extra in extras.filter(|extra| followed.insert((name.into(), extra.clone()))) {
                    let needed = choice.requirements.iter().cloned();
                    let needed =
                        needed.filter(|one| self.target.meets(&one.marker, extra.as_slice()));
                    let by = Some((name.to_owned(), choice.version.clone()));
                    level.extend(needed.map(|requirement| Demand { requirement, by: by.clone() }));
                }
            }
        }
        Ok(Ok(chosen.into_values().map(|choice| choice.line).collect()))
    }

    fn choose(&self, name: &str, demands: &[&Demand]) -> Result<Choice> {
        let version_of = |file: &str| {
            let wheel = WheelName::parse(file).filter(|wheel| wheel.package == name)?;
            let is_allowed = demands.iter().all(|demand| demand.allows(&wheel.version));
            (is_allowed && self.target.rank(&wheel).is_some()).then_some(wheel.version)
        };
        for line in self.locked.iter().filter(|line| line.archive == self.tool) {
            if let (Some(version), Some(digest)) =
                (version_of(&line.path), Digest::from_hex(&line.sha256))
                && let Some(kept) =
                    self.read(name, version, Named { file: line.path.clone(), digest })?
            {
                return Ok(kept);
            }
        }

        let files = self.index.files(name)?;
        let mut versions = candidates(&files, name, demands);
        if name == self.tool {
            // The last release that does not name its Pythons can be years old.
            versions.truncate(1);
        }
        for (version, files) in &versions {
            let usable = files.iter().filter(|file| self.target.is_within(&file.requires_python));
            let named = usable
                .filter_map(|file| Some(Named { file: file.name.clone(), digest: file.digest? }));
            if let Some(best) = self.target.best(named, |named| &named.file)
                && let Some(choice) = self.read(name, version.clone(), best)?
            {
                return Ok(choice);
            }
        }

        let best = versions.first().and_then(|(version, files)| Some((version, files.first()?)));
        let why = match best {
            None => format!("the index has no wheel of `{name}` in a version that is asked for"),
            Some((version, file)) if !self.target.is_within(&file.requires_python) => {
                format!("`{name}` {version} needs Python {}", file.requires_python)
            }
            Some((_, file)) if file.digest.is_none() => format!("{} has no SHA-256", file.name),
            Some((version, _)) => format!("no wheel of `{name}` {version} fits"),
        };
        Err(self.unsolved(&why).details(demands.iter().map(|demand| demand.describe())))
    }

    /// `None` if it needs another Python, which not every index says beforehand.
    fn read(&self, name: &str, version: Version, named: Named) -> Result<Option<Choice>> {
        let (blob, content) = self.index.open(name, &named)?;
        let metadata = Wheel::open(name, &named.file, content)?.metadata()?;
        let line = LockedPackage {
            name: name.into(),
            version: version.to_string(),
            archive: self.tool.into(),
            path: named.file,
            size: blob.size,
            sha256: blob.digest.hex(),
        };
        let fits = self.target.is_within(&metadata.requires_python);
        Ok(fits.then_some(Choice { line, version, requirements: metadata.requirements }))
    }

    fn unsolved(&self, why: &str) -> Error {
        Error::input(format!("`{}` cannot be locked for {}: {why}", self.tool, self.target)).help(
            "ask for another version of the tool, or for another Python, as with \
             `conda \"python=3.12\"`; or install it in a `step`",
        )
    }
}

/// The wheels of each version that meets `demands`, best first. A pre-release comes last unless a
/// demand names one, and only a pin reaches a yanked file.
fn candidates<'a>(
    files: &'a [Listed],
    name: &str,
    demands: &[&Demand],
) -> Vec<(Version, Vec<&'a Listed>)> {
    let specifiers = || demands.iter().flat_map(|demand| demand.range()).flat_map(|r| r.iter());
    let is_pinned = specifiers().any(|one| *one.operator() == Operator::Equal);
    let wants_early = specifiers().any(|one| one.any_prerelease());
    let mut versions = BTreeMap::<_, Vec<_>>::new();
    for file in files.iter().filter(|file| is_pinned || !file.yanked) {
        if let Some(WheelName { package, version, .. }) = WheelName::parse(&file.name)
            && package == name
            && demands.iter().all(|demand| demand.allows(&version))
        {
            let order = (wants_early || !version.any_prerelease(), version);
            versions.entry(order).or_default().push(file);
        }
    }
    versions.into_iter().rev().map(|((_, version), files)| (version, files)).collect()
}

impl Demand {
    fn name(&self) -> &str {
        self.requirement.name.as_ref()
    }

    fn range(&self) -> Option<&VersionSpecifiers> {
        match &self.requirement.version_or_url {
            Some(VersionOrUrl::VersionSpecifier(range)) => Some(range),
            _ => None,
        }
    }

    fn allows(&self, version: &Version) -> bool {
        self.range().is_none_or(|range| range.contains(version))
    }

    fn describe(&self) -> String {
        let by = self.by.as_ref().map(|(name, version)| format!("{name} {version}"));
        let range = self.range().map(ToString::to_string).unwrap_or_default();
        format!("{} asks for {}{range}", by.as_deref().unwrap_or("the definition"), self.name())
    }
}
