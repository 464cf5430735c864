//! A machine that loses its power just after a task, and during one.

use crate::harness::ENVC;
use crate::mirrors::SYSTEM;
use crate::vm::{Hardware, Vm};
use crate::*;

/// From here on, only what a program syncs reaches the disk.
const NO_WRITEBACK: &str = "mount -o remount,commit=3600 /; sync
    sysctl -q vm.dirty_writeback_centisecs=0 vm.dirty_ratio=95 vm.dirty_background_ratio=90";

#[test]
#[ignore = "needs root, QEMU, mmdebstrap, file system tools, ssh and the Debian archive"]
fn a_loss_of_power_takes_no_finished_work_and_spoils_no_later_task() {
    let project = Project::on_system(SYSTEM);
    project.define(&format!(
        r#"image {{ {SYSTEM} }}; handoff {{ collect report }}; mount "../data" at="/data""#
    ));
    project.output("echo /note > .gitignore; echo /report >> .gitignore; echo one > tracked");
    let brought = project.packed(Some(&project.build("")));
    fs::copy(ENVC, brought.join("envc")).unwrap();
    let mut vm = Vm::boot(Hardware::default(), &brought);
    vm.ssh("root", "cp /mnt/envc /usr/bin; loginctl enable-linger ada").succeeds();
    vm.make_demo();
    vm.in_demo("mkdir ../data; echo row > ../data/table").succeeds();

    after_a_first_task(&mut vm);
    before_the_journal_is_written(&mut vm);
    after_a_task_that_is_kept(&mut vm);
    during_a_task(&mut vm);
}

/// The worst moment: the file system has recorded each new name, and none of the content.
fn cut_power_after(vm: &mut Vm, script: &str) {
    vm.ssh("root", NO_WRITEBACK).succeeds();
    vm.in_demo(&format!("{script}\necho lost > ../witness; touch ../last; sync ../last"))
        .succeeds();
    vm.cut_power();
    assert_eq!(vm.in_demo("cat ../witness; rm ../witness ../last").succeeds().stdout, "");
}

fn after_a_first_task(vm: &mut Vm) {
    cut_power_after(
        vm,
        "envc build --target archive,oci,bundle --out ../out
        { echo y; sleep 3000; } | script -qec 'envc run --task first -- sh -c \"echo made | tee made note report\"' /dev/null > ../shown &
        until grep -q agent/first ../shown && ! pgrep -x envc; do sleep 2; done; pkill -x sleep",
    );
    let saved = "git fsck --no-progress --no-dangling; git show agent/first:made
        cd ~/.local/state/envc/v1/tasks/first; cat ignored/note collected/report";
    assert_eq!(vm.in_demo(saved).succeeds().stdout, "made\nmade\nmade\n");
    vm.in_demo("envc log first --format json").succeeds().prints(&["/tee", "new commits: 1"]);
    // It needs the approval, and the image's files.
    let again = "envc run --task first --resume -- cat made note /data/table";
    assert_eq!(vm.in_demo(again).succeeds().stdout, "made\nmade\nrow\n");
    vm.in_demo("envc build --target archive,oci,bundle --out ../out; tar -tf ../out/agent.tar")
        .succeeds();
}

fn before_the_journal_is_written(vm: &mut Vm) {
    vm.ssh("root", NO_WRITEBACK).succeeds();
    vm.in_demo("envc run --task second -- sh -c 'echo loose > made'").succeeds();
    vm.cut_power();
    let listed = vm.in_demo("envc ls; git show agent/second:made").succeeds().prints(&["loose"]);
    assert!(!listed.stderr.contains("Salvaged"), "{}", listed.stderr);
}

fn after_a_task_that_is_kept(vm: &mut Vm) {
    cut_power_after(vm, "envc run --task kept -- sh -c 'echo stashed > tracked; git stash -q'");
    let again = "envc run --task kept --resume -- sh -c 'git stash pop -q; cat tracked'";
    assert_eq!(vm.in_demo(again).succeeds().stdout, "stashed\n");
}

fn during_a_task(vm: &mut Vm) {
    let start = "envc run --detach --task cut -- sleep 86400
        envc exec cut -- sh -c 'echo committed > early; git add early; git commit -qm early'";
    vm.in_demo(start).succeeds();
    cut_power_after(vm, "envc exec cut -- sh -c 'rm tracked; echo two > tracked'");
    vm.in_demo("envc ls").succeeds().says(&["machine went down", "`tracked` is empty"]);
    let branch = vm.in_demo("git show agent/cut:early agent/cut:tracked").succeeds();
    assert_eq!(branch.stdout, "committed\none\n", "an emptied file is on the branch");
    vm.in_demo("envc diff --task cut").succeeds().prints(&["-one"]);
    vm.in_demo("envc log cut --format json").succeeds().prints(&["/git"]);
    vm.in_demo("envc run --task cut --resume -- sh -c 'echo three > tracked'").succeeds();
    assert_eq!(vm.in_demo("git show agent/cut:tracked").succeeds().stdout, "three\n");
}
