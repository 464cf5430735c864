//! Debian's formats: control paragraphs, versions, relations and the `.deb` container.

mod compression;
mod control;
mod package;
mod relation;

pub use compression::{Compression, decompress};
pub use control::{Paragraph, paragraphs};
pub use envc_schema::compare_versions;
pub use package::{Member, read_members};
pub use relation::{Relation, alternatives, covers, relations};
