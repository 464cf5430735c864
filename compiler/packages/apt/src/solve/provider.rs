//! Debian's relations in resolvo's terms.
//!
//! resolvo knows only "one of these versions of that name". A dependency becomes a union of such
//! sets, one for each real package that meets it. A conflict becomes a constraint on each
//! package that it hits, to the versions that it spares. Every set lists its members.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use envc_deb::{alternatives, compare_versions, relations};
use envc_schema::lock::LockedPackage;
use resolvo::{
    Candidates, Condition, ConditionId, ConditionalRequirement, DenseIndex, Dependencies,
    DependencyProvider, Interner, KnownDependencies, NameId, Requirement, SolvableId, SolverCache,
    StringId, VersionSetId, VersionSetUnionId,
};

use crate::index::{Id, Index};

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// One clause of a dependency field, and the packages that meet it, best first.
pub(super) struct Need {
    pub(super) text: String,
    pub(super) met_by: Vec<Id>,
}

pub(super) fn needs_of(index: &Index, id: Id) -> Vec<Need> {
    let fields = ["Pre-Depends", "Depends"].map(|field| index.packages[id].field(field));
    let need = |(text, options): (&str, Vec<_>)| Need {
        text: text.into(),
        met_by: options.iter().flat_map(|relation| index.matching(relation)).collect(),
    };
    fields.into_iter().flat_map(alternatives).map(need).collect()
}

struct VersionSet {
    name: NameId,
    members: Vec<Id>,
    text: String,
}

pub(super) struct Provider<'a> {
    pub(super) index: &'a Index<'a>,
    keep: BTreeMap<&'a str, &'a str>,
    sets: RefCell<Vec<VersionSet>>,
    unions: RefCell<Vec<Vec<VersionSetId>>>,
    started: Instant,
}

impl<'a> Provider<'a> {
    pub(super) fn new(index: &'a Index<'a>, keep: &'a [LockedPackage]) -> Self {
        let keep = keep.iter().map(|p| (p.name.as_str(), p.version.as_str())).collect();
        let (sets, unions) = Default::default();
        Self { index, keep, sets, unions, started: Instant::now() }
    }

    pub(super) fn require(&self, need: &Need) -> ConditionalRequirement {
        let mut sets: Vec<_> = (self.by_name(&need.met_by).into_iter())
            .map(|(name, members)| self.set(name, members, &need.text))
            .collect();
        if sets.is_empty() {
            sets.push(self.set(self.no_name(), Vec::new(), &need.text));
        }
        if let [only] = sets[..] {
            return Requirement::Single(only).into();
        }
        let mut unions = self.unions.borrow_mut();
        unions.push(sets);
        Requirement::Union(VersionSetUnionId::from_index(unions.len() - 1)).into()
    }

    /// The clause that a requirement was made from.
    pub(super) fn text_of(&self, requirement: Requirement) -> String {
        self.display_version_set(match requirement {
            Requirement::Single(set) => set,
            Requirement::Union(union) => self.unions.borrow()[union.to_index()][0],
        })
        .to_string()
    }

    fn constraints(&self, id: Id) -> Vec<VersionSetId> {
        let package = &self.index.packages[id];
        let mut constraints = Vec::new();
        for (field, verb) in [("Conflicts", "conflicts with"), ("Breaks", "breaks")] {
            let hit: Vec<_> = relations(package.field(field))
                .flat_map(|relation| self.index.matching(&relation))
                // A package may conflict with a name that it provides itself.
                .filter(|other| self.index.packages[*other].name != package.name)
                .collect();
            for (name, hit) in self.by_name(&hit) {
                let spared = self.versions(name).iter().copied().filter(|id| !hit.contains(id));
                constraints.push(self.set(name, spared.collect(), verb));
            }
        }
        constraints
    }

    /// Groups packages by name, in order of first mention.
    fn by_name(&self, ids: &[Id]) -> Vec<(NameId, Vec<Id>)> {
        let mut groups: Vec<(NameId, Vec<Id>)> = Vec::new();
        for id in ids {
            let name = self.solvable_name(SolvableId::from_index(*id));
            match groups.iter_mut().find(|(known, _)| *known == name) {
                Some((_, members)) => members.push(*id),
                None => groups.push((name, vec![*id])),
            }
        }
        groups
    }

    fn set(&self, name: NameId, members: Vec<Id>, text: &str) -> VersionSetId {
        let mut sets = self.sets.borrow_mut();
        sets.push(VersionSet { name, members, text: text.into() });
        VersionSetId::from_index(sets.len() - 1)
    }

    /// A name is numbered by its first package. The number after the last has no packages.
    fn no_name(&self) -> NameId {
        NameId::from_index(self.index.packages.len())
    }

    fn versions(&self, name: NameId) -> &[Id] {
        self.index.packages.get(name.to_index()).map_or(&[], |first| self.index.named(first.name))
    }
}

impl Interner for Provider<'_> {
    type NameId = NameId;
    type SolvableId = SolvableId;

    fn display_solvable(&self, solvable: SolvableId) -> impl Display + '_ {
        &self.index.packages[solvable.to_index()]
    }

    fn display_name(&self, name: NameId) -> impl Display + '_ {
        self.index.packages.get(name.to_index()).map_or("", |package| package.name)
    }

    fn display_version_set(&self, set: VersionSetId) -> impl Display + '_ {
        self.sets.borrow()[set.to_index()].text.clone()
    }

    fn display_string(&self, _: StringId) -> impl Display + '_ {
        ""
    }

    fn version_set_name(&self, set: VersionSetId) -> NameId {
        self.sets.borrow()[set.to_index()].name
    }

    fn solvable_name(&self, solvable: SolvableId) -> NameId {
        NameId::from_index(self.index.named(self.index.packages[solvable.to_index()].name)[0])
    }

    fn version_sets_in_union(
        &self,
        union: VersionSetUnionId,
    ) -> impl Iterator<Item = VersionSetId> {
        self.unions.borrow()[union.to_index()].clone().into_iter()
    }

    fn resolve_condition(&self, _: ConditionId) -> Condition {
        unreachable!("no requirement is given a condition")
    }
}

impl DependencyProvider for Provider<'_> {
    async fn filter_candidates(
        &self,
        candidates: &[SolvableId],
        set: VersionSetId,
        inverse: bool,
    ) -> Vec<SolvableId> {
        let members = &self.sets.borrow()[set.to_index()].members;
        let is_kept = |id: &SolvableId| members.contains(&id.to_index()) != inverse;
        candidates.iter().copied().filter(is_kept).collect()
    }

    async fn get_candidates(&self, name: NameId) -> Option<Candidates> {
        let candidates = self.versions(name).iter().copied().map(SolvableId::from_index).collect();
        Some(Candidates { candidates, ..Candidates::default() })
    }

    async fn sort_candidates(&self, _: &SolverCache<Self>, solvables: &mut [SolvableId]) {
        solvables.sort_by(|a, b| {
            let [a, b] = [a, b].map(|id| &self.index.packages[id.to_index()]);
            let [rank_a, rank_b] = [a, b].map(|p| {
                let is_kept = self.keep.get(p.name) == Some(&p.version);
                (!p.is_installed(), !is_kept, p.archive.is_last_resort)
            });
            rank_a.cmp(&rank_b).then_with(|| compare_versions(b.version, a.version))
        });
    }

    async fn get_dependencies(&self, solvable: SolvableId) -> Dependencies {
        let needs = needs_of(self.index, solvable.to_index());
        Dependencies::Known(KnownDependencies {
            requirements: needs.iter().map(|need| self.require(need)).collect(),
            constrains: self.constraints(solvable.to_index()),
        })
    }

    fn should_cancel_with_value(&self) -> Option<Box<dyn Any>> {
        (self.started.elapsed() > TIME_LIMIT).then(|| Box::new(()) as Box<dyn Any>)
    }
}
