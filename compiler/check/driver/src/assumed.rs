//! The definition that `envc run AGENT` assumes, and how it is read from outside its repository.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use envc_schema::agents::Agent;
use envc_schema::lock::FILE_NAME;
use envc_schema::model::Environment;
use envc_schema::syntax::quoted;
use envc_schema::{Disk, FileKind, Files, Sources};

/// The disk, with `file` and the lock beside it seen at `place`. Relative paths, policies and rules
/// then mean what they would if the user had saved the file there.
pub struct Placed<'a> {
    pub file: &'a Path,
    pub place: &'a Path,
}

impl Placed<'_> {
    fn pairs(&self) -> [(PathBuf, PathBuf); 2] {
        let locks = (self.place.with_file_name(FILE_NAME), self.file.with_file_name(FILE_NAME));
        [(self.place.into(), self.file.into()), locks]
    }

    fn real(&self, path: &Path) -> PathBuf {
        let moved = self.pairs().into_iter().find(|(seen, _)| seen == path);
        moved.map_or_else(|| path.into(), |(_, real)| real)
    }
}

impl Files for Placed<'_> {
    fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        Disk.read(&self.real(path), limit)
    }

    fn kind(&self, path: &Path) -> Option<FileKind> {
        Disk.kind(&self.real(path))
    }

    fn link_target(&self, path: &Path) -> Option<PathBuf> {
        Disk.link_target(&self.real(path))
    }

    /// Rules that look for what a workspace holds see what is really there.
    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, FileKind)>> {
        Disk.list(directory)
    }
}

/// The text of the file that has `environment`, with `agent` added to it.
pub fn with_agent(
    environment: &Environment,
    sources: &Sources,
    agent: &Agent,
    has_login: bool,
) -> String {
    let mut lines = vec![agent.use_line(has_login)];
    if !agent.is_used_by(environment, sources) {
        lines.extend(agent.instructions_line());
    }
    // Two templates' commands would be at odds.
    let command = environment.command.as_ref().map(|command| command.span);
    let is_ours = |span| Agent::at(span, sources).is_some_and(|it| it.name == agent.name);
    if command.is_some_and(|span| !environment.extent.contains(span) && !is_ours(span)) {
        lines.push(format!("command {}", quoted(agent.name)));
    }
    // Only the first `use` of a template may have properties, so this goes before the first node.
    let own = environment.written.iter().filter(|node| environment.extent.contains(node.span));
    let (text, extent) = (&sources.get(environment.extent.file).text, environment.extent);
    let first = own.map(|node| node.span.start).min().unwrap_or(extent.end);
    let head = environment.name.span.end;
    let at = opening_brace(&text[head..first.max(head)]).map_or(first, |at| head + at + 1);
    let added = String::from_iter(lines.iter().map(|line| format!("\n    {line}")));
    let gap = if text[at..].starts_with('\n') { "" } else { "\n   " };
    format!("{}{added}{gap}{}", &text[..at], &text[at..])
}

/// The first that is not in a comment.
fn opening_brace(text: &str) -> Option<usize> {
    let is_open = |before: &str| {
        let line = before.rsplit('\n').next().unwrap_or_default();
        !line.contains("//") && before.matches("/*").count() == before.matches("*/").count()
    };
    text.match_indices('{').map(|(at, _)| at).find(|at| is_open(&text[..*at]))
}

#[cfg(test)]
mod tests {
    use envc_schema::{MemoryFiles, Repository};

    use super::*;
    use crate::load;

    #[test]
    fn an_agent_joins_an_environment_however_that_is_laid_out() {
        let claude = Agent::named("claude").unwrap();
        for (rest, command) in [
            ("{ image { debian trixie } }", "claude"),
            ("/* { */ {\n    image { debian trixie }\n    command \"make\"\n}", "make"),
            ("{ use \"envc:codex\"; image { debian trixie } }", "claude"),
            ("{ use \"envc:claude-code\"; image { debian trixie } }", "claude"),
            ("{ use base }\ntemplate base { image { debian trixie }; command \"a\" }", "claude"),
        ] {
            let (path, mut files) = (Path::new("/a/envc.kdl"), MemoryFiles::default());
            files.write(path, format!("envc 1\nenvironment a {rest}\n"));
            let repository = Repository { files: &files, root: "/a".into() };
            let mut sources = Sources::default();
            let old = load::definition(&repository, path, &mut sources).unwrap();
            let text = with_agent(&old.environments[0], &sources, claude, true);
            let new = load::text(text).unwrap().environments.remove(0);
            assert_eq!(new.logins[0].name, "claude", "{rest}");
            assert_eq!(new.command.unwrap().value, [command], "{rest}");
        }
    }
}
