//! The two images that emitted files name: the agent's, and the sidecar's, which alone holds envc.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use envc_emit::{GATEWAY_USER, SIDECAR_FOLDER};
use envc_error::{Context, Error, Result};
use envc_monitor::Program;
use envc_oci::Reference;
use envc_pipeline::Builder;
use envc_schema::lock::{FILE_NAME, Lock};
use envc_schema::syntax::quoted;
use envc_schema::{Problem, shell_quoted};
use envc_store::{Store, read_start};
use envc_targets::{Image, Images};

use crate::task::guest;
use crate::{BuildOptions, Failure, Project, Reporter};

const PROGRAM_FOLDER: &str = "/opt/envc";
const LONGEST_LOCK: u64 = 64 << 20;
pub(super) const LOCK: &str = "sidecar.lock";

/// Built like any other image, from a definition that is written here. Its lock stays in `out`.
pub(super) fn sidecar(
    project: &Project,
    owner: (u32, u32),
    options: BuildOptions,
    out: &Path,
    store: &Store,
) -> Result<Image, Failure> {
    let (folder, program) = (store.scratch().join("sidecar"), Program::current()?);
    let (lock, kept) = (folder.join(FILE_NAME), out.join(LOCK));
    lay_out(&folder, &program, owner).could_not("gather the sidecar's files")?;
    if kept.try_exists().could_not(format_args!("read {}", kept.display()))? {
        fs::copy(&kept, &lock).could_not(format_args!("read {}", kept.display()))?;
    }
    let sidecar = Project::open(&folder, None, project.machine, project.reporter)?;
    let built = sidecar.with_sources(|| sidecar.builder(store, options)?.native());
    let (_, image) = built.map_err(|mut failure| {
        let help = format!(
            "its lock is {}; without that file, its packages are chosen afresh",
            kept.display()
        );
        failure.problems.push(Problem::new("the sidecar's image could not be built").help(help));
        failure
    })?;
    fs::read(&lock)
        .and_then(|bytes| envc_store::replace(&kept, &bytes))
        .could_not(format_args!("write {}", kept.display()))?;
    Ok(image)
}

pub(super) fn is_sidecar_lock(file: fs::File) -> io::Result<bool> {
    let lock = Lock::parse(&String::from_utf8_lossy(&read_start(file, LONGEST_LOCK)?));
    Ok(lock.is_ok_and(|lock| lock.environments.iter().all(|each| each.name == "sidecar")))
}

fn lay_out(folder: &Path, program: &Program, (uid, gid): (u32, u32)) -> io::Result<()> {
    // It is a repository of its own, whatever the store is in.
    fs::create_dir_all(folder.join(".git"))?;
    let start =
        Vec::from_iter(program.command(PROGRAM_FOLDER).iter().map(|word| shell_quoted(word)));
    fs::write(folder.join("start"), format!("#!/bin/sh\nexec {} \"$@\"\n", start.join(" ")))?;
    fs::set_permissions(folder.join("start"), PermissionsExt::from_mode(0o755))?;
    let mut copies = String::new();
    for (name, path) in &program.files {
        fs::copy(path, folder.join(name))?;
        let name = name.to_string_lossy();
        copies +=
            &format!("copy {} to={}\n", quoted(&name), quoted(&format!("{PROGRAM_FOLDER}/{name}")));
    }
    // A new volume takes the owner of the folder that it is mounted on.
    let definition = format!(
        r#"envc 1
environment sidecar {{
    image {{
        debian trixie
        platform "{platform}"
        apt git ca-certificates
        {copies}copy start to="/usr/local/bin/envc"
        step folders {{
            run "git config --system safe.directory '*'"
            run "install -d -o {uid} -g {gid} {SIDECAR_FOLDER}/work {SIDECAR_FOLDER}/state"
            run "install -d -o {GATEWAY_USER} {SIDECAR_FOLDER}/shared"
        }}
    }}
    workspace at="{SIDECAR_FOLDER}"
    env HOME="/tmp"
}}
"#,
        platform = envc_schema::model::Platform::HOST
    );
    fs::write(folder.join("envc.kdl"), definition)
}

/// Its reference there.
pub(super) fn pushed(image: &Image, repository: &str, builder: &Builder) -> Result<String> {
    let (store, reference) = (builder.store, Reference::parse(repository)?);
    if reference.digest.is_some() || reference.tag.is_some() {
        let error = Error::input("--push takes a repository");
        return Err(error.help("leave out the tag or the digest"));
    }
    let images = Images::new(vec![image.clone()], store)?;
    let (stored, digest) = (images.stored(store)?, image.manifest.digest);
    // A registry may drop what has no tag, and files that were emitted earlier still name it.
    let tag = format!("{}-{}", stored.name, &digest.hex()[..12]);
    builder.pusher(&reference, &[]).images(&tag, &images, &stored)?;
    Ok(format!("{}@{digest}", reference.repository()))
}

/// Docker's id for it, which is one of two digests, depending on the engine.
pub(super) fn in_docker(image: &Image, store: &Store, reporter: &dyn Reporter) -> Result<String> {
    let digests = [image.config.digest, image.manifest.digest];
    envc_runner::DOCKER.load(digests, || guest::archive(image, store), reporter).or_else(|error| {
        let archive = shell_quoted(&guest::archive(image, store)?.to_string_lossy());
        reporter.warn(&format!(
            "{error}; emit again once it works, or use --push, or `docker load -i {archive}`"
        ));
        Ok(image.config.digest.to_string())
    })
}

/// Under a name that no registry has.
pub(super) fn unpushed(image: &Image, store: &Store, reporter: &dyn Reporter) -> Result<String> {
    let (name, archive) =
        (format!("localhost/envc@{}", image.manifest.digest), guest::archive(image, store)?);
    reporter.warn(&format!(
        "no cluster can pull {name}; use --push, or import {} on each node",
        archive.display()
    ));
    Ok(name)
}
