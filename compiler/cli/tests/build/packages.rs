//! What `cargo xtask dist` makes, under the programs that install it.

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
