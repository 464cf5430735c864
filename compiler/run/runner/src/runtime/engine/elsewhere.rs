//! An engine that does not have this machine's files: on another host, or in a VM.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use envc_error::{Context, Error, Result};
use envc_lints::Target;
use envc_reporter::Reporter;
use envc_sandbox::limits::OOM_SCORE;
use envc_sandbox::{Mount, Mounted};

use super::{DOCKER, Engine, FLAGS, PODMAN, flag, last_lines};
use crate::runtime::remote::{self, Container, Machine, run_bounded};
use crate::runtime::{Driver, ImageForms, Runtime};
use crate::{TaskOptions, Tasks};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

struct Elsewhere(Engine);

struct Client {
    program: PathBuf,
    engine: Engine,
}

/// The runtime for `engine`, if that is elsewhere. An address does not tell: a socket may lead into
/// a VM, and a port to this machine. So the engine is asked to find a new file.
pub(super) fn detect(
    engine: Engine,
    image: &Path,
    tasks: &Tasks,
) -> Result<Option<&'static dyn Runtime>> {
    let client = Client { program: engine.program()?, engine };
    let question = match engine.is_podman {
        true => ["info", "--format={{.Host.Arch}}|{{.Host.Kernel}}|{{.Host.ServiceIsRemote}}"],
        false => [
            "version",
            "--format={{.Server.Arch}}|{{.Server.KernelVersion}}|{{.Server.Platform.Name}}",
        ],
    };
    // One that cannot answer this is judged by the file alone.
    let answer = client.ask(&question).unwrap_or_default();
    let mut has_other_kernel = false;
    if let [processor, kernel, kind] = Vec::from_iter(answer.trim().split('|'))[..] {
        if engine.is_podman && kind == "false" {
            return Ok(None);
        }
        check_processor(engine.name, processor)?;
        // Under WSL2, Docker Desktop has the same kernel, and only imitates the files.
        has_other_kernel = kernel != rustix::system::uname().release().to_string_lossy()
            || kind.starts_with("Docker Desktop");
    }
    if !has_other_kernel && client.sees_our_files(image, tasks)? {
        return Ok(None);
    }
    tracing::info!("{} does not share this machine's files, so the task gets copies", engine.name);
    Ok(Some(if engine.is_podman { &Elsewhere(PODMAN) } else { &Elsewhere(DOCKER) }))
}

/// An engine may emulate another processor, but not the filter that logs the task's commands.
fn check_processor(name: &str, theirs: &str) -> Result<()> {
    let ours = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    if theirs == ours || theirs.is_empty() {
        return Ok(());
    }
    Err(Error::outside(format!(
        "{name}'s engine runs on {}, and envc on {ours}",
        theirs.escape_debug()
    ))
    .help("envc runs its own program in the container, so use an engine of the same architecture"))
}

impl Runtime for Elsewhere {
    fn name(&self) -> &'static str {
        self.0.name
    }

    fn target(&self) -> Target {
        Target::REMOTE
    }

    fn program(&self) -> Result<PathBuf> {
        self.0.program()
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn prepare_image(
        &self,
        image: &dyn ImageForms,
        tasks: &Tasks,
        reporter: &dyn Reporter,
    ) -> Result<PathBuf> {
        self.0.prepare_image(image, tasks, reporter)
    }

    fn drivers(&self, options: &TaskOptions, _: &Tasks) -> Result<Vec<Box<dyn Driver>>> {
        let client = Client { program: self.program()?, engine: self.0 };
        Ok(vec![remote::driver(Arc::new(client), self.target(), options)?])
    }
}

impl Client {
    /// An engine looks for the source of a mount when it makes the container, which need not start.
    fn sees_our_files(&self, image: &Path, tasks: &Tasks) -> Result<bool> {
        let make = || {
            let mut builder = tempfile::Builder::new();
            let file = builder.prefix("envc-probe-").rand_bytes(12).tempfile_in(tasks.root())?;
            std::io::Result::Ok((file, std::env::current_exe()?))
        };
        let (file, program) = make().could_not("write to the state folder")?;
        let [state, program] =
            [("/.state", file.path().to_owned()), ("/.program", program)].map(|(at, path)| {
                flag(&Mount { at: at.into(), what: Mounted::Host(path), writable: false })
            });
        let name = file.path().file_name().unwrap_or_default().to_string_lossy();
        let (named, image) = (format!("--name={name}"), image.to_string_lossy());
        let words = ["create", "--pull=never", "--network=none", "--entrypoint=/bin/sh", &named];
        let made = self.ask(&[&words[..], &[&*state, &*program, &*image]].concat());
        if made.is_ok() {
            self.ask(&["rm", "--force", "--volumes", &name])?;
        }
        Ok(made.inspect_err(|error| tracing::debug!("{error}: {:?}", error.details)).is_ok())
    }

    fn ask(&self, words: &[&str]) -> Result<String> {
        self.ask_within(words, ANSWER_TIMEOUT, &|| false)
    }

    fn ask_within(
        &self,
        words: &[&str],
        timeout: Duration,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<String> {
        let (name, mut command) = (self.engine.name, Command::new(&self.program));
        let output = run_bounded(command.args(words), Stdio::null(), timeout, is_cancelled);
        let output = output.could_not(format_args!("run `{name} {}`", words[0]))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into());
        }
        Err(Error::outside(format!("`{name} {}` failed", words[0]))
            .details(last_lines(&output.stderr))
            .help(format!("`{name} info` must work for your user")))
    }
}

impl Machine for Client {
    fn gives_network(&self) -> bool {
        false
    }

    fn start(&self, container: &Container, is_cancelled: &dyn Fn() -> bool) -> Result<()> {
        let Container { name, image, command, limits, shared_memory, .. } = container;
        let mut flags =
            vec![format!("--shm-size={shared_memory}"), format!("--oom-score-adj={OOM_SCORE}")];
        // The default for memory is a share of this machine's, which says nothing of that one's.
        if let Some(most) = limits.memory {
            flags.extend([format!("--memory={most}"), format!("--memory-swap={most}")]);
        }
        flags.extend(limits.cpus.map(|count| format!("--cpus={count}")));
        // Podman has a default of its own, and does not start with a limit that it cannot apply.
        let is_limited = limits.processes.is_some() || !self.engine.is_podman;
        flags.extend(is_limited.then(|| format!("--pids-limit={}", limits.process_ceiling())));
        flags.extend([format!("--name={name}"), format!("--entrypoint={}", command[0])]);
        let usual =
            FLAGS.split_whitespace().map(|it| if it == "--interactive" { "--detach" } else { it });
        let own = flags.iter().chain([image]).chain(&command[1..]).map(String::as_str);
        let words = Vec::from_iter(usual.chain(own));
        self.ask_within(&words, container.start_timeout, is_cancelled).map(drop)
    }

    fn exec(&self, container: &Container, words: &[String]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(["exec", "--interactive", "--user=0:0", "--workdir=/"]);
        // Podman looks for these even with no terminal.
        command.args(self.engine.is_podman.then_some("--detach-keys="));
        command.arg(&container.name).args(words);
        command
    }

    fn remove(&self, container: &Container) -> Result<()> {
        let name = &*container.name;
        let removed = self.ask(&["rm", "--force", "--volumes", name]).map(drop);
        // It may be removing itself.
        removed.or_else(|error| {
            let running = self.ask(&["ps", "--quiet", &format!("--filter=name={name}")]);
            if running.is_ok_and(|ids| ids.trim().is_empty()) { Ok(()) } else { Err(error) }
        })
    }

    fn written(&self, container: &Container) -> Option<u64> {
        let words =
            ["container", "inspect", "--size", "--format={{json .SizeRw}}", &container.name];
        serde_json::from_str(&self.ask(&words).ok()?).ok()
    }
}
