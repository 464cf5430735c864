//! Work that may not reach the user's repository.

use super::*;

#[test]
fn a_protected_edit_is_refused_until_it_is_undone() {
    let machine = Machine::new("workspace { protect ci }");
    machine.refuses("a", "echo > src/ENVC.policy.kdl", &["defines an environment"]);
    machine.refuses("b", "mkdir CI; echo > CI/job", &["is protected"]);
    let hostile = "tree=$(printf '040000 tree %s\\t.GIT' $(git rev-parse HEAD:src) | git mktree)
        git reset -q $(git commit-tree -m x $tree) --soft; rm -r * .gitignore";
    let said = machine.refuses("c", hostile, &[]);
    assert!(said.contains("refuses") || said.contains("failed"), "{said}");
    let script = "echo good > src/a; git commit -qam good; echo >> envc.kdl";
    let reason = "an uncommitted edit changes `envc.kdl`, which defines an environment";
    machine.refuses("t", script, &[reason, "`git checkout HEAD -- FILE`"]);
    assert_eq!(machine.output(BRANCHES), "");
    machine.task("t --resume", "git checkout -q HEAD -- envc.kdl");
    assert_eq!(machine.output(ON_BRANCH), "good\nM\tsrc/a\n");
}

#[test]
fn an_exposed_secret_reaches_no_branch() {
    const SECRET: &str = "not-a-real-key-0f3a9c";
    let mut machine = Machine::new("");
    let file = machine.path("key");
    machine.body =
        format!(r#"credential k {{ from file={file:?}; expose env=KEY; ttl "1h"; scope tests }}"#);
    fs::write(&file, SECRET).unwrap();
    let in_edit = "an uncommitted edit has the value of an exposed credential in `f`";
    let removed = "echo $KEY > c; git add c; git commit -qm c; git rm -q c; git commit -qm d";
    for (name, script, place) in [
        ("a", "echo K=$KEY > f", in_edit),
        ("b", removed, "in `c`"),
        ("c", "git commit -q --allow-empty -m \"use $KEY\"", "in its message"),
        ("d", "touch $KEY", "in a file's name"),
        ("e", "echo user:$KEY | base64 > auth", "in `auth`"),
    ] {
        assert!(!machine.refuses(name, script, &[place]).contains(SECRET));
    }
    machine.output(&format!("! grep -q {SECRET} ../state/v1/tasks/*/task.json"));
    machine.task("old", "mkdir target; echo $KEY > target/key");

    machine.output(&format!("echo {SECRET} >> src/a"));
    machine.does_not_start("edited --dirty", "--dirty would include `src/a`");
    machine.output(&format!("echo {SECRET} > token"));
    machine.does_not_start("new --dirty", "--dirty would include `token`");

    fs::write(&file, "another-dummy-value").unwrap();
    machine.refuses("old --resume", "cp target/key key", &["in `key`"]);
    assert_eq!(machine.output(BRANCHES), "");
}
