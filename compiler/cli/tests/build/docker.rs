//! A Docker Engine in namespaces of its own, which ends with the tests' process.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use crate::*;

/// An address in the engine's network, where a test's servers stand for the outside.
pub(crate) const OUTSIDE: &str = "10.213.0.1";

pub(crate) struct Docker {
    /// For `DOCKER_HOST`.
    pub(crate) host: String,
    /// It waits for its standard input to close.
    keeper: Child,
}

pub(crate) fn docker() -> &'static Docker {
    static DOCKER: OnceLock<Docker> = OnceLock::new();
    DOCKER.get_or_init(|| {
        let folder = std::env::temp_dir().join("envc-docker-tests");
        _ = fs::remove_dir_all(&folder);
        fs::create_dir(&folder).unwrap();
        let host = format!("unix://{}/socket", folder.display());
        let script = format!(
            "ip link set lo up; ip address add {OUTSIDE}/32 dev lo; mkdir -p /etc/docker /opt
            for private in /run /etc/docker /opt/containerd; do mkdir -p $private; mount -t tmpfs t $private; done
            dockerd --data-root $PWD/data --group {USER} -H {host} > log 2>&1 & read -r _"
        );
        let mut command = Command::new("unshare");
        command.args(["--mount", "--net", "--pid", "--kill-child", "--mount-proc", "sh", "-ec", &script]);
        let keeper = command.current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::null());
        let docker = Docker { keeper: keeper.stderr(Stdio::null()).spawn().unwrap(), host };
        let is_up = || run(Command::new("docker").args(["-H", &docker.host, "version"])).code == 0;
        assert!(eventually(is_up), "{:?}", fs::read_to_string(folder.join("log")));
        docker
    })
}

impl Docker {
    /// Sockets that `work` opens are in the engine's network.
    pub(crate) fn in_its_network<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let network = File::open(format!("/proc/{}/ns/net", self.keeper.id())).unwrap();
        let enter =
            || rustix::thread::move_into_link_name_space(network.as_fd(), None).map(|()| work());
        std::thread::scope(|threads| threads.spawn(enter).join().unwrap().unwrap())
    }
}
