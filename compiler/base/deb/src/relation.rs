//! The syntax of Depends, Provides, Conflicts, Breaks and Replaces.

use std::cmp::Ordering;

use crate::compare_versions;

/// One `name[:architecture] [(operator version)]`.
#[derive(Clone, Copy, Debug)]
pub struct Relation<'a> {
    pub name: &'a str,
    qualifier: Option<&'a str>,
    operator: &'a str,
    pub version: Option<&'a str>,
}

/// The comma-separated clauses of a field.
fn clauses(field: &str) -> impl Iterator<Item = &str> {
    field.split(',').map(str::trim).filter(|clause| !clause.is_empty())
}

/// Each clause of a field like Depends: its text, and the relations of which one must hold.
pub fn alternatives(field: &str) -> impl Iterator<Item = (&str, Vec<Relation<'_>>)> {
    clauses(field).map(|clause| (clause, clause.split('|').map(Relation::parse).collect()))
}

/// The relations of a field that has no alternatives.
pub fn relations(field: &str) -> impl Iterator<Item = Relation<'_>> {
    clauses(field).map(Relation::parse)
}

/// Whether a field like Conflicts or Replaces covers this package.
pub fn covers(field: &str, name: &str, version: &str, architecture: &str) -> bool {
    relations(field)
        .any(|it| it.name == name && it.concerns(architecture) && it.accepts(Some(version)))
}

impl<'a> Relation<'a> {
    /// A malformed constraint is kept, and accepts nothing.
    fn parse(text: &'a str) -> Self {
        let (target, constraint) = match text.split_once('(') {
            Some((target, rest)) => (target, Some(rest.trim().trim_end_matches(')'))),
            None => (text, None),
        };
        let (name, qualifier) = match target.trim().split_once(':') {
            Some((name, qualifier)) => (name, Some(qualifier)),
            None => (target.trim(), None),
        };
        let version = constraint.map(|text| text.trim_start_matches(['<', '=', '>']));
        let operator = constraint.zip(version).map_or("", |(all, v)| &all[..all.len() - v.len()]);
        Self { name, qualifier, operator, version: version.map(str::trim) }
    }

    /// False for a relation to a foreign architecture's package, which is never installed.
    pub fn concerns(&self, architecture: &str) -> bool {
        self.qualifier.is_none_or(|q| q == "any" || q == "native" || q == architecture)
    }

    /// Whether something of this name meets the relation. Provides may give no version.
    pub fn accepts(&self, version: Option<&str>) -> bool {
        let Some(wanted) = self.version else { return true };
        let Some(order) = version.map(|version| compare_versions(version, wanted)) else {
            return false;
        };
        match self.operator {
            "<<" => order == Ordering::Less,
            "<=" | "<" => order != Ordering::Greater,
            "=" | "" => order == Ordering::Equal,
            ">=" | ">" => order != Ordering::Less,
            ">>" => order == Ordering::Greater,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_alternatives_qualifiers_and_constraints() {
        let all: Vec<_> = alternatives("a:any (>= 1.2) | b,\n c:i386(<<2),").collect();
        let [(text, first), (_, second)] = &all[..] else { panic!("{all:?}") };
        assert_eq!(*text, "a:any (>= 1.2) | b");
        assert_eq!((first[0].name, first[1].name, second[0].name), ("a", "b", "c"));
        assert!(first[0].accepts(Some("1.2")) && !first[0].accepts(Some("1.2~")));
        assert!(!first[0].accepts(None) && first[1].accepts(None));
        assert!(second[0].accepts(Some("1")) && !second[0].accepts(Some("2")));
        assert!(first[0].concerns("amd64") && !second[0].concerns("amd64"));
    }
}
