//! The files that decide which program a client's name starts.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use envc_host::HostEnvironment;

const INTERPRETERS: [&str; 3] = ["python", "pypy", "node"];
/// The version managers that keep `shims`, `version` and `versions` in one folder.
const MANAGERS: [&str; 4] = ["pyenv", "rbenv", "nodenv", "goenv"];
/// What those read in the working folder.
const CHOICES: [&str; 4] = ["/.python-version", "/.ruby-version", "/.node-version", "/.go-version"];

#[derive(Default)]
pub(super) struct Installation {
    pub(super) files: Vec<PathBuf>,
    /// The folders above the `bin` of the client and of its interpreter.
    pub(super) prefixes: Vec<PathBuf>,
}

impl Installation {
    /// `None` for a wrapper or a version manager that envc does not know, which may read anything.
    pub(super) fn of(host: &HostEnvironment, program: &str) -> Option<Self> {
        let mut all = Self::default();
        all.add_named(host, program).map(|()| all)
    }

    fn add_named(&mut self, host: &HostEnvironment, name: &str) -> Option<()> {
        let paths = std::env::split_paths(host.variable("PATH")?);
        let paths = paths.map(|folder| Path::new("/").join(folder).join(name));
        for path in paths.filter(|path| path.is_file()) {
            let (start, folder) = (start_of(&path)?, path.parent()?);
            if !folder.ends_with("shims") {
                return self.add_program(host, &path, name, &start);
            }
            MANAGERS.iter().find(|manager| start.contains(&format!("libexec/{manager}")))?;
            let root = folder.parent()?;
            self.files.extend([path.clone(), root.join("version")]);
            self.files.extend(CHOICES.map(PathBuf::from));
            let versions = fs::read_dir(root.join("versions")).into_iter().flatten().flatten();
            let mut versions = Vec::from_iter(versions.map(|version| version.path()));
            versions.sort();
            versions.iter().for_each(|version| self.add_file(&version.join("bin").join(name)));
            // The version `system` is the next on PATH.
        }
        Some(())
    }

    fn add_program(
        &mut self,
        host: &HostEnvironment,
        path: &Path,
        name: &str,
        start: &str,
    ) -> Option<()> {
        self.add_file(path);
        let Some(script) = start.strip_prefix("#!") else {
            // Other version managers link each name to one program of their own.
            let real = path.canonicalize().ok()?;
            return real.file_name()?.to_str()?.starts_with(name).then_some(());
        };
        let mut words = script.lines().next()?.split_whitespace();
        let interpreter = words.find(|word| !word.ends_with("/env"))?;
        let kind = interpreter.rsplit('/').next()?;
        let is_known = |name: &str| INTERPRETERS.iter().any(|known| name.starts_with(known));
        if !is_known(kind) || is_known(name) {
            return None;
        }
        if kind == interpreter {
            return self.add_named(host, kind);
        }
        self.add_file(Path::new(interpreter));
        Some(())
    }

    fn add_file(&mut self, path: &Path) {
        for path in [path.to_owned()].into_iter().chain(path.canonicalize()) {
            self.prefixes.extend(path.ancestors().nth(2).map(PathBuf::from));
            self.files.push(path);
        }
    }
}

fn start_of(path: &Path) -> Option<String> {
    let bytes = envc_store::read_start(File::open(path).ok()?, 4096).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}
