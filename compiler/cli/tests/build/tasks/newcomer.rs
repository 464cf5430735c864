//! The book's first five minutes, as written, without root.

use super::*;

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn only_the_first_check_fails() {
    let page = include_str!("../../../../../book/src/five-minutes.md");
    let blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let script = String::from_iter(blocks);
    in_places("user:runc", "", |host| {
        let start = "cd; set +e; trap 'echo \"failed: $BASH_COMMAND\"' ERR";
        let mut shell = host.script("exec bash -c \"$SCRIPT\"");
        // The machine's own way to its mirror.
        shell.env_remove("SSL_CERT_FILE").env_remove("SSL_CERT_DIR");
        shell.envs(std::env::vars().filter(|(name, _)| name.starts_with("SSL_CERT_")));
        let ran = run(shell.env("SCRIPT", format!("{start}\n{script}")));
        let failed = Vec::from_iter(ran.stdout.lines().filter(|line| line.starts_with("failed: ")));
        assert_eq!(failed, ["failed: envc check"], "{}{}", ran.stdout, ran.stderr);
        ran.prints(&["your AWS credentials", "git version"])
            .prints(&["Refused 1 connection", "allow \"docs.example\""]);
    });
}
