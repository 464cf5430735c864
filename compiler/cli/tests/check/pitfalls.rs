//! Inputs on which tools of this kind have gone wrong.

use envc_schema::model::{Host, Network, Port};
use envc_schema::{Disk, Loader, Repository, Sources};

use super::*;

fn rules_in(path: &str, text: &str) -> BTreeSet<String> {
    let project = Project::new("");
    project.write(path, text);
    rules(&project.json(&[path]))
}

fn rules_of_service(keys: &str) -> BTreeSet<String> {
    rules_in("compose.yaml", &format!("services:\n  agent:\n    image: dev\n    {keys}\n"))
}

fn network(body: &str) -> Network {
    let project = Project::new(body);
    let repository = Repository::around(&Disk, &project.root());
    let loader = Loader { repository: &repository, rules: &[] };
    let definition = loader.definition(&repository.root.join("envc.kdl"), &mut Sources::default());
    definition.unwrap().environments.remove(0).network
}

fn permits(network: &Network, host: &str, port: u16) -> bool {
    network.permits(&Host::parse(host).unwrap(), Port::Number(port))
}

#[test]
fn read_only_hooks_and_config_leave_git_redirectable() {
    let with = |covered: &[&str]| {
        let mount = |path| {
            format!(
                r#""type=bind,source=${{localWorkspaceFolder}}/{path},target=/workspaces/shop/{path},readonly""#
            )
        };
        let mounts: Vec<_> = covered.iter().map(mount).collect();
        rules_in(DEVCONTAINER, &format!(r#"{{"image": "dev", "mounts": [{}]}}"#, mounts.join(",")))
    };
    let partly = with(&[".git/hooks", ".git/config"]);
    assert!(partly.contains("git-dir-redirectable") && !partly.contains("git-hooks-writable"));
    assert!(!with(&[".git"]).iter().any(|rule| rule.starts_with("git-")));
}

#[test]
fn hide_covers_every_env_file_from_a_subfolder() {
    let is_visible = |pattern: &str| {
        let project = Project::new(&format!("workspace mode=bind {{ hide \"{pattern}\" }}"));
        for file in [".env", "a/.env", "b/c/.env"] {
            project.write(file, "A_TOKEN=fake-but-plausible");
        }
        rules(&project.envc_in("a", "check --format json")).contains("workspace-secret-visible")
    };
    assert!(!is_visible("**/.env") && is_visible("a/.env") && is_visible("/.env"));
}

#[test]
fn a_denied_name_is_denied_in_any_spelling() {
    let network = network(r#"network { allow "*.corp.example"; deny "vault.corp.example" }"#);
    assert!(permits(&network, "Wiki.corp.example.", 443));
    assert!(!permits(&network, "Vault.corp.example.", 443));
    assert!(Host::parse("vault.corp.example\0.corp.example").is_err());
}

#[test]
fn an_allowed_host_is_allowed_on_one_port() {
    let network = network(r#"network { allow "git.example" }"#);
    assert!(permits(&network, "git.example", 443) && !permits(&network, "git.example", 22));
}

#[test]
fn no_network_and_an_empty_one_deny_everything() {
    for body in ["", "network { }"] {
        assert!(!permits(&network(body), "api.example", 443));
        assert!(!rules(&Project::new(body).json(&[])).contains("egress-open"));
    }
}

#[test]
fn iptables_alone_leaves_ipv6_open() {
    let with = |arguments: &str| {
        let project = Project::new("");
        project.write(".devcontainer/init.sh", "iptables -P OUTPUT DROP\n");
        project.write(".devcontainer/Dockerfile", "FROM dev\nCOPY init.sh /usr/local/bin/\n");
        project.write(DEVCONTAINER, format!(
            r#"{{"build": {{"dockerfile": "Dockerfile"}}, "runArgs": ["--cap-add=NET_ADMIN"{arguments}],
                "postStartCommand": "sudo /usr/local/bin/init.sh", "waitFor": "postStartCommand"}}"#
        ));
        rules(&project.json(&[DEVCONTAINER]))
    };
    assert!(with("").contains("firewall-gap") && !with("").contains("egress-open"));
    assert!(!with(r#", "--sysctl=net.ipv6.conf.all.disable_ipv6=1""#).contains("firewall-gap"));
}

#[test]
fn a_socket_proxy_that_only_reads_still_leaks() {
    let on = |network: &str| {
        let text = format!(
            "services:
  agent: {{ image: dev, networks: [a] }}
  proxy:
    image: tecnativa/docker-socket-proxy
    environment: [CONTAINERS=1, POST=0]
    volumes: ['/var/run/docker.sock:/var/run/docker.sock:ro']
    networks: [{network}]
networks: {{ a: {{}}, b: {{}} }}"
        );
        rules_in("compose.yaml", &text).contains("runtime-socket-proxy")
    };
    assert!(on("a") && !on("b"));
}

#[test]
fn an_anonymous_volume_is_no_host_path() {
    assert_eq!(rules_of_service(r#"volumes: ["/usr/local/cache"]"#), rules_of_service(""));
}

#[test]
fn unusual_yaml_is_read() {
    let keys = [
        "ports:",
        "  - 25:25",
        "volumes: !reset []",
        "cap_add: [CAP_SYS_ADMIN]",
        "security_opt: [seccomp=unconfined]",
    ];
    let found = rules_of_service(&keys.join("\n    "));
    for rule in ["port-published-wide", "dangerous-capability", "confinement-disabled"] {
        assert!(found.contains(rule), "{rule}");
    }
}

#[test]
fn a_comment_is_no_mount_and_an_address_no_comment() {
    let text = r#"{
  "image": "dev",
  "containerEnv": { "DOCS": "https://docs.example" }, "privileged": true,
  "mounts": [
    // "type=bind,source=/var/run/docker.sock,target=/var/run/docker.sock",
  ],
}"#;
    let found = rules_in(DEVCONTAINER, text);
    assert!(found.contains("privileged-container") && !found.contains("runtime-socket"));
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    let kdl = definition(SOCKET);
    for (path, text) in [
        ("envc.kdl", kdl.as_str()),
        (DEVCONTAINER, "{\n  // café\n  \"image\": \"dev\",\n  \"privileged\": true\n}\n"),
        ("compose.yaml", "services:\n  # café\n  agent:\n    image: dev\n    pid: host\n"),
        ("Dockerfile", "# café\nFROM dev\nENV A=b \\\n  A_TOKEN=fake-but-plausible\n"),
    ] {
        let project = Project::new("");
        let check = |bytes: &[u8]| {
            project.write(path, bytes);
            let run = project.json(&[path]);
            (run.code, run.stdout)
        };
        let plain = check(text.as_bytes());
        assert_eq!(plain.0, 1, "{}", plain.1);
        let (marked, windows) = (format!("\u{FEFF}{text}"), text.replace('\n', "\r\n"));
        let little: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for copy in [marked.as_bytes(), windows.as_bytes(), &little, &big] {
            assert_eq!(check(copy), plain, "{path}");
        }
    }
}

#[test]
fn no_format_has_its_secrets_quoted() {
    let project = Project::new("");
    project.write("agent.env", "E_TOKEN=fake hush\nexport F_TOKEN='fake hush'\n");
    project.write("Dockerfile", "FROM dev\nENV A_TOKEN fake hush\nARG B_TOKEN=\"fake hush\"\n");
    project.write(
        "compose.yaml",
        "services:
  agent:
    image: dev
    env_file: agent.env
    command: [serve, --password, fake-hush]
    environment:
      A_TOKEN: fake hush
      B_TOKEN: ${B:-fake hush}
      C_URL: https://bot:fake-hush@git.example
  other: { image: dev, environment: ['D_TOKEN=fake hush'], privileged: true }
",
    );
    project.write(
        DEVCONTAINER,
        r#"{"image": "dev", "containerEnv": {"A_TOKEN": "fake hush"},
"runArgs": ["-e", "B_TOKEN=fake hush", "--privileged"],
"remoteEnv": {"C_TOKEN": "${localEnv:C:fake hush}"}}"#,
    );
    for path in ["Dockerfile", "compose.yaml", DEVCONTAINER] {
        for format in ["human", "json"] {
            let Ran { stdout, stderr, .. } = project.run(&["check", "--format", format, path]);
            assert!(stdout.contains("A_TOKEN"), "{stdout}");
            assert!(!(stdout.clone() + &stderr).contains("hush"), "{stdout}");
        }
    }
}
