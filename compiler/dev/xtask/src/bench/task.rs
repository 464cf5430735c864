//! A whole task, beside a bare container.

use std::fs;
use std::process::{Command, Stdio};

use super::toolchain::commit;
use super::{ROUNDS, SHORT_ROUNDS, Toolchain, in_turns, race, report, timed};
use crate::{Result, succeed};

pub(super) fn run(toolchain: &Toolchain) -> Result {
    succeed(&mut toolchain.envc("build --target archive --out ../out"))?;
    let podman = |arguments: &str| {
        let mut podman = Command::new("podman");
        podman.arg("--root").arg(toolchain.folder.join("podman"));
        podman.args(["--runtime", "runc", "--cgroup-manager", "cgroupfs"]);
        podman.args(arguments.split(' ')).current_dir(&toolchain.folder);
        succeed(podman.stdout(Stdio::null()))
    };
    podman("load -q -i out/toolchain.tar")?;
    let run = "run --rm --pull never --network none --ulimit nofile=1024:1024 --ulimit nproc=4096:4096 localhost/envc:toolchain true";
    let container = || timed(|| podman(run));
    for (files, name, rounds) in
        [(1000, "1,000", SHORT_ROUNDS), (10_000, "10,000", 7), (100_000, "100,000", ROUNDS)]
    {
        let project = toolchain.repository("large", files, "")?;
        let envc = || toolchain.time(&project, "run -- true");
        // The first of each unpacks the image.
        in_turns(1, [&envc, &container])?;
        let work = format!("`run -- true`, {name} files");
        race(&work, &envc, "`podman run`, no files", &container, rounds)?;
    }
    podman("rmi --all")?;
    registries(toolchain)?;
    compile(toolchain)
}

fn registries(toolchain: &Toolchain) -> Result {
    let plain = toolchain.repository("plain", 1000, "")?;
    let without = || toolchain.time(&plain, "run -- true");
    for kind in ["python", "npm", "cargo"] {
        let rule = format!("network {{ allow registry={kind} }}");
        let project = toolchain.repository("registry", 1000, &rule)?;
        let with = || toolchain.time(&project, "run -- true");
        // The first of each makes a spare clone, and asks the machine's client.
        let [first, first_without] = in_turns(1, [&with, &without])?;
        let work = format!("A task with `allow registry={kind}`");
        race(&work, &with, "The same without", &without, SHORT_ROUNDS)?;
        if kind == "python" {
            report("The first such task", first, "The first without", first_without);
        }
    }
    Ok(())
}

/// Many small files, since it is each start of a program and each `open` that the log costs.
fn compile(toolchain: &Toolchain) -> Result {
    const MAKE: &str = "make -s -B -j$(nproc)";
    let project = toolchain.repository("c", 0, "")?;
    let headers = ["stdio", "stdlib", "string", "math", "unistd", "pthread"];
    let headers = String::from_iter(headers.map(|name| format!("#include <{name}.h>\n")));
    for file in 0..150 {
        let function = |number| {
            format!(
                "double f{file}_{number}(char *s, int n) {{ double t = 0; while (n--) t += sqrt(s[n] * {number}) + strlen(s + n); printf(\"%f\", t); return t; }}\n"
            )
        };
        let source = headers.clone() + &String::from_iter((0..20).map(function));
        fs::write(project.join(format!("{file}.c")), source)?;
    }
    fs::write(
        project.join("Makefile"),
        "CFLAGS = -O2 -fPIC\nall.so: $(patsubst %.c,%.o,$(wildcard *.c))\n\tcc -shared -o $@ $^ -lm\n",
    )?;
    fs::write(project.join(".gitignore"), "*.o\n*.so\n")?;
    commit(&project)?;
    let inside = || timed(|| succeed(toolchain.envc_in(&project, "run -- sh -c").arg(MAKE)));
    let outside = || {
        let mut command = toolchain.outside(&project, MAKE)?;
        timed(|| succeed(&mut command))
    };
    race("A task that compiles 150 C files", &inside, "The same in a chroot", &outside, 5)
}
