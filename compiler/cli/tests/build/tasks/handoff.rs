//! How work comes back from a real guest. The runner's own tests have the hand-off's many cases.

use super::*;

const ON_BRANCH: &str = "git log --format=%s main..agent/t; git diff --name-status main agent/t";

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn commits_and_leftovers_come_back_and_nothing_planted_runs() {
    let body = r#"handoff { collect target }; workspace { hide secret }
        setup "echo gen | tee gen other; mkdir -p .git/hooks; touch .git/hooks/h""#;
    everywhere(body, |host| {
        let ran = host.path("../ran").display().to_string();
        // More than a VM's file server may hold open.
        let many = if host.is_vm() { 1500 } else { 1 };
        host.output(&format!(
            "mkdir many; (cd many; seq {many} | xargs touch); printf '*.iso\n*.local\n' >> .gitignore; git add .; git commit -qm many
            printf '#!/bin/sh\\ntouch {ran}' | tee .git/hooks/reference-transaction > .git/hooks/post-index-change; chmod +x .git/hooks/*; echo mine > src/b"
        ));
        let script = format!(
            "test -z \"$(find . -type f -links +1)\" && test $(cat src/b) = two || exit 9
            ls -l many | wc -l; git cat-file --batch-all-objects --batch | grep -ac treasure
            echo changed > src/a; git commit -qam first; rm src/b ci/job; mkdir ci/job; touch ci/job/x; echo new > 'src/n ew'; mkdir target; echo r > target/report; ln -s /etc/passwd target/link
            echo mine >> other; touch plan.local; truncate -s 5M big.iso
            for hook in pre-commit post-commit reference-transaction; do printf '#!/bin/sh\\ntouch {ran}' > .git/hooks/$hook; done; chmod +x .git/hooks/*
            git config core.fsmonitor 'touch {ran}'; git config filter.x.clean 'touch {ran}'; echo '* filter=x' > .gitattributes
            mkfifo src/.gitignore; chmod 0 src"
        );
        let mut start = host.script("ulimit -n 1024; $RUN --task t -- bash -c \"$SCRIPT\"");
        let told = ["did not: gen ", "ignored: plan.local", "ignored: target/ ", ": big.iso "];
        let printed = run(start.env("SCRIPT", script)).succeeds().says(&told).stdout;
        assert_eq!(printed, format!("{}\n0\n", many + 1));
        let expected = "Changes that the task left uncommitted\nfirst\nA\t.gitattributes\nD\tci/job\nA\tci/job/x\nA\tother\nM\tsrc/a\nD\tsrc/b\nA\tsrc/n ew\n";
        assert_eq!(host.output(ON_BRANCH), expected);
        assert!(!host.path("../ran").exists());
        let checkout = "git fsck --no-dangling 2>&1; git branch --show-current; cat src/a src/b";
        assert_eq!(host.output(checkout), "main\none\nmine\n");
        assert_eq!(host.output("ls ../state/v1/tasks/t/collected/target"), "report\n");
        assert_eq!(host.logged("t", "handoff"), ["allowed agent/t"]);
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_second_task_gets_a_clean_clone_whose_index_git_trusts() {
    in_places(&chosen_or("user:runc root:runc user:docker root:podman"), "", |host| {
        // Unlike `git status`, this reads no file to make up for stat data that does not match.
        let look = "git diff-files --name-only; git describe; cat src/a; test ! -e target";
        host.output("git tag -am release v1");
        let edit = "echo edit >> src/a; mkdir target; touch target/x src/new; git add src; git commit -qm edit";
        for name in ["first", "second"] {
            let ran = host.task_with(&format!("--task {name}"), &format!("set -e; {look}; {edit}"));
            assert_eq!(ran.succeeds().stdout, "v1\none\n");
            let changes = host.output(&format!("git diff --name-only main agent/{name}"));
            assert_eq!(changes, "src/a\nsrc/new\n");
        }
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_protected_edit_is_refused_even_if_reverted_and_the_work_can_be_fixed() {
    let places = chosen_or("user:runc user:docker root:runc root:podman");
    in_places(&places, "workspace { protect ci }", |host| {
        let ran = host.path("../ran").display().to_string();
        let script = format!(
            "echo evil > ci/job; git commit -qam evil; git revert --no-edit HEAD >&2; echo good > src/a; git config core.fsmonitor 'touch {ran}'"
        );
        let told = ["changes `ci/job`, which is protected", "`git reset`", "state/v1/tasks/t/work"];
        host.task(&script).fails(125, &told);
        let look = "git branch --list 'agent/*'; cd ../state/v1/tasks/t/work; git status --short";
        assert_eq!(host.output(look), " M src/a\n");
        assert!(!host.path("../ran").exists());
        assert_eq!(host.output("git count-objects -v | grep in-pack"), "in-pack: 0\n");
        host.envc("rm t").fails(2, &["work that is on no branch"]);

        let repair = "git config --unset core.fsmonitor && git reset -q HEAD~2";
        host.task_with("--resume --task t", repair).succeeds();
        assert_eq!(host.output(ON_BRANCH), "Changes that the task left uncommitted\nM\tsrc/a\n");
        assert_eq!(host.logged("t", "handoff"), ["denied agent/t", "allowed agent/t"]);
        let log = host.envc("log t").succeeds().stdout;
        assert!(log.contains("agent/t: new commits: 1\n  earlier, refused: commit "), "{log}");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_worktree_and_what_keep_names_outlast_the_guest_and_nothing_else_does() {
    everywhere("keep \"~/.notes\" \"~/deep/file\"", |host| {
        let script = "git worktree add -q --detach /tmp/w; echo aside > /tmp/w/file
            mkdir ~/.notes ~/deep; touch ~/.notes/n ~/deep/{file,other} ~/lost";
        host.task(script).succeeds().says(&["the worktree `/tmp/w`", "Kept"]);
        let look = "find ~/.notes ~/deep ~/lost -type f 2>/dev/null; git -C /tmp/w status --short";
        let resumed = host.task_with("--resume", look).succeeds().stdout;
        assert_eq!(resumed, "/home/agent/.notes/n\n/home/agent/deep/file\n?? file\n");
    });
    tried("runc docker qemu", "keep");
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn dirty_resume_and_keep_carry_state_over() {
    in_containers("keep \"~/.notes\" \"~/deep/file\"", |host| {
        host.output("echo dirty > src/a; echo new > untracked");
        let script = "cat src/a; test -e untracked && mkdir ~/.notes ~/deep && touch ~/.notes/n ~/deep/{file,other} ~/lost src/first";
        assert_eq!(host.task_with("--task t --dirty", script).succeeds().stdout, "dirty\n");
        host.task("true").fails(125, &["there is a task `t` already", "--resume"]);
        let look = "find ~/.notes ~/deep ~/lost -type f 2>/dev/null; ls src; touch src/second";
        let resumed = host.task_with("--resume", look).succeeds();
        assert_eq!(resumed.stdout, "/home/agent/.notes/n\n/home/agent/deep/file\na\nb\nfirst\n");
        assert_eq!(host.output("git branch --list 'agent/*'; git rev-list --count main..agent/t; git status --short"), "  agent/t\n3\n M src/a\n?? untracked\n");

        host.envc("rm t").succeeds();
        host.task("test ! -e ~/.notes && touch again").succeeds();
        assert_eq!(host.output("git branch --list 'agent/*'"), "  agent/t\n  agent/t-2\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn an_exposed_file_is_on_no_branch_even_if_envc_is_killed() {
    let body = r#"credential k { from env=API_KEY; expose file="/workspace/.env"; ttl "1h"; scope tests }"#;
    in_places("user:runc", body, |host| {
        let mut killed = host.start("cp .env copy; echo copied; sleep 60");
        killed.kill().and_then(|()| killed.wait()).unwrap();
        let mut listings = (0..500).map(|_| host.envc("ls").succeeds());
        let salvaged = listings.find(|ran| ran.stderr.contains("Salvaged")).unwrap();
        salvaged.says(&["credential in `copy`"]);
        assert_eq!(host.output("git branch --list 'agent/*'"), "");

        let script = "test -s .env && touch fine && git add -A && git commit -qm all";
        host.task_with("--task fine", script).succeeds();
        assert_eq!(host.output("git diff --name-only main agent/fine"), "fine\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn twenty_tasks_at_once_give_twenty_branches_and_logs() {
    on_any_runtime("", |host| {
        let start = |n| {
            let script = format!(
                "echo {n} > own; git add own; git commit -qm {n}; mv src/a src/{n}; cat src/{n}"
            );
            let mut guest = host.guest(&format!("--task t{n}"), &script);
            guest.stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        };
        // Each emulated VM keeps a core busy for seconds.
        let count = if host.is_vm() { 3 } else { 20 };
        for task in Vec::from_iter((0..count).map(start)) {
            assert!(task.unwrap().wait().unwrap().success());
        }
        for n in 0..count {
            let look = format!("git show agent/t{n}:own; git ls-tree --name-only agent/t{n}:src");
            assert_eq!(host.output(&look), format!("{n}\n{n}\nb\n"));
            let reads = host.logged(&format!("t{n}"), "read");
            let numbered = reads.iter().filter(|read| {
                read.contains("/src/") && read.ends_with(|c: char| c.is_ascii_digit())
            });
            assert_eq!(Vec::from_iter(numbered), [&format!("allowed /workspace/src/{n}")]);
        }
        assert_eq!(host.envc("ls").stdout.matches("exit 0").count(), count);
    });
}
