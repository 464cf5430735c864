//! The image's own Python, as it describes itself in the sandbox.

use envc_error::{Error, Result};
use envc_image::{Command, Tree};

use crate::platform::{CLibrary, PythonPlatform};

const ADD_ONE: &str = "add `apt python3 python3-venv` or `conda python` to the image";

/// It imports only what a minimal installation has.
const QUESTIONS: &str = r#"
import os, sys
try:
    libc = os.confstr("CS_GNU_LIBC_VERSION") or ""
except (ValueError, OSError):
    libc = ""
pips = [folder + "/pip" for folder in sys.path if os.path.isfile(folder + "/pip/__init__.py")]
print("envc", sys.implementation.name, "%d.%d.%d" % sys.version_info[:3], sys.abiflags, libc,
      os.path.realpath(sys.executable), os.path.dirname(os.__file__), "".join(pips[:1]), "", sep="|")
"#;

pub(super) struct Interpreter {
    pub(super) target: PythonPlatform,
    /// With links resolved.
    pub(super) program: String,
    /// Such as `python3.13`.
    pub(super) name: String,
    /// The standard library's folder.
    pub(super) library: String,
    /// The folder of the pip that it imports.
    pub(super) pip: Option<String>,
}

impl Interpreter {
    pub(super) fn on_path(tree: &Tree) -> Result<Self> {
        let folders = tree.variable("PATH").unwrap_or_default().split(':');
        let mut programs = folders.map(|folder| format!("{folder}/python3"));
        let program =
            programs.find(|path| path.starts_with('/') && tree.file(&path[1..]).is_some());
        let missing = || Error::input("the image has no `python3` on its PATH").help(ADD_ONE);
        Self::ask(tree, &program.ok_or_else(missing)?)
    }

    pub(super) fn ask(tree: &Tree, program: &str) -> Result<Self> {
        let arguments = &[program, "-I", "-B", "-c", QUESTIONS];
        let outcome = tree.run(Command { arguments, ..Command::default() })?;
        let answer = outcome.output.iter().find_map(|line| line.strip_prefix("envc|"));
        let answer: Vec<_> = answer.unwrap_or_default().split('|').collect();
        let ["cpython", version, abi_flags, libc, real, library, pip, ""] = answer[..] else {
            let error = Error::input(format!("the image's {program} is not a working CPython 3"));
            return Err(error.details(outcome.output).help(ADD_ONE));
        };
        let glibc =
            libc.strip_prefix("glibc 2.").and_then(|rest| rest.split('.').next()?.parse().ok());
        let has_musl = |machine| tree.file(format!("lib/ld-musl-{machine}.so.1")).is_some();
        let c_library = match glibc {
            Some(minor) => CLibrary::Glibc(minor),
            None if ["x86_64", "aarch64"].into_iter().any(has_musl) => CLibrary::Musl,
            None => CLibrary::Unknown,
        };
        let short = version.rsplit_once('.').map_or(version, |(short, _)| short);
        Ok(Self {
            target: PythonPlatform::new(version, abi_flags, tree.architecture(), c_library)?,
            program: real.into(),
            name: format!("python{short}{}", if abi_flags.contains('t') { "t" } else { "" }),
            library: library.into(),
            pip: (!pip.is_empty()).then(|| pip.into()),
        })
    }
}
