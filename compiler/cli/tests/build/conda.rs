//! `conda`, from fixture channels.

use envc_fixtures::Conda;

use crate::*;

fn serve(mut project: Project, packages: &[Conda]) -> Project {
    project.set("ENVC_SOURCE_CONDA", format!("{}/channel", project.server.url));
    Conda::publish(&project.path("../served/channel"), packages);
    project
}

fn project(packages: &[Conda], wanted: &str) -> Project {
    let libc = Deb::new("libc6", "2.41-12").file("lib/libc.so.6", "stable release version 2.41.");
    let project = serve(Project::with_mirror(&[libc], "libc6"), packages);
    ask(&project, wanted);
    project
}

/// `wanted` starts on line 6.
fn ask(project: &Project, wanted: &str) {
    project.ask_for_more("libc6", &format!("conda {wanted}"));
}

fn locked(project: &Project) -> String {
    let lock = project.lock();
    let lines = lock.lines().filter(|line| line.starts_with("    conda"));
    let paths = lines.map(|line| line.split('"').nth(7).unwrap().replace("-0.conda", ""));
    paths.collect::<Vec<_>>().join(" ")
}

#[test]
fn packages_are_relocated_into_the_prefix() {
    let old = Conda::PLACEHOLDER;
    let packages = [
        Conda::new("tool", "1")
            .needs(&["library", "__glibc >=2.40"])
            .file("bin/tool", &format!("#!{old}/bin/sh"))
            .relocated("text")
            .file("share/both", "tool")
            .file("lib64/plugin", "plugin")
            .file("etc/conda/env_vars.d/tool.json", r#"{"TOOL_HOME": "a b"}"#)
            .unlisted("stray", ""),
        Conda::new("library", "1")
            .bzip2()
            .file("lib/library.so", &format!("{old}/lib\0end"))
            .relocated("binary")
            .symlink("lib64", "lib")
            .file("share/both", "library"),
        // Too old to compile bytecode, which this stand-in could not do.
        Conda::new("python", "3.6.1"),
        Conda::new("pure", "1")
            .field("noarch", "python")
            .needs(&["python"])
            .file("site-packages/pure.py", "")
            .info("link.json", r#"{"package_metadata_version": 1, "noarch": {"type": "python", "entry_points": ["pure = pure:App.run"]}}"#),
    ];
    let project = project(&packages, "tool pure");
    let built = project.build("");
    let image = Image::read(&built.path);
    let file = |path: &str| image.get(&format!("opt/conda/{path}"));
    let tool = file("bin/tool");
    assert_eq!((&*tool.text, &*tool.rights), ("#!/opt/conda/bin/sh", "755 0:0"));
    assert_eq!(file("lib/library.so").text, format!("/opt/conda/lib{}end", "\0".repeat(17)));
    assert_eq!((&*file("share/both").text, &*file("lib/plugin").text), ("tool", "plugin"));
    assert_eq!(file("lib/python3.6/site-packages/pure.py").rights, "644 0:0");
    assert!(file("bin/pure").text.contains("from pure import App\n"));
    assert!(image.find("opt/conda/stray").is_none());
    let record = &file("conda-meta/pure-1-0.json").text;
    assert!(record.contains("\"bin/pure\"") && !(project.lock() + record).contains("127.0.0.1"));
    let variables = image.config["config"]["Env"].to_string();
    assert!(variables.contains("PATH=/opt/conda/bin:") && variables.contains("TOOL_HOME=a b"));
    assert_eq!(project.build("--no-cache --offline").digest, built.digest);
}

#[test]
fn versions_stay_until_an_update() {
    let all = [("a", "1"), ("b", "1"), ("a", "2")].map(|(name, version)| Conda::new(name, version));
    let project = project(&all[..2], "a");
    project.envc("lock").succeeds();
    Conda::publish(&project.path("../served/channel"), &all);
    ask(&project, "a b");
    project.envc("build --locked").fails(2, &["stale"]);
    project.envc("lock").succeeds();
    assert_eq!(locked(&project), "noarch/a-1 noarch/b-1");
    project.envc("lock --update").succeeds();
    assert_eq!(locked(&project), "noarch/a-2 noarch/b-1");
}

#[test]
fn the_definition_decides_the_platform_and_the_first_channel_a_name() {
    let build = |version, subdir: &str, glibc| {
        Conda::new("a", version).field("subdir", subdir).needs(&[glibc])
    };
    let mut packages = vec![Conda::new("unhashed", "1").field("sha256", ())];
    for subdir in ["linux-64", "linux-aarch64"] {
        packages
            .extend([build("1", subdir, "__glibc >=2.41"), build("2", subdir, "__glibc >=2.42")]);
    }
    let mut project = project(&packages, "a b");
    let second = [Conda::new("a", "9"), Conda::new("b", "1")];
    Conda::publish(&project.path("../served/second"), &second);
    let url = &project.server.url;
    project.set("ENVC_SOURCE_CONDA", format!("{url}/channel {url}/second"));
    project.build("");
    let subdir = if cfg!(target_arch = "aarch64") { "linux-aarch64" } else { "linux-64" };
    assert_eq!(locked(&project), format!("{subdir}/a-1 noarch/b-1"));
    ask(&project, "unhashed");
    project.envc("lock").fails(2, &["no SHA-256"]);
}

#[test]
fn what_cannot_be_solved_is_explained_at_its_line() {
    let old = Conda::new("old", "1").needs(&["library <2"]);
    let project = project(&[Conda::new("library", "1"), Conda::new("library", "2"), old], "old");
    for (wanted, phrase) in [
        ("libary", "did you mean `library`?"),
        ("\"library=3\"", "the newest are 2, 1"),
        ("\"library=2\"", "library <2"),
        ("\"library>=\"", "not a conda specification"),
    ] {
        ask(&project, &format!("old\nconda {wanted}"));
        project.envc("lock").fails(2, &["envc.kdl:7:", phrase]);
    }
    ask(&project, "old");
    project.server.fail("repodata", Fault::Status(404), 6);
    project.envc("lock").fails(3, &["is not a conda channel"]);
    project.write("../served/channel/noarch/repodata.json.zst", "<html>");
    project.envc("lock").fails(3, &["is damaged"]);
}

#[test]
fn a_bad_package_is_refused() {
    let named = |name| Conda::new(name, "1");
    let cases = [
        (named("p0").file("../../etc/passwd", ""), "leaves the root"),
        (named("p1").unlisted("../../etc/passwd", ""), "leaves the root"),
        (named("p2").symlink("out", "/etc").file("out/passwd", ""), "which is no folder"),
        (named("p3").listed("absent"), "but lacks it"),
        (named("p4").file("bin/.p4-pre-link.sh", ""), "pre-link script"),
        (named("p5").file("bin/.p5-post-link.sh", ""), "needs a shell"),
        (named("p6").field("sha256", "ab".repeat(32)), "wrong hash"),
    ];
    let project = project(&cases.clone().map(|(package, _)| package), "p0");
    for (number, (_, phrase)) in cases.iter().enumerate() {
        ask(&project, &format!("p{number}"));
        let code = if number == 5 { 2 } else { 3 };
        project.envc("build").fails(code, &[phrase, "envc.kdl:6:"]);
    }
    project.assert_store_is_sound();
}

#[test]
#[ignore = "needs the Debian archive"]
fn conda_scripts_run_in_the_image() {
    let activate =
        "export TOOL_HOME=\"$CONDA_PREFIX/a\nb\" CONDA_BACKUP_A=1 PATH=/first:$PATH; false";
    let packages = [
        Conda::new("tool", "1")
            .file("etc/conda/activate.d/tool.sh", activate)
            .file("bin/.tool-post-link.sh", "echo $PKG_NAME $TOOL_HOME > $PREFIX/made"),
        Conda::new("broken", "1").file("bin/.broken-post-link.sh", "echo no luck; exit 4"),
    ];
    let project = serve(Project::on_system(BARE_SYSTEM), &packages);
    project.define("image { debian trixie; conda tool }");
    let image = project.image();
    assert_eq!(image.text("opt/conda/made"), "tool /opt/conda/a b\n");
    let variables = image.config["config"]["Env"].to_string();
    assert!(variables.contains(r"TOOL_HOME=/opt/conda/a\nb") && !variables.contains("BACKUP"));
    assert!(variables.contains("PATH=/first:/opt/conda/bin:"), "{variables}");
    project.define("image { debian trixie; conda broken }");
    project.envc("build").fails(3, &["script of `broken` failed with code 4", "no luck"]);
}

#[test]
fn a_package_must_be_what_its_line_says_and_comes_from_no_named_channel() {
    let [own, other] = ["linux-64", "linux-aarch64"];
    let project =
        project(&[Conda::new("tool", "1").field("subdir", own)], "tool; platform \"linux/amd64\"");
    project.build("");
    let lock = project.lock();
    for (from, to, phrase) in [
        (r#""tool" version="1""#, r#""tool" version="2""#, "it calls itself `tool` 1"),
        (own, other, "it is for linux-aarch64, not for linux-64"),
    ] {
        project.write("envc.lock", lock.replace(from, to));
        project.envc("build --offline").fails(3, &[phrase]);
    }
    ask(&project, "\"ours::tool\"");
    project.envc("lock").fails(2, &["not a valid package"]);
}
