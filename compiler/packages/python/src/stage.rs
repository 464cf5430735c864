//! The two stages, and what they share.

mod dependencies;
mod interpreter;
mod tool;
mod venv;

use envc_image::Component;
use envc_store::Digest;

pub use dependencies::PythonDependencies;
pub(crate) use tool::PythonTool;

fn component(name: &str, version: &str, hash: Digest) -> Component {
    Component { kind: crate::PURL_TYPE.into(), name: name.into(), version: version.into(), hash }
}
