//! How work comes back, and what does not.

use super::*;

const ON_BRANCH: &str = "git log --format=%s main..agent/t; git diff --name-status main agent/t";

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn commits_and_leftovers_come_back_and_nothing_planted_runs() {
    everywhere("handoff { collect target }", |host| {
        let ran = host.path("ran").display().to_string();
        host.shell(&format!("printf '#!/bin/sh\\ntouch {ran}' | tee .git/hooks/reference-transaction > .git/hooks/post-index-change; chmod +x .git/hooks/*; echo mine > src/b"));
        let script = format!(
            "test -z \"$(find . -type f -links +1)\" && test $(cat src/b) = two || exit 9
            echo changed > src/a; git commit -qam first; rm src/b ci/job; mkdir ci/job; touch ci/job/x; echo new > 'src/n ew'; mkdir target; echo r > target/report; ln -s /etc/passwd target/link
            for hook in pre-commit post-commit reference-transaction; do mkdir -p .git/hooks; printf '#!/bin/sh\\ntouch {ran}' > .git/hooks/$hook; done; chmod +x .git/hooks/*
            git config core.fsmonitor 'touch {ran}'; git config filter.x.clean 'touch {ran}'; echo '* filter=x' > .gitattributes
            mkfifo src/.gitignore; chmod 0 src"
        );
        host.task(&script).succeeds();
        let expected = "Changes that the task left uncommitted\nfirst\nA\t.gitattributes\nD\tci/job\nA\tci/job/x\nM\tsrc/a\nD\tsrc/b\nA\tsrc/n ew\n";
        assert_eq!(host.shell(ON_BRANCH), expected);
        assert!(!host.path("ran").exists());
        assert_eq!(
            host.shell("git fsck --no-dangling 2>&1; git branch --show-current; cat src/a src/b"),
            "main\none\nmine\n"
        );
        assert_eq!(host.shell("ls ../state/v1/tasks/t/collected/target"), "report\n");
        assert_eq!(host.logged("t", "handoff"), ["allowed agent/t"]);
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_protected_edit_is_refused_even_if_reverted_and_the_work_can_be_mended() {
    in_containers("workspace { protect ci }", |host| {
        let ran = host.path("ran").display().to_string();
        let script = format!(
            "echo evil > ci/job; git commit -qam evil; git revert --no-edit HEAD >&2; echo good > src/a; git config core.fsmonitor 'touch {ran}'"
        );
        host.task(&script).fails(
            125,
            &["changes `ci/job`, which is protected", "`git reset`", "state/v1/tasks/t/work"],
        );
        assert_eq!(
            host.shell(
                "git branch --list 'agent/*'; cd ../state/v1/tasks/t/work; git status --short"
            ),
            " M src/a\n"
        );
        assert!(!host.path("ran").exists());
        assert_eq!(host.shell("git count-objects -v | grep in-pack"), "in-pack: 0\n");
        host.envc("rm t").fails(2, &["work that is on no branch"]);

        let repair = "git config --unset core.fsmonitor && git reset -q HEAD~2";
        run(&mut host.guest("--resume --task t", repair)).succeeds();
        assert_eq!(host.shell(ON_BRANCH), "Changes that the task left uncommitted\nM\tsrc/a\n");
        assert_eq!(host.logged("t", "handoff"), ["denied agent/t", "allowed agent/t"]);
        let log = host.envc("log t").succeeds().stdout;
        assert!(log.contains("agent/t: new commits: 1\n  earlier, refused: commit "), "{log}");
    });
    on_any_runtime("", |host| {
        let told = ["an uncommitted edit changes `envc.kdl`", "`git checkout HEAD -- FILE`"];
        host.task("echo good > src/a; git commit -qam good; echo >> envc.kdl").fails(125, &told);
        run(&mut host.guest("--resume --task t", "git checkout -q HEAD -- envc.kdl")).succeeds();
        assert_eq!(host.shell(ON_BRANCH), "good\nM\tsrc/a\n");
    });
    on_any_runtime("workspace { protect ci }", |host| {
        for (script, why) in [
            ("echo >> envc.kdl", "defines an environment"),
            ("echo > src/ENVC.policy.kdl", "defines an environment"),
            ("mkdir CI; echo > CI/job", "is protected"),
            (
                "git reset -q $(git commit-tree -m x $(printf '040000 tree %s\\t.GIT' $(git rev-parse HEAD:src) | git mktree)) --soft; rm -r * .gitignore",
                "refuses|failed",
            ),
        ] {
            let ran = run(&mut host.guest("", script));
            assert!(
                ran.code == 125 && why.split('|').any(|why| ran.stderr.contains(why)),
                "{script}: {}",
                ran.stderr
            );
        }
        assert_eq!(host.shell("git branch --list 'agent/*'"), "");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn hidden_files_are_in_no_object_and_survive_the_hand_off() {
    let body = "workspace { only src secret; hide \"secret/key\" }";
    everywhere(body, |host| {
        let script = "git cat-file --batch-all-objects --batch | tr -d '\\0' | grep -ac 'treasure\\|job'; git rev-list --count --all; ls
            echo changed > src/a; git commit -qam first; git rm -q src/b; git commit -qm second";
        assert_eq!(host.task(script).succeeds().stdout, "0\n1\nsrc\n");
        assert_eq!(host.shell(ON_BRANCH), "second\nfirst\nM\tsrc/a\nD\tsrc/b\n");
    });
    on_any_runtime(body, |host| {
        for (script, why) in [
            ("mkdir secret; echo x > secret/key", "is hidden"),
            ("echo x > secret", "is hidden"),
            ("echo x > notes", "is outside `only`"),
        ] {
            run(&mut host.guest("", script)).fails(125, &[why]);
        }
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn work_that_no_branch_can_take_is_kept() {
    on_any_runtime("workspace { submodules #true }", |host| {
        host.shell(
            "git init -q ../lib && cd ../lib && echo v1 > file && git add . && git -c user.name=T -c user.email=t@envc.example commit -qm lib
            cd ../repo && git -c protocol.file.allow=always submodule -q add ../lib lib && git commit -qm lib",
        );
        assert_eq!(
            run(&mut host.guest("", "cat lib/file; git status --short")).succeeds().stdout,
            "v1\n"
        );
        let ran = host.task("echo aside > src/b; git stash -q; echo v2 > lib/file; git init -q nested; touch nested/x; echo done > src/a").succeeds();
        for phrase in [
            "`refs/stash` has commits",
            "the submodule `lib` has changes",
            "`nested/` is a repository",
            "Kept",
        ] {
            assert!(ran.stderr.contains(phrase), "{}", ran.stderr);
        }
        assert_eq!(
            host.shell("git show agent/t:src/a; cat ../state/v1/tasks/t/work/lib/file"),
            "done\nv2\n"
        );
        let committed = "git init -q inner; git -C inner commit -qm x --allow-empty; git add -A 2>/dev/null; git commit -qm inner";
        assert!(
            run(&mut host.guest("", committed))
                .succeeds()
                .stderr
                .contains("`inner/` is a repository")
        );
        host.define("workspace { submodules #true; hide secret }");
        run(&mut host.guest("--resume --task t", "cat secret/key"))
            .fails(125, &["`only` or `hide` has changed"]);
        host.envc("rm --force t").succeeds();
        assert!(!host.path("state/v1/tasks/t").exists());
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn the_last_commit_tracks_what_the_guest_staged() {
    on_any_runtime("", |host| {
        let script = "mkdir target; echo edit >> src/a; git mv src/a target/a; touch target/product
            git rm -q --cached src/b; echo src/b >> .gitignore";
        host.task(script).succeeds();
        let changes = host
            .shell("git diff --no-renames --name-status main agent/t; git show agent/t:target/a");
        assert_eq!(changes, "M\t.gitignore\nD\tsrc/a\nD\tsrc/b\nA\ttarget/a\none\nedit\n");

        // The commit that is amended made envc.kdl, which is no edit of it.
        run(&mut host.guest("--task amend", "touch new; git add new; git commit -q --amend -m x"))
            .succeeds();
        assert_eq!(host.shell("git diff --name-only main agent/amend"), "new\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn work_away_from_head_is_named_and_kept() {
    let is_kept = |host: &Host, script: &str, phrase: &str| {
        let ran = run(&mut host.guest("", script)).succeeds();
        assert!(ran.stderr.contains(phrase) && ran.stderr.contains("Kept"), "{}", ran.stderr);
    };
    on_any_runtime("", |host| {
        let detached = "git switch -q --detach; git commit -qm a --allow-empty; git switch -q -";
        is_kept(host, detached, "the detached");
        let conflict = "git switch -qc o; echo o > src/a; git commit -qam o; git switch -q -; echo m > src/a; git commit -qam m";
        is_kept(host, &format!("{conflict}; ! git rebase o"), "a rebase is unfinished");
    });
    everywhere("", |host| {
        let aside = "git worktree add -q --detach /tmp/w; echo aside > /tmp/w/file";
        is_kept(host, aside, "the worktree `/tmp/w`");
        let resumed = run(&mut host.guest("--resume", "git -C /tmp/w status --short")).succeeds();
        assert_eq!(resumed.stdout, "?? file\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn dirty_resume_and_keep_carry_state_over() {
    everywhere("keep \"~/.notes\" \"~/deep/file\"", |host| {
        host.shell("echo dirty > src/a; echo new > untracked");
        let script = "cat src/a; test -e untracked && mkdir ~/.notes ~/deep && touch ~/.notes/n ~/deep/{file,other} ~/lost src/first";
        assert_eq!(run(&mut host.guest("--task t --dirty", script)).succeeds().stdout, "dirty\n");
        host.task("true").fails(125, &["there is a task `t` already", "--resume"]);
        let resumed = run(&mut host.guest(
            "--resume",
            "find ~/.notes ~/deep ~/lost -type f 2>/dev/null; ls src; touch src/second",
        ))
        .succeeds();
        assert_eq!(resumed.stdout, "/home/agent/.notes/n\n/home/agent/deep/file\na\nb\nfirst\n");
        assert_eq!(host.shell("git branch --list 'agent/*'; git rev-list --count main..agent/t; git status --short"), "  agent/t\n3\n M src/a\n?? untracked\n");

        host.envc("rm t").succeeds();
        host.task("test ! -e ~/.notes && touch again").succeeds();
        assert_eq!(host.shell("git branch --list 'agent/*'"), "  agent/t\n  agent/t-2\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn twenty_tasks_at_once_give_twenty_branches_and_logs() {
    on_any_runtime("", |host| {
        let start = |n| {
            host.guest(
                &format!("--task t{n}"),
                &format!(
                    "echo {n} > own; git add own; git commit -qm {n}; mv src/a src/{n}; cat src/{n}"
                ),
            )
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
        };
        // Each emulated VM keeps a core busy for seconds.
        let count = if host.is_vm() { 3 } else { 20 };
        for task in Vec::from_iter((0..count).map(start)) {
            assert!(task.unwrap().wait().unwrap().success());
        }
        for n in 0..count {
            assert_eq!(
                host.shell(&format!(
                    "git show agent/t{n}:own; git ls-tree --name-only agent/t{n}:src"
                )),
                format!("{n}\n{n}\nb\n")
            );
            let reads = host.logged(&format!("t{n}"), "read");
            let numbered = reads.iter().filter(|read| {
                read.contains("/src/") && read.ends_with(|c: char| c.is_ascii_digit())
            });
            assert_eq!(Vec::from_iter(numbered), [&format!("allowed /workspace/src/{n}")]);
        }
        assert_eq!(host.envc("ls").stdout.matches("exit 0").count(), count);
    });
}
