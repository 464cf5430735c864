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

impl crate::Layer {
    pub(crate) fn made_by(self, maker: &str) -> Self {
        Self { maker: maker.into(), ..self }
    }
}
