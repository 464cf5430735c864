//! The order of installation. It follows from the packages alone.

use std::collections::{BTreeMap, BTreeSet};

use envc_deb::{Paragraph, alternatives, covers, paragraphs, relations};

use crate::package::Package;

pub(crate) struct Order<'a> {
    /// The Essential packages and what they need, dependencies first.
    pub(super) essential: Vec<&'a Package>,
    pub(super) rest: Vec<OrderedPackage<'a>>,
}

pub(super) struct OrderedPackage<'a> {
    pub(super) package: &'a Package,
    /// What its `preinst` may rely on: its Pre-Depends, and all that they need.
    pub(super) configure_first: Vec<&'a Package>,
}

impl<'a> Order<'a> {
    /// `status` is dpkg's list of what is installed already.
    pub(crate) fn on_top_of(status: &str, packages: &[&'a Package], architecture: &str) -> Self {
        let [pre_depends, depends] =
            ["Pre-Depends", "Depends"].map(|field| edges(packages, field, architecture));
        let all: Vec<_> =
            pre_depends.iter().zip(&depends).map(|(a, b)| [&a[..], b].concat()).collect();

        let mut seen = BTreeSet::new();
        let marked = (0..packages.len()).filter(|at| packages[*at].field("Essential") == "yes");
        let essential = dependencies_first(&all, marked, &mut seen);
        let mut placed = seen.clone();
        let starts =
            in_the_way(status, packages, architecture).into_iter().chain(0..packages.len());
        let rest = dependencies_first(&all, starts, &mut seen).into_iter().map(|at| {
            let has_preinst = packages[at].control_files.contains_key("preinst");
            let roots = pre_depends[at].iter().copied().filter(|_| has_preinst);
            let mut first = dependencies_first(&all, roots, &mut BTreeSet::new());
            // In a cycle, some of them come later.
            first.retain(|other| placed.contains(other));
            placed.insert(at);
            let configure_first = first.into_iter().map(|at| packages[at]).collect();
            OrderedPackage { package: packages[at], configure_first }
        });
        let essential = essential.into_iter().map(|at| packages[at]).collect();
        Self { rest: rest.collect(), essential }
    }

    pub(crate) fn packages(&self) -> impl Iterator<Item = &'a Package> {
        self.essential.iter().copied().chain(self.rest.iter().map(|step| step.package))
    }
}

/// The upgrades whose installed version conflicts with a new package, which dpkg refuses until
/// they are unpacked.
fn in_the_way(status: &str, packages: &[&Package], architecture: &str) -> Vec<usize> {
    let upgrade = |old: Paragraph| {
        let [name, version, conflicts] =
            ["Package", "Version", "Conflicts"].map(|field| old.get(field).unwrap_or_default());
        let at = packages.iter().position(|new| new.name == name)?;
        let clashes = |new: &&Package| {
            covers(new.field("Conflicts"), name, version, architecture)
                || covers(conflicts, &new.name, new.field("Version"), architecture)
        };
        packages.iter().filter(|new| new.name != name).any(clashes).then_some(at)
    };
    paragraphs(status).filter_map(upgrade).collect()
}

/// For each package, the first package that meets each clause of `field`.
fn edges(packages: &[&Package], field: &str, architecture: &str) -> Vec<Vec<usize>> {
    let mut offers: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for (at, package) in packages.iter().enumerate() {
        offers.entry(&package.name).or_default().insert(0, (at, Some(package.field("Version"))));
        for provided in relations(package.field("Provides")) {
            offers.entry(provided.name).or_default().push((at, provided.version));
        }
    }
    let met_by = |relation: &envc_deb::Relation| {
        let offers = offers.get(relation.name).filter(|_| relation.concerns(architecture))?;
        offers.iter().find(|(_, version)| relation.accepts(*version)).map(|(at, _)| *at)
    };
    let of = |package: &&Package| {
        alternatives(package.field(field))
            .filter_map(|(_, options)| options.iter().find_map(met_by))
            .collect()
    };
    packages.iter().map(of).collect()
}

fn dependencies_first(
    edges: &[Vec<usize>],
    roots: impl Iterator<Item = usize>,
    seen: &mut BTreeSet<usize>,
) -> Vec<usize> {
    let mut order = Vec::new();
    for root in roots {
        let mut stack = Vec::from_iter(seen.insert(root).then(|| (root, edges[root].iter())));
        while let Some((at, next)) = stack.last_mut() {
            match next.find(|other| seen.insert(**other)) {
                Some(other) => stack.push((*other, edges[*other].iter())),
                None => {
                    order.push(*at);
                    stack.pop();
                }
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upgrade_comes_before_what_conflicts_with_the_old_version() {
        let packages = [("aa", "Conflicts: bb (<< 2)"), ("bb", "")].map(|(name, fields)| {
            let mut package = Package::default();
            (package.name, package.control) = (name.into(), format!("Version: 3\n{fields}"));
            package
        });
        let first = |old: &str| {
            let order =
                Order::on_top_of(&format!("Package: bb\n{old}"), &packages.each_ref(), "amd64");
            order.rest[0].package.name.clone()
        };
        assert_eq!(first("Version: 1"), "bb");
        assert_eq!(first("Version: 2\nConflicts: aa"), "bb");
        assert_eq!(first("Version: 2"), "aa");
    }
}
