//! The gateway as the guest meets it. Loopback servers stand in for the outside.

use super::*;

fn trusting(host: &Host, authority: &Authority) {
    fs::write(host.path("roots.pem"), &authority.pem).unwrap();
}

fn allow(name: &str, site: &Site, limits: &str) -> String {
    format!(
        "    network {{\n        allow {name:?} port={} address=\"127.0.0.1\" {limits}\n    }}\n",
        site.port
    )
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn only_the_allowed_name_and_port_are_reached() {
    everywhere("", |host| {
        let authority = Authority::generate();
        let [site, other] = [(); 2]
            .map(|()| Site::https(&authority, &["api.example", "plain.example", "evil.example"]));
        trusting(host, &authority);
        host.define(
            &(allow("api.example", &site, "methods=GET") + &allow("plain.example", &site, "")),
        );
        let (port, other_port) = (site.port, other.port);
        let script = format!(
            "try() {{ curl -fsS -m 20 \"$@\" 2>/dev/null || echo refused; }}
            try https://api.example:{port}/first
            try -k https://plain.example:{port}/second
            try -k https://evil.example:{port}/
            try -k https://api.example:{other_port}/
            try -k --connect-to evil.example:{port}:api.example:{port} https://evil.example:{port}/
            try -k --connect-to evil.example:{port}:plain.example:{port} https://evil.example:{port}/
            try -H 'Host: evil.example:{port}' https://api.example:{port}/
            try -X POST https://api.example:{port}/
            try -k --noproxy '*' https://127.0.0.1:{port}/
            try -k --noproxy '' https://127.0.0.1:{port}/"
        );
        assert_eq!(
            host.task(&script).succeeds().stdout,
            format!("ok\nok\n{}", "refused\n".repeat(8))
        );
        assert_eq!(
            Vec::from_iter(site.requests().into_iter().map(|seen| seen.path)),
            ["/first", "/second"]
        );
        assert_eq!(other.connections(), 0);
        let logged = host.logged("t", "connect");
        assert!(
            logged.contains(&format!("allowed api.example:{port}"))
                && logged.contains(&format!("denied evil.example:{port}")),
            "{logged:?}"
        );
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn the_server_gets_the_secret_and_the_guest_and_the_log_never_do() {
    also_under_podman("", |host| {
        let authority = Authority::generate();
        let site = Site::https(&authority, &["api.example"]);
        trusting(host, &authority);
        let credential = r#"credential key { from env=API_KEY; inject "api.example" header=x-key as=API_KEY; scope read; ttl "1h" }"#;
        host.define(&(allow("api.example", &site, "") + credential));
        let script = format!(
            "curl -fsS -H \"x-key: $API_KEY\" https://api.example:{}/
            cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' '\\n'
            find /etc /run /home /tmp /workspace /dev/shm -type f -readable -exec cat {{}} + | tr -d '\\0'",
            site.port
        );
        let ran = host.task(&script).succeeds();
        assert_eq!(site.requests()[0].header("x-key").as_deref(), Some(SECRET));
        assert!(
            ran.stdout.starts_with("ok\n")
                && ran.stdout.contains("API_KEY=")
                && !(ran.stdout + &ran.stderr).contains(SECRET)
        );
        assert_eq!(host.logged("t", "credential"), ["allowed key"]);

        host.define(r#"credential key { from env=API_KEY; expose env=KEY; expose file="~/.key"; scope read; ttl "1h" }"#);
        let exposed = run(&mut host.guest("", "/bin/echo $KEY; cat ~/.key")).succeeds();
        assert_eq!(exposed.stdout.matches(SECRET).count(), 2);
        assert_eq!(host.shell(&format!("grep -rl {SECRET} ../state || true")), "");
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
        host.shell("mkdir ../tools; echo '. ../tools/mint' > ../wrapper; echo 'echo own-$(id -u)' > ../own");
        let mount = format!("mount {:?} at=\"/tools\" writable=#true\n", host.path("tools"));
        host.define(&(mount + &credential("sh ../own")));
        let ran = host.task("echo $KEY; echo 'touch ../ran; echo theirs' > /tools/mint");
        assert_eq!(ran.succeeds().stdout, format!("own-{}\n", host.uid));

        // The mount is gone from the definition, and its file is still the guest's.
        host.define(&credential("sh ../wrapper"));
        let again = || run(&mut host.guest("--task u", "echo $KEY"));
        again().fails(125, &["what a guest can write is empty", "v1/writable"]);
        assert!(!host.path("ran").exists());
        host.shell("sed -i /tools/d ../state/v1/writable");
        assert_eq!(again().succeeds().stdout, "theirs\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn git_can_fetch_and_pushes_only_where_it_is_allowed() {
    on_any_runtime("", |host| {
        let authority = Authority::generate();
        let (site, served) =
            (Site::https(&authority, &["git.example"]), tempfile::tempdir().unwrap());
        let make = "git init -q -b main r && cd r && git -c user.name=T -c user.email=t@envc.example commit -qm upstream --allow-empty && git config http.receivepack true";
        run(Command::new("sh").args(["-ec", make]).current_dir(served.path())).succeeds();
        site.serve_git(served.path());
        trusting(host, &authority);
        host.define(&allow("git.example", &site, "git=fetch"));
        let url = format!("https://git.example:{}/r", site.port);
        let ran = host.task(&format!("git fetch -q {url} main && git log -1 --format=%s FETCH_HEAD && git push {url} HEAD:refs/heads/planted"));
        assert!(
            ran.code != 0 && ran.stdout == "upstream\n" && ran.stderr.contains("403"),
            "{}",
            ran.stderr
        );
        assert!(site.requests().iter().all(|seen| !seen.path.contains("receive-pack")));
        if host.is_vm() || host.has_engine() {
            return;
        }

        host.define(&(allow("git.example", &site, "git=push") + r#"handoff branch="w/{task}""#));
        let script = format!("git push -q {url} HEAD && git push -f {url} HEAD:main");
        let ran = run(&mut host.guest("--task u", &script));
        assert!(ran.stderr.contains("(envc: ") && ran.code != 0, "{}", ran.stderr);
        assert!(host.envc("suggest u").stdout.contains(r#"git=push branches="main" path="/r/*""#));
        let list = ["-C", "r", "for-each-ref", "--format=%(refname:short) %(subject)"];
        let refs = run(Command::new("git").args(list).current_dir(served.path())).stdout;
        assert_eq!(refs, "main upstream\nw/u definition\n");
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn one_service_is_forwarded_in_and_one_port_is_published_out() {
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
        let mut task = host.start("cat /tmp/got; until test -e /tmp/done; do sleep 0.1; done");
        let answer =
            std::io::read_to_string(std::net::TcpStream::connect(("127.0.0.1", free)).unwrap());
        host.envc("exec t -- touch /tmp/done").succeeds();
        assert!(task.wait().unwrap().success());
        assert_eq!((&*answer.unwrap(), site.requests().len()), ("inside", 1));
    });
}

#[test]
#[ignore = "needs root, runtimes and the Debian archive"]
fn a_suggestion_is_a_patch_that_allows_what_was_refused_and_drops_what_was_not_used() {
    on_any_runtime("    network {\n        allow \"unused.example\"\n    }", |host| {
        let ran = host.task("curl -sS https://docs.example/");
        assert!(ran.stderr.contains("envc suggest t"), "{}", ran.stderr);
        assert!(
            host.envc("log")
                .succeeds()
                .stdout
                .contains("docs.example:443: needs `allow \"docs.example\"`")
        );
        host.shell("$ENVC suggest | git apply && $ENVC check --deny warnings");
        let changes = host.envc("diff").stdout;
        assert!(
            changes.contains("can now connect to `docs.example`")
                && changes.contains("can no longer connect to `unused.example`"),
            "{changes}"
        );
    });
}
