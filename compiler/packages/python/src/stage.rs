//! The two stages, and what they share.

mod dependencies;
mod interpreter;
mod tool;
mod venv;

use envc_image::Component;
use envc_store::Digest;

pub use dependencies::Dependencies;
pub use tool::InstalledTool;

fn component(name: &str, version: &str, hash: Digest) -> Component {
    Component { kind: "pypi".into(), name: name.into(), version: version.into(), hash }
}
