//! What `cargo xtask dist` makes, under the programs that install it, and how it is released.

use envc_schema::Data;

use crate::sharing::project;
use crate::*;

#[test]
#[ignore = "needs dpkg, man and pip"]
fn each_package_installs_a_program_that_builds_the_same_digest() {
    let project = project();
    let digest = project.build("").digest;
    // Compressing the program itself three times would take half a minute.
    project.write("../envc", format!("#!/bin/sh\nexec '{ENVC}' \"$@\"\n"));
    project.output("chmod +x ../envc");
    let packages = envc_dist::write(&project.path("../envc"), "", &project.path("../dist"));
    let [tarball, deb, wheel] = packages.unwrap().map(|path| path.display().to_string());
    let dpkg = "dpkg --root=$PWD/root --force-not-root --force-script-chrootless --force-bad-path --log=/dev/null";
    project
        .output(&format!(
            "cd ..; (cd dist; sha256sum --check SHA256SUMS)
            mkdir -p local root/var/lib/dpkg root/etc/apparmor.d/abi; touch root/etc/apparmor.d/abi/4.0
            tar -xf {tarball} -C local --strip-components=1
            {dpkg} --install {deb}; test -z \"$({dpkg} --verify envc)\"
            grep -q 'userns,' root/$(readlink root/etc/apparmor.d/envc)
            man --warnings -l root/usr/share/man/man1/envc-build.1.gz 2>&1 | grep -q -- --no-cache
            bash -ec '. root/usr/share/bash-completion/completions/envc; complete -p envc'
            pip3 install --quiet --no-index --target python {wheel}"
        ));
    for prefix in ["local", "root/usr", "python"] {
        let built =
            project.shell(&format!("rm -r ../store; ../{prefix}/bin/envc build --format json"));
        assert_eq!(built.artifacts()[0].digest, digest);
    }
    project.output(&format!("cd ..; {dpkg} --remove envc; test ! -L root/etc/apparmor.d/envc"));
}

#[test]
#[ignore = "needs git and pip"]
fn the_small_archives_pass_the_smoke_test_and_are_published_only_whole() {
    let mut project = Project::empty();
    project.set("SMOKE", in_workspace(".github/smoke").display().to_string());
    project.set("VERSION", env!("CARGO_PKG_VERSION"));
    project.point("TMPDIR", "../home");
    project.write("envc", format!("#!/bin/sh\nexec '{ENVC}' \"$@\"\n"));
    project.output("chmod +x envc");
    for system in ["macos", "windows"] {
        let folder = project.path(&format!("built/{system}"));
        envc_dist::write_small(&project.path("envc"), "", system, &folder).unwrap();
    }
    let gather = || run(&mut release_step(&project, "publish"));
    gather().succeeds();
    project.output(
        "cd release; sha256sum --check SHA256SUMS; tar -xf *.tar.gz; python3 -m zipfile -e *.zip .
        cmp ../envc envc-check-*-windows/bin/envc.exe; $SMOKE $PWD/envc-check-*-macos/bin/envc $VERSION",
    );
    assert_eq!(project.shell("$SMOKE $ENVC 0.0.0").code, 1);

    project.output("rm -r release; truncate -s -1 built/macos/*.tar.gz");
    assert!(gather().code != 0 && !project.path("release/SHA256SUMS").exists());
}

#[test]
fn only_the_tag_of_this_version_is_released() {
    let (mut project, version) = (Project::empty(), env!("CARGO_PKG_VERSION"));
    project.write("Cargo.toml", fs::read(in_workspace("Cargo.toml")).unwrap());
    project.point("GITHUB_OUTPUT", "output");
    project.set("GITHUB_REF_TYPE", "tag");
    let tag = |name: String| run(release_step(&project, "version").env("GITHUB_REF_NAME", name));
    assert!(tag(format!("v{version}1")).code == 1 && project.read("output").is_empty());
    tag(format!("v{version}")).succeeds();
    assert_eq!(project.read("output"), format!("version={version}\n"));
}

/// The first script of a job of the release workflow.
fn release_step(project: &Project, job: &str) -> Command {
    let text = fs::read_to_string(in_workspace(".github/workflows/release.yml")).unwrap();
    let steps = Data::yaml(&text).unwrap().remove(0).get("jobs").get(job).get("steps").items();
    let script = steps.iter().find_map(|step| step.get("run").text()).unwrap();
    let mut bash = project.program("bash");
    bash.args(["-eo", "pipefail", "-c", &script]);
    bash
}
