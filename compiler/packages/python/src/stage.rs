//! The two stages.

mod dependencies;
mod interpreter;
mod tool;
mod venv;

pub use dependencies::PythonDependencies;
pub(crate) use tool::PythonTool;
