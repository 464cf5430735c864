//! `platform`.

use crate::*;

const BOTH: &str = r#"platform "linux/amd64" "linux/arm64""#;

#[test]
fn two_platforms_make_one_index_of_the_images_that_each_gives_alone() {
    let project = Project::with_mirror(&[Deb::new("tool", "1").file("usr/bin/tool", "x")], "tool");
    project.add_to_image(BOTH);
    let built =
        &project.envc("build --target oci,archive --format json").succeeds().json()["artifacts"];
    assert_eq!(built[0]["platforms"], json!(["linux/amd64", "linux/arm64"]));
    assert_eq!(built[0]["digest"], built[1]["digest"]);
    assert_eq!(project.lock().matches("platform=").count(), 2);

    let [path, digest] = ["path", "digest"].map(|field| built[0][field].as_str().unwrap());
    let index = project.read_json(&format!("{path}/blobs/{}", digest.replace(':', "/")));
    for (at, architecture) in ["amd64", "arm64"].into_iter().enumerate() {
        let alone = project.build(&format!("--platform linux/{architecture}"));
        assert_eq!(index["manifests"][at]["digest"], alone.digest);
        assert_eq!(index["manifests"][at]["platform"]["architecture"], architecture);
        assert_eq!(Image::read(&alone.path).config["architecture"], architecture);
    }
    project.add_to_image(r#"platform "linux/amd64""#);
    let ran = project.envc("build --platform linux/arm64");
    ran.fails(2, &["not defined for linux/arm64", "envc.kdl:5:"]);
}

/// A whole arm64 program that exits with 42. Debian's own scripts take minutes under emulation.
fn arm64_program() -> Vec<u8> {
    let numbers = |size: usize, all: &[u64]| -> Vec<u8> {
        all.iter().flat_map(|number| number.to_le_bytes().into_iter().take(size)).collect()
    };
    let (address, length) = (0x40_0000, 132);
    let file_header = [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".into(),
        numbers(2, &[2, 0xb7, 1, 0]),
        numbers(8, &[address + 120, 64, 0]),
        numbers(2, &[0, 0, 64, 56, 1, 0, 0, 0]),
    ];
    let segment =
        [numbers(4, &[1, 5]), numbers(8, &[0, address, address, length, length, 1 << 16])];
    // mov x0, #42; mov x8, #93; svc #0
    [file_header.concat(), segment.concat(), numbers(4, &[0xd280_0540, 0xd280_0ba8, 0xd400_0001])]
        .concat()
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs QEMU's user emulator"]
fn emulated_programs_run_for_a_foreign_platform_or_the_build_says_what_it_needs() {
    let tool = Deb::new("tool", "1").file("usr/bin/sh", arm64_program()).mode(0o755);
    let project = Project::with_mirror(&[tool], "tool");
    project.add_to_image("platform \"linux/arm64\"\nstep s { run x }");
    if !Path::new("/proc/sys/fs/binfmt_misc/qemu-aarch64").exists() {
        let without = project.shell("PATH=/nowhere exec $ENVC build");
        without.fails(3, &["needs an emulator", "or a native builder", "envc.kdl:6:"]);
    }
    project.envc("build").fails(3, &["the step `s` failed with exit code 42"]);
}
