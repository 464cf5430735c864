//! `tool python=` and `dependencies python=`.

mod guests;

use envc_fixtures::Wheel;

use crate::*;

fn serve(project: &mut Project, format: &str, wheels: &[Wheel]) {
    let site = Site::http();
    site.serve_wheels(wheels);
    project.set("ENVC_SOURCE_PYTHON", format!("{}/{format}", site.url()));
}

#[test]
fn a_tool_keeps_its_locked_version_until_an_update() {
    let mut project = Project::with_mirror(&[Deb::new("python3", "3.13.5-1")], "python3");
    let wheels = ["1", "2"].map(|version| Wheel::new("my-tool", version));
    serve(&mut project, "json", &wheels[..1]);
    project.ask_for_more("python3", "tool python=\"My_Tool\"");
    project.envc("lock").succeeds();
    let first = project.lock();
    assert!(first.contains(&wheels[0].digest().hex()) && !first.contains("127.0.0.1"), "{first}");

    serve(&mut project, "html", &wheels);
    project.envc("lock").succeeds();
    assert_eq!(project.lock(), first);
    project.envc("lock --update").succeeds();
    assert!(project.lock().contains("wheel \"my-tool\" version=\"2\""), "{}", project.lock());
}

#[test]
fn an_image_with_no_python_is_told_to_add_one() {
    let project = Project::with_mirror(&[Deb::new("other", "1")], "other");
    project.ask_for_more("other", "tool python=\"my-tool\"");
    project.envc("lock").fails(2, &["needs a Python", "envc.kdl:6", "`apt python3`"]);

    project.ask_for_more("other", "dependencies python=\"requirements.txt\"");
    project.write("requirements.txt", Wheel::new("a", "1").pin());
    project.envc("build").fails(2, &["no `python3` on its PATH", "envc.kdl:6"]);
    project.write("requirements.txt", "\na==1 --hash=md5:00\n");
    project.envc("build").fails(2, &["requirements.txt:2: a hash is not"]);
}
