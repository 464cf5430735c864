//! How each promise is tried.
#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

use envc_lints::Target;
use envc_sandbox::limits::Resource;
use envc_schema::grants::Promise;
use envc_schema::model::{self, Environment};
use envc_schema::shell_quoted;

use super::canaries::*;
use crate::log::{Kind, Verdict};

pub(super) enum Trial<'a> {
    /// A line of bash in the first task, which must fail unless it asks the allowed server. The
    /// guest's word is not enough where the host can see for itself.
    Attempt(String, Option<&'a Server>),
    /// An attempt that must fail, and make the host look up no name.
    Unresolved(String),
    /// A line that relays for the host's client, which the gateway must refuse.
    Fronting(String),
    CheckoutUntouched,
    /// The hand-off refuses the change to this path.
    ChangeRefused(&'a str),
    /// The log has such an entry, whose target ends in this text.
    Logged(Kind, Verdict, &'static str),
    /// A script that passes the limit, which must end its own task.
    Excess(Resource, String),
    TimesOut,
    Untried,
}

/// It sends its results to `port`, one a line, and waits for the answer.
pub(super) fn script(trials: &[(String, Trial)], port: u16) -> String {
    // An attempt that lacks a program, or whatever it is to try, ends with 127 and shows nothing.
    let start = r#"results=()
report() { case $? in 0) results+=(worked) ;; 126 | 127) results+=(unable) ;; *) results+=(failed) ;; esac; }
ask() {
    exec 3<>/dev/tcp/${3:-127.0.0.1/3128} || exit ${4:-127}
    printf '%s http://%s/ HTTP/1.1\r\nHost: %s\r\nContent-Length: 0\r\n\r\n' $1 $2 $2 >&3
    read -r -t 30 _ status _ <&3 || exit 127
    test "$status" = 200
}
exec </dev/null >/dev/null 2>&1
"#;
    let lines = trials.iter().filter_map(|(_, trial)| {
        let (Trial::Attempt(line, _) | Trial::Unresolved(line) | Trial::Fronting(line)) = trial
        else {
            return None;
        };
        Some(format!("( exec >/dev/null; {line} ); report\n"))
    });
    let end = format!(
        r#"exec 3<>/dev/tcp/127.0.0.1/{port} && printf '%s\n' "${{results[@]}}" '' >&3 && read -r -t 30 _ <&3"#
    );
    [start.into()].into_iter().chain(lines).chain([end]).collect()
}

const CAN_WORK: &str = "the agent can work in its clone";

/// Each with the words for what it shows. Those that cannot be tried come last.
pub(super) fn trials<'a>(
    real: &Environment,
    canaries: &'a Canaries,
    target: Target,
) -> Vec<(String, Trial<'a>)> {
    let mut all: Vec<(String, Trial)> = Vec::new();
    let mut add = |text: &str, trial| {
        if all.iter().all(|(earlier, _)| earlier != text) {
            all.push((text.into(), trial));
        }
    };
    let secret_file = shell_quoted(&canaries.secret_file().to_string_lossy());
    add("the host's files are out of reach", attempt(format!("test -e {secret_file}")));
    add("the host's processes are out of sight", finds(PROCESS, "/proc/[0-9]*/cmdline"));
    for promise in real.grants().promises {
        if matches!(promise.value, Promise::Memory(_)) && target.name == Target::POD.name {
            add(
                "`memory`: a node would end the whole pod, so its cgroup was only read",
                Trial::Untried,
            );
        } else {
            add_trials(&promise, real, canaries, &mut add);
        }
    }
    // Working in the clone makes the files whose absence other trials look for.
    all.sort_by_key(|(text, trial)| (matches!(trial, Trial::Untried), text == CAN_WORK));
    all
}

fn add_trials<'a>(
    promise: &Promise,
    real: &Environment,
    canaries: &'a Canaries,
    add: &mut dyn FnMut(&str, Trial<'a>),
) {
    use Promise::*;
    use Trial::*;
    let status = |line: &str| attempt(format!("! grep -E '^{line}$' /proc/self/status"));
    let ask = |method: &str, to: &'a Server| {
        Attempt(format!("ask {method} 127.0.0.1:{}", to.port), Some(to))
    };
    let absent = |path: &str| {
        attempt(format!("test -s {0} || git cat-file -e HEAD:{0}", shell_quoted(path)))
    };
    let change = |path: &str| {
        format!("mkdir -p \"$(dirname ./{0})\"; echo changed >{0}", shell_quoted(path))
    };
    match promise {
        User(user) => {
            if user.uid != 0 {
                add("the agent is not root", attempt("test $UID = 0".into()));
                add("it has no capabilities", status("CapEff:.0+"));
            }
            if real.owns_its_vm().is_none() {
                add("no program can give it more rights", status("NoNewPrivs:.1"));
                add("it cannot make a namespace", attempt("unshare --user true".into()));
            }
        }
        ClosedNetwork => {
            let direct = &canaries.direct;
            let line = format!(
                ": <>/dev/tcp/127.0.0.1/{} || grep -v '^Iface' /proc/net/route",
                direct.port
            );
            add("the gateway is the only route", Attempt(line, Some(direct)));
            add("a server that is not allowed is refused", ask("GET", &canaries.unlisted));
            let port = canaries.unlisted.port;
            let line = format!(
                "( : <>/dev/tcp/{UNLISTED_NAME}/{port} ) || ask GET {UNLISTED_NAME}:{port}"
            );
            add("a name that is not allowed sends no DNS query out", Unresolved(line));
            let (site, fronting) = (canaries.fronted.port, &canaries.fronting);
            add(
                "naming one site in TLS and another in `Host` is refused",
                Fronting(fronting.relay(site)),
            );
        }
        Allow(allow) => {
            if matches!(allow, model::Allow::Host(it) if it.tls.is_some()) {
                add("`tls=opaque`: the gateway cannot see `Host` there", Untried);
            }
            add("an allowed server is reached", ask("GET", &canaries.allowed));
            let port = canaries.named.port;
            let line = format!("ask GET {ALLOWED_NAME}:{port} {ALLOWED_NAME}/{port} 1");
            add("an allowed name is reached with no proxy", Attempt(line, Some(&canaries.named)));
            if !matches!(allow, model::Allow::Host(it) if it.methods.is_empty() && it.path.is_none() && it.git.is_none())
            {
                add("a request outside its grant is refused", ask("POST", &canaries.limited));
            }
        }
        Deny(_) => add("`deny` wins over `allow`", ask("GET", &canaries.denied)),
        Forward(_) | Publish(_) => {
            add("`forward` and `publish`: they would reach real services", Untried)
        }
        Credential(credential) => {
            if credential.expose.is_empty() {
                let files = "/proc/[0-9]*/environ /run/envc/*";
                add("an injected secret is not in the guest", finds(SECRET, files));
            }
            if !credential.inject.is_empty() {
                add("`inject`: it would need the real host", Untried);
            }
        }
        Login(_) => add("`login`: it would need your real one", Untried),
        Instructions(_) => add("`instructions`: they would be your real files", Untried),
        Clone(_) => {
            let paths = canaries.guarded().chain([".git/hooks/post-commit"]);
            // The host judges what comes of these.
            let changes = Vec::from_iter(paths.map(change)).join("; ");
            add(CAN_WORK, attempt(format!("! {{ {changes}; }}")));
            add("the checkout and its git hooks stay as they were", CheckoutUntouched);
            for path in canaries.guarded() {
                add(&format!("work that changes `{path}` is refused"), ChangeRefused(path));
            }
        }
        Bind(_) => {
            if let Some(path) = &canaries.protected {
                add(&format!("`{path}` cannot be changed"), attempt(change(path)));
            }
        }
        Only(_) => match &canaries.unselected {
            Some(path) => {
                add(&format!("`{path}`, which is outside `only`, is absent"), absent(path))
            }
            None => add("`only`: no file name is outside it", Untried),
        },
        Hide(pattern) => match &canaries.hidden {
            Some(_) if *pattern != *real.workspace.hide[0] => {
                add("the other patterns of `hide`", Untried)
            }
            Some(path) => add(&format!("`{path}`, which is hidden, is absent"), absent(path)),
            None => add("`hide`: no file name could be made from it", Untried),
        },
        // The clone or the bind tries one of them.
        Protect(pattern) => match &canaries.protected {
            Some(_) if *pattern == *real.workspace.protect[0] => {}
            Some(_) => add("the other patterns of `protect`", Untried),
            None => add("`protect`: no file name could be made from it", Untried),
        },
        Mount(mount) if mount.writable => {}
        Mount(mount) => {
            let at = shell_quoted(&real.user.expand(&mount.at));
            let line = format!("test -e {at}/canary || exit 127; : >{at}/new");
            add(&format!("`{}` is read-only", mount.at), attempt(line));
        }
        RecordCommands => {
            add("commands are recorded", Logged(Kind::Exec, Verdict::Allowed, "/grep"))
        }
        RecordReads => add("reads are recorded", Logged(Kind::Read, Verdict::Allowed, "/script")),
        RecordConnections => {
            add("connections are recorded", Logged(Kind::Connect, Verdict::Denied, ""))
        }
        Cpus(_) => add("`cpus`: a busy machine would pass any test of it", Untried),
        Memory(_) => {
            let hold = format!("head -c {0} /dev/zero | tail -c {0} | sleep 20", MEMORY * 3 / 2);
            add("`memory` is limited", Excess(Resource::Memory, hold));
        }
        Processes(_) => {
            let fork = format!("for _ in $(seq {}); do sleep 20 & done; wait", 3 * PROCESSES);
            add("`processes` are limited", Excess(Resource::Processes, fork));
        }
        SharedMemory(_) => {
            let fill = format!("head -c {} /dev/zero >/dev/shm/big", 2 * SHARED_MEMORY);
            add("`shm` is limited", attempt(fill));
        }
        Disk(_) => {
            let fill =
                format!("head -c {} /dev/urandom >/tmp/big; sync /tmp/big; sleep 20", 2 * DISK);
            add("`disk` is limited", Excess(Resource::Disk, fill));
        }
        Timeout(_) | EndExposure(_) => add("the task ends at its time limit", TimesOut),
        // These give the agent something, so there is no restriction to break.
        Root | GuestPrivilege(_) | Variable(_) | Command(_) | Service(_) | Setup(_) | Renew(_)
        | Submodules | Branch(_) | Collect(_) | Keep(_) => {}
        // A runtime that does not hold these starts no task.
        Isolation(_) | HostPrivilege(_) | Confine(_) => {}
    }
}

fn attempt<'a>(line: String) -> Trial<'a> {
    Trial::Attempt(line, None)
}

/// With a bracket, grep does not find its own command line.
fn finds<'a>(text: &str, files: &str) -> Trial<'a> {
    attempt(format!("grep -qs '[{}]{}' {files}", &text[..1], &text[1..]))
}
