//! `platform`.

use serde_json::{Value, json};

use crate::image::Image;
use crate::project::Project;

const BOTH: &str = r#"platform "linux/amd64" "linux/arm64""#;

#[test]
fn two_platforms_make_one_index_of_the_images_that_each_gives_alone() {
    let project =
        Project::new(&[envc_fixtures::Deb::new("tool", "1").file("usr/bin/tool", "x")], "tool");
    project.add_to_image(BOTH);
    let printed = project.envc("build --target oci,archive --format json").succeeds().stdout;
    let built = &serde_json::from_str::<Value>(&printed).unwrap()["artifacts"];
    assert_eq!(built[0]["platforms"], json!(["linux/amd64", "linux/arm64"]));
    assert_eq!(built[0]["digest"], built[1]["digest"]);
    assert_eq!(project.lock().matches("platform=").count(), 2);

    let [path, digest] = ["path", "digest"].map(|field| built[0][field].as_str().unwrap());
    let index = project.read(&format!("{path}/blobs/{}", digest.replace(':', "/")));
    let index: Value = serde_json::from_str(&index).unwrap();
    for (at, architecture) in ["amd64", "arm64"].into_iter().enumerate() {
        let alone = project.build(&format!("--platform linux/{architecture}"));
        assert_eq!(index["manifests"][at]["digest"], alone.digest);
        assert_eq!(index["manifests"][at]["platform"]["architecture"], architecture);
        assert_eq!(Image::read(&alone.path).config["architecture"], architecture);
    }
    project.add_to_image(r#"platform "linux/amd64""#);
    project
        .envc("build --platform linux/arm64")
        .fails(2, &["not defined for linux/arm64", "envc.kdl:5:"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs QEMU's user emulator and the Debian archive"]
fn emulated_scripts_run_for_a_foreign_platform_or_the_build_says_what_it_needs() {
    let project = Project::on_debian("trixie", &[], "bash");
    project.define(&format!(
        "image {{\ndebian trixie\n{BOTH}\nstep s {{ run \"uname -m > /machine\" }}\n}}"
    ));
    if !std::path::Path::new("/proc/sys/fs/binfmt_misc/qemu-aarch64").exists() {
        let without =
            project.shell("PATH=/nowhere exec $ENVC build --no-cache --platform linux/arm64");
        without.fails(3, &["needs an emulator", "or a native builder", "envc.kdl:5:"]);
    }
    let image = Image::read(&project.build("--platform linux/arm64").path);
    assert_eq!(image.get("machine").text, "aarch64\n");
    assert!(image.find("usr/lib/aarch64-linux-gnu/libc.so.6").is_some());
}
