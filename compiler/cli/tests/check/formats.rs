//! The short, GitHub and Markdown forms.

use pulldown_cmark::{Event, Options, Parser, Tag};

use super::*;

/// Findings of each severity, one from a template, one with others of the same cause, and one waived.
pub(crate) fn varied_project() -> Project {
    let project = Project::new("");
    let body = "use docker\nuser root\nprivileges { capability SYS_PTRACE }";
    project.write("envc.kdl", definition(body) + "import \"team/docker.envc.kdl\"\n");
    project.write("team/docker.envc.kdl", format!("envc 1\ntemplate docker {{ {SOCKET} }}\n"));
    project.write("team/typo.envc.kdl", definition("netwrok"));
    let waived = "mount \"~/.kube\" at=\"/kube\"\n\
        waive credential-file-mounted reason=\"Holds a test cluster\" until=\"2999-01-31\"";
    project.write("team/waived.envc.kdl", definition(waived));
    project.write("envc.policy.kdl", policy("forbid mount-home"));
    project
}

#[track_caller]
pub(crate) fn assert_snapshot(format: &str, text: &str) {
    super::assert_snapshot(&format!("format-{format}"), text);
}

#[test]
fn each_form_from_a_subfolder() {
    let project = varied_project();
    for format in ["short", "github", "markdown"] {
        let mut command = project.command(&["check", "--format", format]);
        let run: Ran = command.current_dir(project.path("team")).output().unwrap().into();
        assert_eq!((run.code, run.stderr.as_str()), (2, ""));
        let root = fs::canonicalize(project.root()).unwrap();
        assert_snapshot(format, &run.stdout.replace(root.to_str().unwrap(), "ROOT"));
    }
}

#[test]
fn paths_start_at_the_root_of_a_repository_that_is_named_from_outside() {
    let project = Project::new(SOCKET);
    let mut command = project.command(&["check", "--format", "github", "shop"]);
    let run: Ran = command.current_dir(project.folder.path()).output().unwrap().into();
    assert!(run.stdout.contains(",file=envc.kdl,"), "{}", run.stdout);
}

#[cfg(unix)]
#[test]
fn users_text_is_never_a_workflow_command() {
    let project = Project::new("");
    project.write("::a,b%0A\n.envc.kdl", definition(r#""x\n::warning::y %0A ##[error]z""#));
    let stdout = project.run(&["check", "--format", "github"]).stdout;
    assert_eq!(stdout.lines().count(), 3, "{stdout}");
    assert!(stdout.contains(r",file=%3A%3Aa%2Cb%250A\u{a}.envc.kdl,line=4,"), "{stdout}");
    assert!(stdout.contains("y %250A ##"), "{stdout}");
    for format in ["human", "short", "markdown"] {
        let stdout = project.run(&["check", "--format", format]).stdout;
        let is_command = |line: &str| line.trim().starts_with("::") || line.contains("##[");
        assert!(stdout.contains("::warning::y") && !stdout.lines().any(is_command), "{stdout}");
    }
}

#[test]
fn users_text_is_never_markup_or_a_mention() {
    let markup =
        "@evil <img/src=evil> [evil](b) *evil* ~~evil~~ $evil$ https://evil.example #1evil";
    for quote in ["", "`", "``", "` `", "`a`", "\\n\\n", "\\\\`"] {
        let project = Project::new(&format!("\"{quote}{markup}{quote} {markup}\""));
        project.write(
            "@evil`.envc.kdl",
            definition(&format!("mount \"~/.aws\" at=\"/{quote}@evil\"")),
        );
        let comment = project.run(&["check", "--format", "markdown"]).stdout;
        assert!(comment.contains("<img/src=evil>"), "{comment}");
        for event in Parser::new_ext(&comment, Options::all()) {
            match event {
                Event::Code(_) => {}
                Event::Start(Tag::Link { .. } | Tag::Emphasis) => panic!("{comment}"),
                other => assert!(!format!("{other:?}").contains("evil"), "{other:?}\n{comment}"),
            }
        }
    }
}
