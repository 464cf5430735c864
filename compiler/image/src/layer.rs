//! OCI layers: cutting a tree into them, and making a tree from them.

pub(crate) mod apply;
pub(crate) mod changes;
mod gzip;
pub(crate) mod shipped;
mod writer;
