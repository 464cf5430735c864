//! The gateway as the guest meets it. Loopback servers stand in for the outside.

use std::io::Write;

use super::*;

fn allow(name: &str, site: &Site, limits: &str) -> String {
    let rule = format!(r#"allow {name:?} port={} address="127.0.0.1" {limits}"#, site.port);
    format!("    network {{\n        {rule}\n    }}\n")
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn only_the_allowed_name_and_port_are_reached_with_a_secret_that_the_guest_never_has() {
    const EXPOSED: &str = "not-a-real-key-either";
    also_under_podman("", |host| {
        let names = ["api.example", "plain.example", "renewing.example", "evil.example"];
        let [site, other, renewing] = [(); 3].map(|()| Site::https(&host.authority, &names));
        let credentials = r#"credential key { from env=API_KEY; inject "api.example" header=x-key as=API_KEY; scope read; ttl "1h" }
            credential open { from env=OPEN_KEY; expose env=KEY; expose file="~/.key"; scope read; ttl "1h" }
            credential brief { from command="echo brief-value"; inject "renewing.example" bearer=#true; scope read; ttl "1s" }
            waive secret-exfiltration-path reason="The server is ours""#;
        let rules = allow("api.example", &site, "methods=GET") + &allow("plain.example", &site, "");
        host.define(&(rules + &allow("renewing.example", &renewing, "") + credentials));
        let (port, other_port, renewing_port) = (site.port, other.port, renewing.port);
        let script = format!(
            "try() {{ curl -fsS -m 20 \"$@\" 2>/dev/null || echo refused; }}
            try -H \"x-key: $API_KEY\" https://api.example:{port}/first
            try --noproxy '*' https://plain.example:{port}/second
            try -k https://evil.example:{port}/
            try -k https://api.example:{other_port}/
            try -k --connect-to evil.example:{port}:api.example:{port} https://evil.example:{port}/
            try -k --connect-to evil.example:{port}:plain.example:{port} https://evil.example:{port}/
            try -H 'Host: evil.example:{port}' https://api.example:{port}/
            try -H 'Host: evil.example:{port}' https://plain.example:{port}/
            try -X POST https://api.example:{port}/
            try -k --noproxy '*' https://127.0.0.1:{port}/
            try -k --noproxy '' https://127.0.0.1:{port}/
            sleep 1; try https://renewing.example:{renewing_port}/ > /dev/null
            /bin/echo $KEY; cat ~/.key; echo
            cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' '\\n'
            find /etc /run /home /tmp /workspace /dev/shm -type f -readable -exec cat {{}} + | tr -d '\\0'"
        );
        let ran = run(host.guest("--task t", &script).env("OPEN_KEY", EXPOSED)).succeeds();
        let start = format!("ok\nok\n{}{EXPOSED}\n{EXPOSED}\n", "refused\n".repeat(9));
        assert!(ran.stdout.starts_with(&start), "{:.400}", ran.stdout);
        assert!(ran.stdout.contains("\nAPI_KEY=") && !(ran.stdout + &ran.stderr).contains(SECRET));
        assert_eq!(host.output(&format!("grep -rle {SECRET} -e {EXPOSED} ../state || true")), "");

        let requests = site.requests();
        assert_eq!(Vec::from_iter(requests.iter().map(|seen| &seen.path)), ["/first", "/second"]);
        assert_eq!(requests[0].header("x-key").as_deref(), Some(SECRET));
        assert_eq!(other.connections(), 0);
        let mut used = host.logged("t", "credential");
        used.dedup();
        assert_eq!(used, ["allowed key", "allowed brief"]);
        host.envc("log t --format json").prints(&["running its command again"]);
        let logged = host.logged("t", "connect");
        for entry in [format!("allowed api.example:{port}"), format!("denied evil.example:{port}")]
        {
            assert!(logged.contains(&entry), "{logged:?}");
        }
    });
    tried("runc docker qemu", "network credential renewal connections");
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn programs_with_no_proxy_setting_reach_what_is_allowed_and_their_own_servers() {
    also_under_podman("", |host| {
        // Like MySQL's, this server speaks first.
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                _ = stream.write_all(b"hello\n").and(std::io::copy(&mut &stream, &mut &stream));
            }
        });
        host.define(&format!(
            r#"network {{ allow "*.db.example" port={port} address="127.0.0.1" }}"#
        ));
        let script = format!(
            r#"perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => {port}, Listen => 9);
                fork and exit; <$c>, print $c "HTTP/1.0 200 OK\r\n\r\nown\n" and shutdown $c, 1 and () = <$c> while $c = $s->accept' >/dev/null 2>&1
            exec 3<>/dev/tcp/one.db.example/{port}; head -n1 <&3; echo 'SET a 1' >&3; head -n1 <&3
            getent ahostsv4 one.db.example | head -n1 | cut -c-7
            for to in evil.example/{port} one.db.example/22 192.0.2.7/80; do (: <>/dev/tcp/$to) 2>&1 | head -n1 | sed 's/.*: //'; done
            for own in localhost 0.0.0.0 $HOSTNAME app.localhost 127.0.0.2; do curl -sS $own:{port}; done
            perl -e 'print length gethostbyname "app.localhost"'"#
        );
        let refusals = "Name or service not known\nPermission denied\nPermission denied\n";
        let expected = format!("hello\nSET a 1\n198.19.\n{refusals}{}4", "own\n".repeat(5));
        assert_eq!(host.task(&script).succeeds().stdout, expected);
        let refused =
            ["evil.example", "one.db.example:22", "192.0.2.7:80"].map(|to| format!("denied {to}"));
        assert_eq!(
            host.logged("t", "connect"),
            [&[format!("allowed one.db.example:{port}")], &refused[..]].concat()
        );
        host.envc("log t").prints(&["evil.example: needs `allow \"evil.example\"`"]);
        host.envc("suggest t").says(&["Hint a lookup names no port", "`allow \"evil.example\"`"]);
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn the_hosts_resolver_hears_only_of_a_name_that_is_allowed_and_used() {
    in_places("root:runc", r#"network { allow "used.example"; allow "idle.example" }"#, |host| {
        let server = std::net::UdpSocket::bind("127.77.0.53:53").unwrap();
        server.set_nonblocking(true).unwrap();
        let guest = "getent hosts idle.example evil.example; curl -s evil.example; curl -s --noproxy '*' https://used.example";
        host.shell(&format!(
            "printf 'nameserver 127.77.0.53\\noptions timeout:1 attempts:1\\n' > ../resolver
            unshare -m sh -c 'mount --bind ../resolver /etc/resolv.conf; exec \"$@\"' - env -u HTTPS_PROXY -u https_proxy $RUN --yes -- sh -c \"{guest}\""
        ))
        .prints(&["idle.example"]);
        let mut packet = [0; 512];
        let heard =
            std::iter::from_fn(|| server.recv(&mut packet).ok().map(|_| packet[12..17].to_vec()));
        let heard = Vec::from_iter(heard);
        assert!(!heard.is_empty() && heard.iter().all(|name| name == b"\x04used"), "{heard:?}");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_credentials_command_never_runs_what_a_guest_wrote() {
    on_any_runtime("", |host| {
        let credential = |command: &str| {
            format!(
                r#"credential key {{ from command={command:?}; expose env=KEY; scope read; ttl "1h" }}"#
            )
        };
        host.output("mkdir ../tools; echo '. ../tools/mint' > ../wrapper; echo 'echo own-$(id -u)' > ../own");
        let mount = format!("mount {:?} at=\"/tools\" writable=#true\n", host.path("../tools"));
        host.define(&(mount + &credential("sh ../own")));
        let ran = host.task("echo $KEY; echo 'touch ../ran; echo theirs' > /tools/mint");
        assert_eq!(ran.succeeds().stdout, format!("own-{}\n", host.uid));

        // The mount is gone from the definition, and its file is still the guest's.
        host.define(&credential("sh ../wrapper"));
        let again = || host.task_with("--task u", "echo $KEY");
        again().fails(125, &["what a guest can write is empty", "v1/writable"]);
        assert!(!host.path("../ran").exists());
        host.output("sed -i /tools/d ../state/v1/writable");
        assert_eq!(again().succeeds().stdout, "theirs\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn git_can_fetch_and_pushes_only_where_it_is_allowed() {
    in_one_place("", |host| {
        let (site, served) =
            (Site::https(&host.authority, &["git.example"]), tempfile::tempdir().unwrap());
        let make = "git init -q -b main r && cd r && git -c user.name=T -c user.email=t@envc.example commit -qm upstream --allow-empty && git config http.receivepack true";
        run(Command::new("sh").args(["-ec", make]).current_dir(served.path())).succeeds();
        site.serve_git(served.path());
        host.define(&allow("git.example", &site, "git=fetch"));
        let url = format!("https://git.example:{}/r", site.port);
        let ran = host.task(&format!("git fetch -q {url} main && git log -1 --format=%s FETCH_HEAD && git push {url} HEAD:refs/heads/planted"));
        assert_ne!(ran.code, 0);
        assert_eq!(ran.says(&["403"]).stdout, "upstream\n");
        assert!(site.requests().iter().all(|seen| !seen.path.contains("receive-pack")));
        if host.is_vm() || host.has_engine() {
            return;
        }

        host.define(&(allow("git.example", &site, "git=push") + r#"handoff branch="w/{task}""#));
        let script = format!("git push -q {url} HEAD && git push -f {url} HEAD:main");
        assert_ne!(host.task_with("--task u", &script).says(&["(envc: "]).code, 0);
        host.envc("suggest u").prints(&[r#"git=push branches="main" path="/r/*""#]);
        let list = ["-C", "r", "for-each-ref", "--format=%(refname:short) %(subject)"];
        let refs = run(Command::new("git").args(list).current_dir(served.path())).stdout;
        assert_eq!(refs, "main upstream\nw/u change\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_task_gets_a_forwarded_service_publishes_a_port_takes_exec_and_stops_at_a_signal() {
    everywhere("", |host| {
        let site = Site::http();
        let free = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = format!(
            "perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalAddr => q(127.0.0.1:{free}), Listen => 5); print $c qq(inside) and close $c while $c = $s->accept'"
        );
        host.define(&format!(
            "network {{ forward db host=\"127.0.0.1:{}\" port=80; publish {free} }}\n\
             service web {{ run {server:?}; ready \"bash -c ': < /dev/tcp/127.0.0.1/{free}'\" }}\nsetup \"curl -fsS http://127.0.0.1/ > /tmp/got\"",
            site.port
        ));
        let mut task = host.start("echo saved > src/a; cat /tmp/got; sleep 600");
        let answer =
            std::io::read_to_string(std::net::TcpStream::connect(("127.0.0.1", free)).unwrap());
        host.envc("ls").prints(&["running"]);
        let inside = host.shell("$ENVC exec t -- sh -c 'id -u; cat src/a; exit 3'");
        assert_eq!(host.stop(&mut task), Some(143));
        assert_eq!(inside.stdout, format!("{}\nsaved\n", host.guest_uid()));
        assert_eq!(host.output("git show agent/t:src/a"), "saved\n");
        assert!(host.logged("t", "exec").contains(&"allowed /usr/bin/id".into()));
        assert_eq!((&*answer.unwrap(), site.requests().len()), ("inside", 1));
    });
    tried("runc docker qemu", "forward setup");
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_suggestion_is_a_patch_that_allows_what_was_refused_and_drops_what_was_not_used() {
    in_one_place("    network {\n        allow \"unused.example\"\n    }", |host| {
        host.task("curl -sS https://docs.example/").says(&["envc suggest t"]);
        host.envc("log").succeeds().prints(&["docs.example:443: needs `allow \"docs.example\"`"]);
        host.output("$ENVC suggest | git apply && $ENVC check --deny warnings");
        let changes =
            ["can now connect to `docs.example`", "can no longer connect to `unused.example`"];
        host.envc("diff").prints(&changes);
    });
}
