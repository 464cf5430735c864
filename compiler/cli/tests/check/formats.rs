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

#[test]
fn each_form_from_a_subfolder() {
    let project = varied_project();
    for format in ["short", "github", "markdown"] {
        let run = project.envc_in("team", &format!("check --format {format}"));
        assert_eq!((run.code, run.stderr.as_str()), (2, ""));
        let root = fs::canonicalize(project.root()).unwrap();
        let shown = run.stdout.replace(root.to_str().unwrap(), "ROOT");
        assert_snapshot(&format!("format-{format}"), &shown);
    }
}

#[test]
fn paths_start_at_the_root_of_a_repository_that_is_named_from_outside() {
    Project::new(SOCKET).envc_in("../", "check --format github shop").prints(&[",file=envc.kdl,"]);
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
        let mount = format!("mount \"~/.aws\" at=\"/{quote}@evil\"");
        project.write("@evil`.envc.kdl", definition(&mount));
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
