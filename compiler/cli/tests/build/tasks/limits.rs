//! Memory, processes and disk. Each guest asks for only a little more than a small limit.

use super::*;

const LIMITS: &str = r#"resources memory="96MiB" processes=40 disk="24MiB" shm="128MiB""#;

impl Host {
    /// `excess` ends the task, the limit is named, and the work comes back.
    #[track_caller]
    fn is_stopped(&self, name: &str, excess: &str, limit: &str) -> Ran {
        let script = format!("echo {name} > src/a; {excess}; sleep 40; echo survived");
        let ran = self.task_with(&format!("--task {name}"), &script);
        let said = format!("{name}: {}{}", ran.stdout, ran.stderr);
        assert!(ran.code == 137 && !said.contains("survived"), "{said}");
        assert!(said.contains(&format!("its `{limit}` limit of")), "{said}");
        assert!(said.contains(&format!("set `resources {limit}=`")), "{said}");
        assert_eq!(self.output(&format!("git show agent/{name}:src/a")), format!("{name}\n"));
        ran
    }
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_task_ends_at_a_declared_limit_and_its_work_comes_back() {
    also_under_podman(LIMITS, |host| {
        let fork = "perl -e '$| = 1; for (1..200) { defined($p = fork) or last; $p or sleep 40, exit; $n++ } print $n'";
        let forked: u32 = host.is_stopped("forks", fork, "processes").stdout.parse().unwrap();
        assert!((30..80).contains(&forked), "{forked}");

        let hold = "perl -e '$x = q(x); $x x= $ARGV[0]; sleep $ARGV[1]'";
        let memory = format!("{hold} 30000000 1 && echo fits; {hold} 150000000 40");
        assert_eq!(host.is_stopped("holds", &memory, "memory").stdout, "fits\n");

        // Neither the workspace nor the image's part is too much alone.
        let fill =
            "mkdir target; for f in target/a /tmp/a; do head -c 16M /dev/zero > $f; sync $f; done";
        host.is_stopped("fills", fill, "disk");
    });
    tried("runc docker qemu", "memory processes disk");
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn what_has_no_name_or_no_size_counts_too() {
    in_places("root:runc user:runc user:docker", "", |host| {
        host.output("mkdir -m 777 ../shared; head -c 30M /dev/zero > ../shared/old");
        host.define(&format!("{LIMITS}\nmount \"~/shared\" at=\"/shared\" writable=#true"));
        let write = "head -c 32M /dev/zero";
        for (name, excess) in [
            ("deleted", format!("exec 3>/tmp/a; rm /tmp/a; {write} >&3")),
            ("closed", format!("mkdir /tmp/d; exec 3>/tmp/d/a; chmod 0 /tmp/d; {write} >&3")),
            ("mounted", format!("touch /shared/old; sleep 1.2; echo fits; {write} > /shared/new")),
            ("empty", "mkdir target; cd target; seq 8000 | xargs touch".into()),
        ] {
            let ran = host.is_stopped(name, &excess, "disk");
            assert_eq!(ran.stdout == "fits\n", name == "mounted");
        }
    });
    in_places("user:runc", LIMITS, |host| {
        host.is_stopped("shm", "head -c 110M /dev/zero > /dev/shm/a", "memory");
        let create = if cfg!(target_arch = "aarch64") { 279 } else { 319 };
        let memfd = format!(
            "perl -e 'open F, q(>&=), syscall({create}, $n = q(a), 0); print F q(x) x 1e6 for 1..110; sleep 40'"
        );
        host.is_stopped("memfd", &memfd, "memory");
        // This shell gives up at the first fork that fails.
        let forks = "exec sh -c 'for _ in $(seq 200); do sleep 40 & done'";
        host.is_stopped("brief", forks, "processes");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn with_no_resources_there_are_defaults() {
    let number = |text: &str| text.trim().parse::<u64>().unwrap();
    in_places("root:runc user:runc user:docker root:podman", "", |host| {
        let mark = format!("600.{}", std::process::id());
        let mut task =
            host.start(&format!("exec perl -e '$| = 1; print qq(up\\n); sleep shift' {mark}"));
        let find = format!(
            "p=$(dirname $(grep -la '^perl.*{mark}' /proc/[0-9]*/cmdline 2>/dev/null || true))"
        );
        let of_cgroup = |controller: &str, files: &str| {
            host.output(&format!(
                "{find}; for f in {files}; do for c in $(sed -n 's/^[0-9]*:\\({controller}\\|\\):/\\1/p' $p/cgroup); do cat /sys/fs/cgroup/$c/$f 2>/dev/null || true; done; done"
            ))
        };
        let (processes, memory) = if host.uid == 0 || host.has_engine() {
            let memory = of_cgroup("memory", "memory.max memory.limit_in_bytes");
            (of_cgroup("pids", "pids.max"), Some(memory))
        } else {
            (host.output("$ENVC exec t -- bash -c 'ulimit -Hu'"), None)
        };
        let score = host.output(&format!("{find}; cat $p/oom_score_adj"));
        host.stop(&mut task);
        let table = number(&fs::read_to_string("/proc/sys/kernel/pid_max").unwrap());
        assert!((500..table / 3).contains(&number(&processes)), "{processes}");
        let total =
            number(&host.output("sed -n 's/MemTotal:\\(.*\\)kB/\\1/p' /proc/meminfo")) << 10;
        assert!(memory.iter().all(|most| (1 << 28..total).contains(&number(most))), "{memory:?}");
        assert_eq!(score, "500\n");
    });
}

#[test]
#[ignore = "needs root, runc and the Debian archive"]
fn a_guest_cannot_use_up_a_disk() {
    in_places("root:runc", "", |host| {
        for (name, excess) in [
            ("slowly", "while head -c 1M /dev/zero >&3; do sleep 0.02; done"),
            ("at-once", "cat /dev/zero > target/all"),
            ("inodes", "for n in $(seq 3000); do : > target/$n; done"),
        ] {
            let guest = format!(
                "echo saved > src/a; mkdir target; exec 3>/tmp/a; rm /tmp/a; {excess}; sleep 40"
            );
            let script = format!(
                "mkdir -p ../state; mount -t tmpfs -o size=24m,nr_inodes=2000 disk ../state; $RUN --task {name} -- sh -c \"$GUEST\""
            );
            let mut command = host.script("exec unshare -m sh -ec \"$SCRIPT\"");
            run(command.env("SCRIPT", script).env("GUEST", guest))
                .fails(137, &["the `disk` limit that keeps", "`resources disk=`"]);
            assert_eq!(host.output(&format!("git show agent/{name}:src/a")), "saved\n");
        }
    });
}

#[test]
#[ignore = "needs root and the Debian archive"]
fn a_build_step_ends_at_a_limit_and_its_output_is_only_text() {
    in_places("root:runc user:runc", "", |host| {
        for (limit, excess) in [
            ("MEMORY=64MiB", "perl -e '$x = q(x); $x x= 1e8; sleep 40'"),
            ("PROCESSES=20", "perl -e 'fork or last for 1..100; sleep 40'"),
            ("DISK=8MiB", "exec 3>/a; rm /a; head -c 16M /dev/zero >&3"),
        ] {
            let run_line = format!("printf '\\033]52;c;?\\a\\n'; {excess}; sleep 40");
            host.project.define(&format!("image {{ {SYSTEM}; step big {{ run {run_line:?} }} }}"));
            let ran = host.shell(&format!("ENVC_BUILD_{limit} exec $ENVC build"));
            let name = limit.split('=').next().unwrap();
            let phrases = [
                &format!("its `{}` limit", name.to_lowercase()),
                &format!("set ENVC_BUILD_{name}"),
                "]52;c;?",
            ];
            assert!(!ran.fails(3, &phrases).stderr.contains('\x1b'));
        }
        let wrong = run(host.script("exec $ENVC build").env("ENVC_BUILD_DISK", "much"));
        wrong.fails(2, &["ENVC_BUILD_DISK is not a limit", "4GiB"]);
    });
}
