//! Debian's formats: control paragraphs, versions, relations and the `.deb` container.

mod compression;
mod control;
mod package;
mod relation;
mod version;

pub use compression::{Compression, decompress};
pub use control::{Paragraph, paragraphs};
pub use package::{Member, read_members};
pub use relation::{Relation, alternatives, relations};
pub use version::compare_versions;
