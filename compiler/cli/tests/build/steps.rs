//! `step`, on the real Debian.

use crate::*;

const SECRET: &str = "not-a-real-key-7c1e55";

/// `steps` start at line 4.
fn project(steps: &str, rest: &str) -> Project {
    let project = Project::on_system(SYSTEM);
    define(&project, steps, rest);
    project
}

fn define(project: &Project, steps: &str, rest: &str) {
    project.define(&format!("image {{ {SYSTEM}\n{steps}\n}}\n{rest}"));
}

/// A step's name is part of its key, and the store outlasts a test.
fn unique(project: &Project) -> String {
    project.path("../").file_name().unwrap().to_string_lossy().into()
}

#[test]
#[ignore = "needs root and the Debian archive"]
fn a_step_sees_only_its_inputs_and_is_cached_by_them() {
    let steps = r#"step make {
        input "in/a"
        run "find . -type f > /seen; cp in/a /opt/a; ln /opt/a /opt/b; echo $GREETING > /said"
        run "mkdir /root/junk; rm -r /usr/share/doc/git; touch /etc/passwd; ldconfig; touch /tmp/x"
        discard "/root/junk"
    }
    step mine { user agent; run "id -un > ~/who" }"#;
    let project = project(steps, "env GREETING=hello LD_PRELOAD=\"\"");
    project.write("in/a", unique(&project));
    project.write("in/other", "unseen");
    let built = project.build("");
    let image = Image::read(&built.path);
    let own = &image.layers[image.layers.len() - 2];
    let names = Vec::from_iter(own.keys().map(String::as_str)).join(" ");
    let expected = "opt opt/a opt/b said seen usr usr/share usr/share/doc usr/share/doc/.wh.git";
    assert_eq!(names, expected);
    assert_eq!([&own["seen"].text, &own["said"].text], ["./in/a\n", "hello\n"]);
    assert_eq!((own["opt/b"].kind, &*own["opt/b"].text), (tar::EntryType::Link, "opt/a"));
    let who = image.get("home/agent/who");
    assert_eq!((&*who.text, &*who.rights), ("agent\n", "644 1000:1000"));

    project.write("in/other", "changed");
    assert!(!project.envc("build").succeeds().stderr.contains("Building"));
    project.write("in/a", unique(&project) + "!");
    project.envc("build").succeeds().says(&["starting at the step `make`"]);
}

#[test]
#[ignore = "needs the Debian archive"]
fn a_failing_step_shows_its_output_and_its_line() {
    let steps =
        "step s {\nrun \"printf earlier\"\nrun \"echo it broke >&2; false; echo went on\"\n}";
    let ran = project(steps, "").envc("build");
    let ran = ran.fails(3, &["the step `s` failed with exit code 1", "envc.kdl:6:", "it broke"]);
    assert_eq!(["went on", "earlier"].map(|words| ran.stderr.matches(words).count()), [1, 0]);
}

#[test]
#[ignore = "needs the Debian archive"]
fn a_step_reaches_only_what_it_allows_with_a_credential_that_it_never_holds() {
    let authority = Authority::generate();
    let site = Site::https(&authority, &["api.example", "other.example"]);
    let mut project = project("", "");
    project.trust(&authority);
    project.set("API_KEY", SECRET);
    let (port, name) = (site.port, unique(&project));
    let allow = format!(r#"allow "api.example" port={port} address="127.0.0.1""#);
    let rest = r#"credential api { from env=API_KEY; inject "api.example" header=x-key as=KEY; during build; ttl "1h"; scope "read" }
        waive egress-host-or-lan reason="A stand-in""#;
    let fetch = |host: &str, allow: &str| {
        let run = format!("curl -fsS https://{host}:{port}/ > /got; echo $KEY > /held");
        define(&project, &format!("step \"{name}\" {{ run \"{run}\"\n{allow}\n}}"), rest);
    };

    fetch("127.0.0.1", "");
    project.envc("build").fails(2, &["send $API_KEY to api.example", "--approve"]);
    project.envc("build --yes").fails(3, &["has no network"]);
    fetch("other.example", &allow);
    project.envc("build --yes").fails(3, &["envc refused other.example", "would allow it"]);
    assert_eq!(site.connections(), 0);

    fetch("api.example", &allow);
    let built = &project.envc("build --yes --format json").succeeds().json()["artifacts"][0];
    assert_eq!(built["hermetic"], false);
    assert_eq!(site.requests()[0].header("x-key").unwrap(), SECRET);
    let image = Image::read(built["path"].as_str().unwrap().as_ref());
    assert_eq!(image.layers.last().unwrap().keys().collect::<Vec<_>>(), ["got", "held"]);
    assert_eq!([image.text("got"), image.text("held")], ["ok\n", "envc-placeholder-api\n"]);

    // The credential is in no key, so a finished build needs neither it nor an approval.
    project.variables.remove("API_KEY");
    assert_eq!(project.build("").digest, built["digest"]);
    project.edit("envc.kdl", "credential api", "network { deny api.example }\ncredential api");
    project.set("API_KEY", SECRET);
    project.envc("build --yes").fails(3, &["envc refused api.example"]);
}

#[test]
#[ignore = "needs the Debian archive"]
fn a_step_that_reaches_a_private_address_needs_approval_only_when_it_will_run() {
    let (site, project) = (Site::http(), project("", ""));
    let (port, name) = (site.port, unique(&project));
    let steps = |allow: &str, later: &str| {
        let run = format!("curl -fsS http://api.example:{port}/");
        let steps =
            format!("step \"{name}\" {{ run {run:?}; allow {allow} port={port} }}\n{later}");
        define(&project, &steps, r#"waive egress-host-or-lan reason="A stand-in""#);
    };
    let named = r#""api.example" address="127.0.0.1""#;
    for allow in [r#""127.0.0.1""#, named] {
        steps(allow, "");
        project.envc("build").fails(2, &["127.0.0.1, port", "--approve"]);
    }
    assert_eq!(site.connections(), 0);
    project.envc("build --yes").succeeds();
    steps(named, r#"step later { run "true" }"#);
    project.envc("build").succeeds();
    assert_eq!(site.requests().len(), 1);
}

#[test]
#[ignore = "needs the Debian archive"]
fn a_builds_credential_runs_nothing_that_a_task_could_write() {
    let project = project("", "");
    project.write("wrapper", ". tools/mint");
    project.write("tools/mint", "touch ran; echo value");
    let rest = r#"mount "tools" at="/tools" writable=#true
        credential api { from command="sh wrapper"; expose env=KEY; during build; ttl "1h"; scope "read" }"#;
    define(&project, &format!("step \"{}\" {{ run \"true\" }}", unique(&project)), rest);
    project.envc("build --yes").fails(2, &["what a guest can write is empty"]);
    assert!(!project.path("ran").exists());
}

#[test]
#[ignore = "needs the Debian archive"]
fn an_exposed_credential_reaches_neither_a_layer_nor_a_message() {
    let mut project = project("", "");
    project.set("API_KEY", SECRET);
    let rest = r#"credential api { from env=API_KEY; expose env=KEY; expose file="~/.config/app/key"; during build; ttl "1h"; scope "read" }"#;
    let name = unique(&project);
    let build = |run: &str| {
        define(&project, &format!("step \"{name}\" {{ run \"{run}\" }}"), rest);
        let ran = project.envc("build --yes --format json");
        assert!(!ran.stderr.contains(SECRET), "{}", ran.stderr);
        ran
    };
    build("echo token=$KEY >> /etc/profile").fails(2, &["left a credential in /etc/profile"]);
    build("touch /opt/$KEY").fails(2, &["left a credential in /opt/[secret]"]);
    build("echo $KEY; false").fails(3, &["[secret]"]);
    let built = build("wc -c < ~/.config/app/key > /length").artifacts();
    let last = Image::read(&built[0].path).layers.pop().unwrap();
    assert_eq!(last.keys().collect::<Vec<_>>(), ["length"]);
    assert_eq!(last["length"].text.trim(), SECRET.len().to_string());
}

#[test]
#[ignore = "needs the package sources"]
fn a_step_reaches_the_files_of_the_machines_python_index() {
    let mut project = project("", "");
    project.variables.remove("HOME");
    let run = r#"link=$(curl -fsS ${PIP_INDEX_URL}pip/ | grep -o 'href=\"[^#]*[.]whl' | head -1 | cut -c7-)
        case $link in http*) ;; /*) link=$(echo $PIP_INDEX_URL | cut -d/ -f1-3)$link;; *) link=${PIP_INDEX_URL}pip/$link;; esac
        curl -fsS -o /tmp/wheel $link; head -c 2 /tmp/wheel > /start"#;
    let (name, run) = (unique(&project), run.replace('\n', ";"));
    define(&project, &format!("step \"{name}\" {{ allow registry=python; run \"{run}\" }}"), "");
    assert_eq!(project.image().text("start"), "PK");
}

#[test]
#[ignore = "needs root and the Debian archive"]
fn a_tree_that_other_steps_have_used_gives_the_digest_of_a_fresh_one() {
    let project = project("", "");
    let name = unique(&project);
    let spoil = "echo x >> /usr/bin/perl; rm -r /usr/share/doc /bin; chmod 700 /opt /
        chown 7 /etc/hostname /etc/issue || :; ln /etc/passwd /srv/linked; mkfifo /srv/pipe
        touch /etc/group; perl -e 1 || :";
    let list = "find / -xdev ! -path '/envc-build*' ! -path /listing ! -type d -printf '%p %y %m %U %n %s %T@ %l\\n' | sort > /listing
        find / -xdev -type d -printf '%p %m %U\\n' | sort >> /listing; stat -c %Y /etc >> /listing; cat /usr/bin/perl /etc/passwd | cksum >> /listing";
    let step = |script: &str| {
        define(&project, &format!("step {name:?} {{ run {script:?} }}"), "");
        project.envc("build -v")
    };
    step(spoil).succeeds();
    step("echo left-by-a-failure > /etc/issue; echo left-by-a-failure > /new; false").fails(3, &[]);
    let left = "grep -ls left-by $ENVC_STORE/v1/shortcuts/trees/.tmp*/root/[ne]* \
        $ENVC_STORE/v1/shortcuts/trees/.tmp*/root/etc/issue || :";
    assert_eq!(project.output(left), "");
    assert!(!step(list).succeeds().stderr.contains("could not reset"));
    // `verify` takes no spare tree.
    project.envc("verify").succeeds();
}
