//! Building again after a small edit, beside buildah with its layer cache.

use std::cell::Cell;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use super::toolchain::Deb;
use super::{ROUNDS, Toolchain, container_shell, in_turns, output, report, shell, timed};
use crate::{Result, succeed};

/// The one line that changes: the first build's, and then one for each round.
const CHANGING: [&str; ROUNDS + 1] = ["idna==3.6", "idna==3.7", "idna==3.8", "idna==3.10"];
const FIXED: [&str; 2] = ["packaging==24.2", "six==1.17.0"];

const IMAGE: &str = r#"image {
    dependencies python="requirements.txt"
    copy "notes.txt" to="/opt/notes.txt"
    step "stamp" { run "echo STAMP > /opt/stamp" }
}"#;
/// The same, in the order that suits a layer cache.
const CONTAINERFILE: &str = "FROM localhost/base
USER root
RUN python3 -m venv /opt/python
COPY requirements.txt /opt/
RUN /opt/python/bin/pip install -q --no-index --no-cache-dir --find-links /wheels -r /opt/requirements.txt
COPY notes.txt /opt/notes.txt
RUN echo STAMP > /opt/stamp
";
const BUILDAH: &str = r#"b bud -q --layers --pull-never --isolation chroot -v "$PWD/../wheels:/wheels:ro" \
    -t localhost/edited context"#;
const PUSH: &str = "b push -q localhost/edited oci:built:edited";

pub(super) fn run(toolchain: &Toolchain) -> Result {
    let folder = toolchain.fresh("wheels")?;
    let wheels = CHANGING.iter().chain(&FIXED).map(|pin| download(pin, &folder));
    let wheels = wheels.collect::<Result<Vec<_>>>()?;
    let line = |wheel: &Deb| format!("{} --hash=sha256:{}\n", wheel.name, wheel.hash);
    let lines = Vec::from_iter(wheels.iter().map(line));
    let mut downloads = toolchain.packages(&toolchain.project)?;
    let index = serve_index(&wheels)?;
    downloads.extend(wheels);
    toolchain.only_downloads(&downloads)?;

    // The peer's base is envc's own image of the packages.
    let peer = toolchain.fresh("edit-peer")?;
    succeed(&mut toolchain.envc("build --offline --out ../edit-peer"))?;
    output(&mut container_shell(
        r#"b tag "$(b pull -q oci:toolchain.oci:toolchain)" localhost/base"#,
        &peer,
    ))?;
    let project = toolchain.repository("edited", 0, IMAGE)?;
    let definition = fs::read_to_string(project.join("envc.kdl"))?;
    let context = toolchain.fresh("edit-peer/context")?;

    // How often the step, the copied file and the requirement have been edited.
    let edits = Cell::new([0_usize; 3]);
    let write = || -> Result {
        let [step, copy, pin] = edits.get();
        let stamped = |text: &str| text.replace("STAMP", &step.to_string());
        fs::write(project.join("envc.kdl"), stamped(&definition))?;
        fs::write(context.join("Containerfile"), stamped(CONTAINERFILE))?;
        let requirements = lines[pin].clone() + &lines[CHANGING.len()..].concat();
        for folder in [&project, &context] {
            fs::write(folder.join("notes.txt"), format!("edit {copy}\n"))?;
            fs::write(folder.join("requirements.txt"), &requirements)?;
        }
        Ok(())
    };
    // It is not `--offline`, so bringing envc.lock up to date is part of the time.
    let envc = || {
        timed(|| {
            succeed(
                toolchain
                    .cold(&project, "build --out ../cold/out")
                    .env("ENVC_SOURCE_PYTHON", &index),
            )
        })
    };
    let buildah = || timed(|| output(&mut container_shell(BUILDAH, &peer)).map(drop));
    write()?;
    envc()?;
    buildah()?;
    // It compresses every layer again whatever has changed, so one run stands for all rounds.
    let push = timed(|| output(&mut container_shell(PUSH, &peer)).map(drop))?;
    let rows = ["Edit a step", "Edit a `copy`", "Edit one line of requirements.txt"];
    for (at, work) in rows.into_iter().enumerate() {
        let edited = || {
            let mut counts = edits.get();
            counts[at] += 1;
            edits.set(counts);
            write().and_then(|()| envc())
        };
        let [ours, theirs] = in_turns(ROUNDS, [&edited, &buildah])?;
        report(work, ours, "`buildah bud --layers`, then `push` to a layout", theirs + push);
        report(work, ours, "`bud` alone, which writes no layout", theirs);
    }
    Ok(())
}

/// envc asks an index for the name of the file that has a hash. Gives the index's address.
fn serve_index(wheels: &[Deb]) -> Result<String> {
    let link = |wheel: &Deb| {
        let name = wheel.file.file_name().unwrap_or_default().display();
        format!(r#"<a href="/{name}#sha256={}">{name}</a>"#, wheel.hash)
    };
    let page = String::from_iter(wheels.iter().map(link));
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close";
    let answer = format!("{head}\r\nContent-Length: {}\r\n\r\n{page}", page.len());
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = format!("http://{}/simple", listener.local_addr()?);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(std::io::Result::ok);
            lines.take_while(|line| !line.is_empty()).for_each(drop);
            _ = stream.write_all(answer.as_bytes());
        }
    });
    Ok(address)
}

fn download(pin: &str, folder: &Path) -> Result<Deb> {
    let script = r#"pip3 download -q --no-deps --only-binary :all: "$NAME==$VERSION" >&2
        sha256sum "$NAME-$VERSION"-*.whl"#;
    let (name, version) = pin.split_once("==").ok_or("a requirement has no version")?;
    let said = output(shell(script, folder).env("NAME", name).env("VERSION", version))?;
    let (hash, file) = said.trim().split_once("  ").ok_or("sha256sum printed no hash")?;
    Ok(Deb { name: pin.into(), file: folder.join(file), hash: hash.into() })
}
