//! The stages.

mod bytecode;
mod dependencies;
mod environment;
mod interpreter;
mod resolved;
mod source;
mod tool;
mod venv;

pub use dependencies::PythonDependencies;
pub(crate) use resolved::ResolvedDependencies;
pub(crate) use tool::PythonTool;
