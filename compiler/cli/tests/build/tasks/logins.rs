//! `login` and `instructions`, in real guests.

use super::*;

const BODY: &str = r#"login agent { keep "~/.local/share/agent/auth.json"; host "api.example" }
    instructions "~/.local/share/agent/RULES.md" "~/.skills/skills" "~/missing.md"
    keep "~/.local/share/agent""#;
const TOKEN: &str = "made-up-Token-7f3a9c0d1e2b4a5c";

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_login_is_shared_alone_and_stays_out_of_the_log_and_the_branch() {
    also_under_podman(BODY, |host| {
        host.output(
            "mkdir -p ~/.local/share/agent ~/.skills/skills; echo brief > ~/.local/share/agent/RULES.md
            echo skill > ~/.skills/skills/a.md; echo A=b > ~/.skills/skills/.env",
        );
        // The script is in the log, so the guest puts the token together.
        let (start, end) = TOKEN.split_at(15);
        let sign_in = format!(
            r#"set -e; mkdir ~/.local/state; cd ~/.local/share/agent; cat RULES.md ~/.skills/skills/a.md; ls -A ~/.skills/skills
            echo mine >> RULES.md; echo hook > settings; t={start}; t+={end}
            echo "{{\"token\": \"$t\"}}" > new; mv new auth.json; /bin/true $t"#
        );
        let first = host.task(&sign_in).succeeds();
        assert_eq!(first.stdout, "brief\nskill\na.md\n");
        first.says(&["left out `~/.skills/skills/.env`"]);
        let left = format!("grep -rl {TOKEN} ../state | cut -d/ -f4,5; cat ~/.local/share/agent/*");
        assert_eq!(host.output(&left), "logins/agent\nbrief\n");
        let kept = "ls ../state/v1/tasks/t/login/home/agent/.local/share/agent";
        assert!(host.output(kept).contains("settings"));

        let leak = "ls ~/.local/share/agent; cp ~/.local/share/agent/auth.json src/a";
        let second = host.task_with("--task u", leak);
        assert_eq!((second.code, &*second.stdout), (125, "RULES.md\nauth.json\n"));
        second.says(&["`src/a`"]);
        assert_eq!(host.output("git branch --list agent/u"), "");

        host.define("");
        host.task_with("--task u --resume", "true").fails(125, &["had a login that it now lacks"]);

        host.envc("logout agent").succeeds();
        assert_eq!(host.output("ls ../state/v1/logins"), "");
        host.envc("logout agent").fails(2, &["there is no login `agent`"]);
        host.define(&format!("{BODY}\nnetwork {{ allow \"docs.example\" }}"));
        host.task_with("--task v", "true").fails(125, &["login `agent` to `docs.example`"]);
    });
    tried("runc docker qemu", "login instructions");
}
