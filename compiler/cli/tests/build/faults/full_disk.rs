//! A real file system that runs out of room, in a mount namespace of the test's own.

use super::{BUILD, project};
use crate::*;

impl Project {
    /// Puts `folder` on a disk with no room, then with a little more each time, until the command
    /// succeeds. After each failure the disk is made larger, and the command must work.
    fn survives_a_full(&self, folder: &str, arguments: &str) {
        self.output("mkdir -p ../out ../store ../start; cp -a ../shop ../store ../out ../start");
        let list = "find ../shop ../out -type f -exec sha256sum {} + | sort";
        let expected = self.output(&format!("$ENVC {arguments}; {list}"));
        let attempt = |room: usize| {
            let script = format!(
                "cd ..; rm -rf shop/* store out/*; mkdir store; mount -t tmpfs -o size=1g disk {folder}
                cp -a start/* .; cd shop; {list} > ../before
                mount -o remount,size=$(( $(df -k --output=used ../{folder} | tail -1) + {room} ))k ../{folder}
                $ENVC {arguments} > ../stdout 2> ../stderr && echo 0 > ../code || echo $? > ../code
                {list} > ../after; mount -o remount,size=1g ../{folder}; $ENVC {arguments}; {list}
                ! ls ../store/v1/tmp | grep ."
            );
            let again = run(self.program("unshare").args(["-m", "sh", "-ec", &script]));
            assert_eq!(again.succeeds().stdout, expected, "with {room} KiB");
            let code = self.read("../code").trim().parse().unwrap();
            Ran { code, stdout: self.read("../stdout"), stderr: self.read("../stderr") }
        };
        // A size of 0 would mean no limit.
        let first = if folder == "shop" { 0 } else { 4 };
        let sizes = std::iter::successors(Some(first), |room| Some(room + 4 + room / 16 * 4));
        let failures = sizes.map(attempt).take_while(|ran| ran.code != 0).inspect(|ran| {
            assert!(ran.code == 3 && ran.stderr.contains("No space left"), "{}", ran.stderr);
            assert!(ran.stderr.contains("free some space"), "{}", ran.stderr);
            assert!(folder != "shop" || self.read("../before") == self.read("../after"));
        });
        assert_ne!(failures.count(), 0);
    }
}

#[test]
#[ignore = "needs root"]
fn a_build_and_a_pull_say_so_and_work_once_there_is_room() {
    project().survives_a_full("store", BUILD);
    project().survives_a_full("out", BUILD);
    let (project, registry) = (project(), Mock::start());
    project.push(&registry.image());
    project.empty_the_store();
    project.survives_a_full("store", &format!("pull {} --out ../out", registry.image()));
}

#[test]
#[ignore = "needs root"]
fn the_users_files_stay_as_they_were() {
    let locked = project();
    locked.envc("lock").succeeds();
    locked.ask_for("library");
    locked.survives_a_full("shop", "lock");
    let misspelt = project();
    misspelt.define("imgae { debian trixie }");
    misspelt.survives_a_full("shop", "check --fix");
}
