//! OCI layers: cutting a tree into them, and making a tree from them.

pub(crate) mod apply;
pub(crate) mod changes;
mod gzip;
pub(crate) mod listing;
pub(crate) mod shipped;
mod writer;

/// The time of every folder, and of what a stage's commands write. A folder is in many layers, and
/// its time must not tie one to the others. This is 2000-01-01.
pub(crate) const FIXED_TIME: u64 = 946_684_800;

/// Adds up the sizes by name, and returns the `count` largest names that have at least `least`.
pub(crate) fn largest<'a>(
    sizes: impl Iterator<Item = (&'a str, u64)>,
    least: u64,
    count: usize,
) -> Vec<&'a str> {
    let mut totals = std::collections::BTreeMap::<_, u64>::new();
    sizes.for_each(|(name, size)| *totals.entry(name).or_default() += size);
    let mut large = Vec::from_iter(totals.into_iter().filter(|(_, size)| *size >= least));
    large.sort_by_key(|(_, size)| std::cmp::Reverse(*size));
    large.into_iter().take(count).map(|(name, _)| name).collect()
}
