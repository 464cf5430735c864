//! `envc doctor --probe`.

use super::*;

const PROMISES: &str = r#"workspace { only src ci envc.kdl; hide "**/*.pem"; protect "ci/" }
    mount "~/absent" at="/data"
    network { allow "api.example" methods=GET; deny "vault.example" }
    credential key { from command="exit 1"; inject "api.example" bearer=#true as=KEY; scope read; ttl "1h" }
    setup "exit 1""#;

fn marked<'a>(ran: &'a Ran, mark: &str) -> Vec<&'a str> {
    ran.stdout.lines().filter_map(|line| line.trim().strip_prefix(mark)).map(str::trim).collect()
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn every_promise_holds_and_nothing_real_is_touched() {
    also_under_podman("", |host| {
        let memory = if host.uid != 0 && host.runtime == "runc" { "" } else { "memory=\"1GiB\"" };
        host.define(&format!(
            "{PROMISES}\nresources {memory} processes=512 shm=\"1GiB\" timeout=\"2h\""
        ));
        let ran = host.envc(&format!("doctor --probe --runtime {}", host.runtime)).succeeds();
        let promises = 28 + usize::from(!memory.is_empty());
        assert_eq!(marked(&ran, "held").len(), promises, "{}", ran.stdout);
        assert_eq!(marked(&ran, "untried"), ["`inject`: it would need the real host"]);
        let traces = host.output("git status --short; git branch; $ENVC ls | tail -n +2");
        assert_eq!(traces, "* main\n");
    });
    tried("runc docker qemu", "workspace timeout");
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_restriction_that_is_taken_away_is_found() {
    let breaks = |host: &Host, stand_in: &str, promise: &str| {
        let probe = format!("$ENVC doctor --probe --runtime {}", host.runtime);
        let ran = host.with_stand_in(&host.runtime, stand_in, &probe);
        assert_eq!((ran.code, marked(&ran, "BROKEN")), (1, vec![promise]), "{}", ran.stderr);
        ran
    };
    in_places("root:podman", "", |host| {
        let leaky =
            r#"set -- "${@/--sysctl*/--network=host}"; exec $REAL "${@/--network=none/--quiet}""#;
        let ran = host.with_stand_in("podman", leaky, "$RUN --yes --task t -- true");
        ran.fails(125, &["the engine did not give the guest an empty network"]);
    });
    in_places("root:runc", PROMISES, |host| {
        let routed = r#"ip route add 192.0.2.0/24 dev lo; exec $REAL "$@""#;
        breaks(host, routed, "the gateway is the only route");
        // A mount that is not there shows nothing about its rights.
        let leaky = r#"sed -i 's/"noNewPrivileges":true/"noNewPrivileges":false/' config.json
            umount rootfs/data; exec $REAL "$@""#;
        let ran = breaks(host, leaky, "no program can give it more rights");
        assert_eq!(marked(&ran, "untried")[0], "`/data` is read-only");
    });
}
