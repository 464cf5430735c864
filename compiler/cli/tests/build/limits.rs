//! Input past each limit of the book's page is refused, under a cap on memory.
//!
//! With `ENVC_TIMED` naming another build of envc, that one is run, and the times are printed.

use crate::additions::download;
use crate::sharing::project;
use crate::*;

const MIB: usize = 1 << 20;

impl Project {
    #[track_caller]
    #[expect(clippy::print_stdout, reason = "the benchmark reads it")]
    fn refuses(&self, arguments: &str, phrase: &str) {
        let program = std::env::var("ENVC_TIMED").unwrap_or(ENVC.into());
        let mut command = self.program("prlimit");
        command.args(["--data=2000000000", &program]).args(arguments.split(' '));
        let started = std::time::Instant::now();
        let ran = run(&mut command);
        println!("| {phrase} | {:.3} s |", started.elapsed().as_secs_f64());
        let said =
            Vec::from_iter(ran.stdout.split_whitespace().chain(ran.stderr.split_whitespace()));
        let said = said.join(" ").replace("│ ", "");
        assert!([2, 3].contains(&ran.code) && said.contains(phrase), "{}: {said:.1000}", ran.code);
    }

    /// It takes no room on the disk.
    fn write_huge(&self, name: &str) {
        fs::File::create(self.path(name)).unwrap().set_len(8 << 30).unwrap();
    }
}

fn numbered(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

#[test]
fn a_definition() {
    let project = project();
    let used = |count, body: &str| {
        let template = |n| format!("template t{n} {{ use t{}; {body} }}", n + 1);
        format!("{}template t{count}\n", numbered(count, template))
    };
    for n in 0..70 {
        project.write(&format!("{n}.kdl"), format!("envc 1\nimport \"{}.kdl\"", n + 1));
    }
    let large = format!("template large {{ setup {} }}\n", "a ".repeat(4_000));
    let mounts = numbered(200, |n| format!("mount a at=\"/{n}\""));
    for (text, phrase) in [
        ("a\n".repeat(400_000), "more than 100,000 words"),
        ("a /-{".repeat(10_000), "more than 16 deep"),
        (used(20, "") + "environment a { use t0 }", "16"),
        ("import \"0.kdl\"".into(), "at most 64 files"),
        (numbered(300, |n| format!("template t{n}")), "256"),
        (format!("environment a {{ setup {} }}", "a ".repeat(6_000)), "5,000"),
        (large + &numbered(200, |n| format!("environment e{n} {{ use large }}")), "100,000"),
        (format!("environment a {{\n{mounts}}}"), "128"),
    ] {
        project.write("envc.kdl", format!("envc 1\n{text}"));
        project.refuses("check envc.kdl", phrase);
    }
    project.write_huge("envc.kdl");
    project.refuses("check envc.kdl", "larger than 1 MiB");
}

#[test]
fn the_other_formats() {
    let project = project();
    let laughs = numbered(30, |n| format!("x{}: &a{0} [*a{n}, *a{n}, *a{n}, *a{n}]", n + 1));
    let doubled = numbered(40, |n| format!("A{}=$A{n}$A{n}", n + 1));
    let service = |keys: &str| format!("services:\n  a: {{ image: a, {keys} }}\n");
    let chain = numbered(50, |n| format!("  s{n}: {{ extends: s{} }}", n + 1));
    let wide = numbered(500, |n| format!("  s{n}: {{ extends: a }}"));
    let features = numbered(300, |n| format!("\"f{n}\": {{}},"));
    let nested = "${A:-".repeat(9_000) + &"}".repeat(9_000);
    project.write("doubled.env", format!("A0=aaaaaaaa\n{doubled}"));
    for (name, text, phrase) in [
        ("devcontainer.json", format!("{{\"a\": {}", "[".repeat(500_000)), "64"),
        ("devcontainer.json", format!("{{\"image\": \"a\", \"features\": {{{features}}}}}"), "256"),
        ("compose.yaml", "[".repeat(500_000), "64"),
        ("compose.yaml", format!("x0: &a0 a\n{laughs}"), "aliases"),
        ("compose.yaml", service("env_file: doubled.env"), "1 MiB"),
        ("compose.yaml", service(&format!("user: '{nested}'")), "32"),
        ("compose.yaml", format!("services:\n{chain}  s50: {{ image: a }}"), "32"),
        ("compose.yaml", service(&format!("user: {}", "a".repeat(MIB / 2))) + &wide, "64 MiB"),
        ("compose.yaml", format!("{}---\n", service("")).repeat(300), "256"),
        ("compose.yaml", service("") + &"# envc: waive egress-open -- a\n".repeat(2_000), "1,000"),
    ] {
        project.write(name, text);
        project.refuses(&format!("check {name}"), phrase);
    }
    project.write_huge("Dockerfile");
    project.refuses("check Dockerfile", "larger than 1 MiB");
}

#[test]
fn locks_and_keys() {
    for (file, line, phrase) in [
        ("envc.lock", "", "larger than 64 MiB"),
        ("key.asc", "", "larger than 4 MiB"),
        ("Cargo.lock", "dependencies cargo=Cargo.lock", "larger than 64 MiB"),
        ("package-lock.json", "dependencies npm=package-lock.json", "larger than 64 MiB"),
        ("uv.lock", "dependencies python=uv.lock", "at most 64 MiB"),
    ] {
        let project = project();
        project.add_to_image(line);
        project.write_huge(file);
        project.refuses("build", phrase);
    }
}

#[test]
fn what_servers_send() {
    let project = project();
    let registry = Mock::start();
    registry.behave(|_, _| answer(200, "", vec![b' '; 5 * MIB]));
    project.refuses(&format!("pull {}", registry.image()), "over the limit");

    let header = |kind, size| {
        let mut header = tar::Header::new_gnu();
        header.set_path("a").unwrap();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_mode(0o644);
        header.set_cksum();
        gzip(header.as_bytes())
    };
    // A gzip file may have many members: 3 MB of these are 3 GiB.
    let zeros = gzip(&vec![0; 16 * MIB]).repeat(192);
    for (start, phrase) in [
        (header(tar::EntryType::Regular, 33 << 30), "32 GiB"),
        (header(tar::EntryType::GNULongName, 3 << 30), "header of more than 1 MiB"),
        (header(tar::EntryType::XHeader, 3 << 30), "header of more than 1 MiB"),
    ] {
        let bomb = [Tar::of(&["first=1"]).gzip(), start, zeros.clone()].concat();
        project.add_to_image(&download(&project, "bomb", &bomb, "to=\"/a\" unpack=#true"));
        project.refuses("build", phrase);
    }

    let project = Project::with_mirror(&[Deb::new("tool", "1")], "tool");
    project.write("../served/debian/dists/trixie/InRelease", vec![b' '; 17 * MIB]);
    project.refuses("lock", "over the limit");
}
