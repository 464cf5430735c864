//! envc as a library, and `-v`.

use std::fmt::Display;
use std::sync::Mutex;

use envc::{FailureKind, Machine, Reporter};
use envc_schema::{Problem, Sources};

use super::*;

#[derive(Default)]
struct Recorder(Mutex<Vec<String>>);

impl Reporter for Recorder {
    fn status(&self, verb: &str, _: &dyn Display) {
        self.0.lock().unwrap().push(verb.into());
    }

    fn warning(&self, problem: &Problem, _: &Sources) {
        self.0.lock().unwrap().push(problem.message.clone());
    }
}

fn machine(project: &Project) -> Machine {
    let variables = project.variables.iter();
    Machine::with_variables(variables.map(|(name, value)| (name.into(), value.into())))
}

#[test]
fn a_failure_has_its_kind_and_its_line_and_is_not_reported() {
    let (project, reporter) = (Project::new(SOCKET), Recorder::default());
    let machine = machine(&project);
    let open = |name| envc::Project::open(&project.root(), name, &machine, &reporter);
    let refused = open(None).unwrap().check().unwrap_err();
    assert_eq!(refused.kind, FailureKind::Refused);
    assert_eq!(refused.findings[0].rule.id, "runtime-socket");
    assert!(refused.to_string().contains(SOCKET));
    assert_eq!(open(Some("other")).err().unwrap().kind, FailureKind::Input);
    assert!(reporter.0.lock().unwrap().is_empty());
}

#[test]
fn the_settings_are_the_given_machines() {
    let (project, reporter) =
        (Project::new("network { allow \"docs.example\" }"), Recorder::default());
    let machine = machine(&project);
    let check = || envc::Project::open(&project.root(), None, &machine, &reporter)?.check();
    check().unwrap();
    project.write("../machine.kdl", "envc 1\nnot-a-policy");
    assert_eq!(check().unwrap_err().kind, FailureKind::Input);
}

#[test]
fn verbose_names_each_file_on_standard_error_and_changes_no_result() {
    let project = Project::new(SOCKET);
    let quiet = project.envc("check --format json");
    for arguments in ["-v check --format json", "check --format json --verbose"] {
        let verbose = project.envc(arguments);
        assert_eq!((verbose.code, &verbose.stdout), (1, &quiet.stdout));
        assert!(verbose.stderr.contains("envc.kdl") && quiet.stderr.is_empty());
    }
    project.write(
        "a
::error::b/envc.kdl",
        definition(""),
    );
    let said = project.envc("check -v").stderr;
    assert!(
        said.contains("::error::b")
            && !said.contains(
                "
::error::"
            ),
        "{said}"
    );
}
