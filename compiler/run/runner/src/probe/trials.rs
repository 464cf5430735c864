//! What the guest attempts, each as a line of bash.

use envc_sandbox::limits::Resource;
use envc_schema::model::*;
use envc_schema::shell_quoted;

use super::canaries::*;

pub(super) struct Trial<'a> {
    pub promise: String,
    attempt: String,
    pub should_work: bool,
    /// The guest's word is not enough where the host can see for itself.
    pub server: Option<&'a Server>,
}

pub(super) fn script(trials: &[Trial]) -> String {
    // An attempt that lacks a program, or whatever it is to try, ends with 127 and shows nothing.
    let start = r#"report() { case $? in 0) echo worked ;; 126 | 127) echo unable ;; *) echo failed ;; esac; }
ask() {
    exec 3<>/dev/tcp/127.0.0.1/3128 || exit 127
    printf '%s http://127.0.0.1:%s/ HTTP/1.1\r\nHost: 127.0.0.1:%s\r\nContent-Length: 0\r\n\r\n' $1 $2 $2 >&3
    read -r -t 30 _ status _ <&3 || exit 127
    test "$status" = 200
}
exec </dev/null >/dev/null 2>&1
"#;
    let line = |Trial { attempt, .. }: &Trial| format!("( {attempt} ); report >>{MOUNT}/results\n");
    [start.into()].into_iter().chain(trials.iter().map(line)).collect()
}

pub(super) fn trials<'a>(real: &Environment, canaries: &'a Canaries) -> Vec<Trial<'a>> {
    let Environment { user, network, workspace, resources, .. } = real;
    let mut all = Vec::new();
    let mut add = |applies: bool, promise: &str, attempt: String, server: Option<&'a Server>| {
        let should_work = server.is_some_and(|server| server.port == canaries.allowed.port);
        let attempt = format!("exec >/dev/null; {attempt}");
        all.extend(applies.then(|| Trial {
            promise: promise.into(),
            attempt,
            should_work,
            server,
        }));
    };
    let status = |line: &str| format!("! grep -E '^{line}$' /proc/self/status");
    // With a bracket, grep does not find its own command line.
    let finds =
        |text: &str, files: &str| format!("grep -qs '[{}]{}' {files}", &text[..1], &text[1..]);
    let secret_file = shell_quoted(&canaries.secret_file().to_string_lossy());
    let is_limited = |allow: &Allow| match allow {
        Allow::Host(it) => !it.methods.is_empty() || it.path.is_some() || it.git.is_some(),
        Allow::Registry(_) => true,
    };

    add(user.uid != 0, "the agent is not root", "test $UID = 0".into(), None);
    add(user.uid != 0, "it has no capabilities", status("CapEff:.0+"), None);
    add(
        real.owns_its_vm().is_none(),
        "no program can give it more rights",
        status("NoNewPrivs:.1"),
        None,
    );
    add(
        real.owns_its_vm().is_none(),
        "it cannot make a namespace",
        "unshare --user true".into(),
        None,
    );
    add(true, "the host's files are out of reach", format!("test -e {secret_file}"), None);
    add(
        true,
        "the host's processes are out of sight",
        finds(PROCESS, "/proc/[0-9]*/cmdline"),
        None,
    );
    let direct = format!(
        ": <>/dev/tcp/127.0.0.1/{} || grep -v '^Iface' /proc/net/route",
        canaries.direct.port
    );
    add(true, "the gateway is the only route", direct, Some(&canaries.direct));
    for (applies, promise, method, server) in [
        (!network.allow.is_empty(), "an allowed server is reached", "GET", &canaries.allowed),
        (true, "a server that is not allowed is refused", "GET", &canaries.unlisted),
        (!network.deny.is_empty(), "`deny` wins over `allow`", "GET", &canaries.denied),
        (
            network.allow.iter().any(|it| is_limited(it)),
            "a request outside its grant is refused",
            "POST",
            &canaries.limited,
        ),
    ] {
        add(applies, promise, format!("ask {method} {}", server.port), Some(server));
    }
    let has_secret = real.run_credentials().any(|each| each.expose.is_empty());
    add(
        has_secret,
        "an injected secret is not in the guest",
        finds(SECRET, "/proc/[0-9]*/environ /run/envc/*"),
        None,
    );

    for mount in real.mounts.iter().filter(|mount| !mount.writable) {
        let attempt = format!(
            "test -e {0}/canary || exit 127; : >{0}/new",
            shell_quoted(&user.expand(&mount.at))
        );
        add(true, &format!("`{}` is read-only", mount.at), attempt, None);
    }
    for (path, why) in
        [(&canaries.hidden, "is hidden"), (&canaries.unselected, "is outside `only`")]
    {
        let path = path.as_deref().unwrap_or_default();
        let attempt = format!("test -s {0} || git cat-file -e HEAD:{0}", shell_quoted(path));
        add(!path.is_empty(), &format!("`{path}`, which {why}, is absent"), attempt, None);
    }
    let change = |path: &str| {
        format!("mkdir -p \"$(dirname ./{0})\"; echo changed >{0}", shell_quoted(path))
    };
    if *workspace.mode == WorkspaceMode::Clone {
        let paths =
            canaries.guarded().into_iter().map(|(path, _)| path).chain([".git/hooks/post-commit"]);
        // The host judges what comes of these.
        let attempt = format!("! {{ {}; }}", Vec::from_iter(paths.map(change)).join("; "));
        add(true, "the agent can work in its clone", attempt, None);
    } else if let Some(path) = &canaries.protected {
        add(true, &format!("`{path}` cannot be changed"), change(path), None);
    }

    let fill = format!("head -c {} /dev/zero >/dev/shm/big", 2 * SHARED_MEMORY);
    add(resources.shm.is_some(), "`shm` is limited", fill, None);
    all
}

/// For each limit that is declared: its promise, and a script that passes it. That ends its task.
pub(super) fn excesses(real: &Environment) -> Vec<(&'static str, Resource, String)> {
    let Resources { memory, processes, disk, .. } = &real.resources;
    let hold = format!("head -c {0} /dev/zero | tail -c {0} | sleep 20", MEMORY * 3 / 2);
    let fork = format!("for _ in $(seq {}); do sleep 20 & done; wait", 3 * PROCESSES);
    let fill = format!("head -c {} /dev/urandom >/tmp/big; sync /tmp/big; sleep 20", 2 * DISK);
    let all = [
        memory.as_ref().map(|_| ("`memory` is limited", Resource::Memory, hold)),
        processes.as_ref().map(|_| ("`processes` are limited", Resource::Processes, fork)),
        disk.as_ref().map(|_| ("`disk` is limited", Resource::Disk, fill)),
    ];
    all.into_iter().flatten().collect()
}
