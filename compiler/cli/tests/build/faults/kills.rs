//! SIGKILL at chosen system calls, which strace delivers.

use super::{BUILD, project};
use crate::*;

/// Those by which a file appears, changes or goes, and by which a request is sent.
const CALLS: [&str; 7] = ["/^rename", "/^mkdir", "/^unlink", "/^link", "fsync", "write", "writev"];

/// Gives `attempt` a command prefix that kills at the first such call, then the second and so on,
/// until it says that nothing was killed. Past a few, only every rename gets its turn.
pub(crate) fn at_each(calls: &[&str], flags: &str, mut attempt: impl FnMut(&str) -> bool) -> usize {
    let mut kills = 0;
    for call in calls {
        let next = |n: &usize| Some(n + if call.contains("rename") { 1 } else { 1 + n / 2 });
        let strace =
            |n| format!("strace {flags} -e trace={call} -e inject={call}:signal=KILL:when={n}");
        kills += std::iter::successors(Some(1), next).take_while(|n| attempt(&strace(*n))).count();
    }
    kills
}

impl Project {
    /// Kills the command at each point, from the same start. `look` sees what that leaves. Run
    /// again, the command must give just what it does when left alone.
    fn survives_kills(&self, arguments: &str, reset: impl Fn(), look: impl Fn()) {
        let folders = "../shop ../out";
        self.output("mkdir -p ../out ../store ../start; cp -a ../shop ../store ../start");
        let restore = || {
            reset();
            self.output("cd ..; rm -rf shop/* store out/*; cp -a start/* .");
        };
        let printed = self.envc(arguments).succeeds().stdout;
        let written = self.contents(folders);
        // Each thread and process counts its own calls, so following them gives other points.
        let mut kills = 0;
        for (calls, flags) in [(&CALLS[..1], "-o ../trace"), (&CALLS, "-o ../trace -f")] {
            kills += at_each(calls, flags, |strace| {
                restore();
                let killed = self.shell(&format!("exec {strace} $ENVC {arguments}"));
                // A call that never returned. envc's own SIGKILLs are in the trace too.
                if !self.read("../trace").contains(" = ?\n") {
                    return false;
                }
                look();
                // Only a helper was killed.
                if killed.code > 0 {
                    killed.fails_clearly(&[]);
                }
                let again = self.envc(arguments);
                assert_eq!(again.code, 0, "after {strace}: {}", again.stderr);
                assert!(again.stdout == printed || arguments.starts_with("gc"), "after {strace}");
                assert_eq!(self.contents(folders), written, "after {strace}");
                if self.path("../store/v1").exists() {
                    self.assert_store_is_sound();
                }
                true
            });
        }
        assert!(kills > 3, "{kills} kills");
    }
}

#[test]
#[ignore = "needs strace"]
fn lock_leaves_the_old_lock_or_the_new() {
    let project = project();
    project.envc("lock").succeeds();
    let old = project.lock();
    project.publish("debian", &Release::new("trixie", &tool_and_library("2")));
    let look = || {
        let now = project.lock();
        assert!(now == old || (now.contains("version=\"2\"") && now.ends_with("}\n")), "{now}");
    };
    project.survives_kills("lock --update", || (), look);
}

#[test]
#[ignore = "needs strace"]
fn build_can_be_run_again() {
    project().survives_kills(BUILD, || (), || ());
}

#[test]
#[ignore = "needs strace"]
fn pull_can_be_run_again() {
    let (project, registry) = (project(), Mock::start());
    project.push(&registry.image());
    project.empty_the_store();
    let pull = format!("pull {} --target oci,archive --out ../out", registry.image());
    project.survives_kills(&pull, || (), || ());
}

#[test]
#[ignore = "needs strace"]
fn push_tags_only_a_whole_signed_image() {
    let (project, registry) = (project(), Mock::start());
    let digest = project.build("").digest;
    let look = || {
        if registry.contents().contains_key("latest") {
            let pull = format!("pull {} --key ours.pub", registry.image());
            let script = format!("rm -rf ../other; ENVC_STORE=../other $ENVC {pull}");
            assert!(project.output(&script).contains(&digest));
        }
    };
    let push = format!("push {} --key ours.key", registry.image());
    project.survives_kills(&push, || registry.contents().clear(), look);
}

#[test]
#[ignore = "needs strace"]
fn gc_leaves_a_store_that_builds() {
    let project = project();
    let build = || project.envc("build --target oci,bundle").succeeds().stdout;
    let printed = build();
    let artifacts = project.contents("../store/v1/artifacts");
    let look = || {
        assert_eq!(build(), printed);
        assert_eq!(project.contents("../store/v1/artifacts"), artifacts);
    };
    project.survives_kills("gc --all", || (), look);
}

#[test]
#[ignore = "needs strace"]
fn a_fix_leaves_the_old_text_or_the_new() {
    let project = project();
    project.define("imgae { debian trixie }");
    let old = project.read("envc.kdl");
    let look = || assert_eq!(project.read("envc.kdl").replace("image", "imgae"), old);
    project.survives_kills("check --fix", || (), look);
}
