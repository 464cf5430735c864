//! Work comes back whatever became of the user's checkout.

use super::*;

const WORK: &str = "echo WORK > src/a; git commit -qam work; echo MORE > src/b";

#[track_caller]
fn assert_has_work(machine: &Machine) {
    let look =
        "git fsck --no-dangling >&2; git show agent/t:src/a agent/t:src/b agent/t:secret/key";
    assert_eq!(machine.output(look), "WORK\nMORE\ntreasure\n");
}

#[test]
fn a_checkout_may_be_pruned_moved_or_removed_while_its_task_runs() {
    for body in ["", "workspace { hide secret }"] {
        let machine = Machine::new(body);
        machine.output("echo dirty > ci/job");
        let prune =
            "cd ~/shop; git reset -q --hard; git rm -qr secret src; git commit -q --amend -m other
            git reflog expire --expire=now --all; git gc -q --prune=now";
        machine.task("t --dirty", &format!("{WORK}; {prune}"));
        assert_has_work(&machine);

        let mut machine = Machine::new(body);
        let finished = machine.task("t", &format!("{WORK}; cd; mv shop moved; git init -q shop"));
        assert!(finished.outcome().moved_to.as_ref().unwrap().ends_with("moved/.git"));
        assert_eq!(machine.output("git branch"), "");
        machine.repository = "moved";
        assert_has_work(&machine);

        let mut machine = Machine::new(body);
        let removal = format!("{WORK}; cd; git clone -q shop again; rm -rf shop; mkdir shop");
        machine.refuses("t", &removal, &["no longer at", "work.bundle"]);
        machine.output("git init -q; git fetch -q ../state/v1/tasks/t/work.bundle agent/t:agent/t");
        assert_has_work(&machine);
        machine.repository = "again";
        machine.task("t --resume", "true");
        assert_has_work(&machine);
    }
}

#[test]
fn a_clone_that_the_first_release_kept_is_resumed() {
    let machine = Machine::new("");
    machine.refuses("t", "echo WORK > src/a; echo MORE > src/b; echo >> envc.kdl", &["envc.kdl"]);
    // Leaves only what that release stored.
    let path = machine.path("state/v1/tasks/t/task.json");
    let mut record: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    for (object, fields) in [
        ("", "repository"),
        ("/plan", "secrets mount_points"),
        ("/plan/clone", "has_lfs"),
        ("/plan/clone/origin", "common_id is_sparse lfs_storage"),
        ("/outcome", "advice moved_to ignored from_setup"),
    ] {
        let object = record.pointer_mut(object).unwrap().as_object_mut().unwrap();
        fields.split(' ').for_each(|field| assert!(object.remove(field).is_some(), "{field}"));
    }
    fs::write(path, record.to_string()).unwrap();
    machine.output(
        "cd ../state/v1/tasks/t/git; rm -rf history shown guest-index aside; printf %s ~/shop/.git/objects > objects/info/alternates",
    );
    machine.task("t --resume", "git checkout -q envc.kdl");
    assert_has_work(&machine);
}
