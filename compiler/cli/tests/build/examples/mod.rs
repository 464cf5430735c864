//! The projects in examples/, built from the machine's package sources and run with no network.

mod node;
mod python;
mod rust;

use std::path::Path;

use crate::project::{Project, Ran};

/// A copy of one example in a fresh git repository.
struct Example(Project);

impl Example {
    /// It passes `check`, and two cold builds of it give one digest.
    fn build(name: &str) -> Self {
        let mut project = Project::on_debian("trixie", &[], "bash");
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name);
        project.variables.insert("EXAMPLE", source.display().to_string());
        project.variables.insert("ENVC_STATE", project.path("state").display().to_string());
        project
            .shell(
                r#"rm key.asc; cp -R "$EXAMPLE"/. .; rm -f envc.lock
                git init -q -b main; git config user.name Tester; git config user.email tester@envc.example
                $ENVC lock; git add -A; git commit -qm example; $ENVC check --deny warnings"#,
            )
            .succeeds();
        let [first, second] = [(); 2].map(|()| project.build("--locked --no-cache").digest);
        assert_eq!(first, second);
        Self(project)
    }

    /// Runs a shell script as a task.
    fn run(&self, script: &str) -> Ran {
        let mut command = self.0.command(crate::project::ENVC);
        crate::project::run(command.args(["run", "--yes", "--", "sh", "-ec", script]))
    }
}
