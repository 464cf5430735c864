//! What `copy` and a step's `input` take when git cannot say what it ignores.

use crate::*;

#[test]
fn ignored_files_stay_out_or_the_build_stops() {
    let mut project = Project::tool();
    project.set("GIT_CONFIG_NOSYSTEM", "1");
    project.add_to_image(r#"copy "app" to="/opt/app""#);
    let script = "git init -q; mkdir app; touch app/main app/private; echo private > .gitignore
        git init -q app/inner; touch app/inner/secret; echo secret > app/inner/.git/info/exclude";
    project.output(script);
    let image = project.image();
    let copied = Vec::from_iter(image.paths().filter(|it| it.starts_with("opt/app/")));
    assert_eq!(copied, ["opt/app/main"]);

    for node in [r#"copy "app" to="/opt/app""#, r#"step s { input "app"; run "true" }"#] {
        project.add_to_image(node);
        // git's own switch for testing a checkout of another owner, which needs no root.
        let ran = project.shell("GIT_TEST_ASSUME_DIFFERENT_OWNER=1 $ENVC build");
        ran.fails(3, &["safe.directory", "envc.kdl:5:"]);
        project.shell("PATH=/nowhere $ENVC build").fails(3, &["git did not start"]);
    }
    project.write(".git/index", "damaged");
    project.envc("build").fails(3, &["git cannot read the repository"]);
}
