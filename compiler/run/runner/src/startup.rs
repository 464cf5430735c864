//! The guest's first process: a shell script, so that an image needs nothing of envc.

use envc_schema::model::Environment;
use envc_schema::shell_quoted as quoted;

use crate::console::terminfo;
use crate::handoff::setup;
use crate::host_plan::HostPlan;
use crate::{FAILED, instructions};

/// In tenths of a second.
const LONGEST_WAIT_FOR_SERVICE: u32 = 600;

/// With no cgroup, envc counts processes when a program starts. So if the command has failed and left
/// many, one more program starts while they are still there to count.
const AFTER_FAILURE: &str = "code=$?; set -- /proc/[0-9]*
[ $# -lt 16 ] || exec /bin/sh -c \"exit $code\"
exit $code
";

/// It runs its arguments as a child and waits: process 1 itself would ignore Ctrl-C, and must
/// reap orphans.
pub(crate) fn script(plan: &HostPlan) -> String {
    let lines =
        terminfo::shell_lines() + &instructions::shell_lines(plan) + &lines_before_command(plan);
    format!("trap : HUP INT QUIT TERM\n{lines}(exec \"$@\") && exit\n{AFTER_FAILURE}")
}

/// The shell lines that start the services and run `setup`.
pub fn preamble(environment: &Environment) -> String {
    lines_before_command(&HostPlan::of(environment))
}

fn lines_before_command(plan: &HostPlan) -> String {
    if plan.services.is_empty() && plan.setup.is_empty() {
        return String::new();
    }
    let mut script = format!("fail() {{ echo \"envc: $1\" >&2; exit {FAILED}; }}\n");
    if !plan.setup.is_empty() {
        script += &setup::shell_function();
    }
    for service in &plan.services {
        let (name, run) = (&service.name, quoted(&service.run));
        let log = quoted(&format!("/tmp/envc-{name}.log"));
        // In a session of its own, Ctrl-C does not reach it. The shell only has it ignore SIGINT,
        // which a server's own handler undoes.
        script += &format!("$(command -v setsid) /bin/sh -ec {run} >{log} 2>&1 </dev/null &\n");
        if let Some(ready) = service.ready.as_deref().map(|ready| quoted(ready)) {
            let message = quoted(&format!("the service `{name}` did not become ready"));
            // A service that forks away has succeeded, and one that fails need not be waited for.
            script += &format!(
                "service=$! tries=0\n\
                 until /bin/sh -ec {ready} >/dev/null 2>&1 </dev/null; do\n\
                 tries=$((tries + 1))\n\
                 if [ -n \"$service\" ] && ! kill -0 $service 2>/dev/null; then wait $service || tries={LONGEST_WAIT_FOR_SERVICE}; service=; fi\n\
                 [ $tries -lt {LONGEST_WAIT_FOR_SERVICE} ] && sleep 0.1 || {{ tail -n 20 {log} >&2; fail {message}; }}\n\
                 done\n"
            );
        }
    }
    for (number, line) in (1..).zip(&plan.setup) {
        // Standard input and output are the command's.
        script += &format!(
            "/bin/sh -ec {} </dev/null >&2 ||\n\
             {{ code=$?; after_setup; fail \"setup command {number} failed with $code\"; }}\n",
            quoted(line)
        );
    }
    if !plan.setup.is_empty() {
        script += "after_setup\n";
    }
    script
}
