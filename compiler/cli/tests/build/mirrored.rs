//! The Go, Maven, Gradle and Ruby examples, with their real clients and a source on loopback.

use crate::*;

/// A copy of an example, whose source is the folder `served/packages`.
fn example(name: &str, variable: &'static str) -> Project {
    let mut project = Project::online();
    project.set("EXAMPLES", in_workspace("examples").display().to_string());
    project.set("NO_PROXY", "127.0.0.1,localhost");
    project.set(variable, format!("{}/packages", project.server.url));
    project.output(&format!(r#"rm key.asc; cp -R "$EXAMPLES/{name}"/. .; rm -f envc.lock"#));
    project
}

/// Locks it, builds it twice, and runs `script` with no network. Each package is a name and the
/// start of a package URL.
fn passes(project: &Project, script: &str, packages: &[(&str, &str)]) -> Ran {
    project.commit();
    project.envc("lock").succeeds();
    assert!(!project.read("envc.lock").contains("/packages"), "the lock names its source");
    project.commit();
    project.envc("check --deny warnings").succeeds();
    project.server.take_requests();
    assert_eq!(project.build("--locked").digest, project.build("--locked --no-cache").digest);
    let ran = project.task(&format!("{script}\ntest -z \"$(git status --porcelain)\"")).succeeds();
    assert!(!ran.stderr.contains("Denied"), "{}", ran.stderr);
    assert_eq!(project.server.take_requests().len(), 0, "the store has all that was recorded");

    let bill = project.sbom("").to_string();
    project.output("sed -i '/dependencies /d' envc.kdl; $ENVC lock");
    let changes = project.envc("diff").succeeds().stdout;
    for (name, purl) in packages {
        assert!(bill.contains(purl), "no {purl} in {bill}");
        assert!(changes.contains(name), "no {name} in {changes}");
    }
    ran
}

#[test]
#[ignore = "needs root, runc and the package sources"]
fn the_go_example_passes_its_tests_and_go_sum_still_counts() {
    let project = example("go", "ENVC_SOURCE_GO");
    let manifest = "module modules.example/Money\n\ngo 1.22\n";
    let publish = |code: &str| {
        let module = Tar::default().file("modules.example/Money@v1.0.0/go.mod", manifest);
        let zip = module.file("modules.example/Money@v1.0.0/money.go", code).zip();
        // The server does not decode a path.
        for name in ["!money", "%21money"] {
            let stem = format!("../served/packages/modules.example/{name}/@v/v1.0.0");
            project.write(&format!("{stem}.info"), r#"{"Version":"v1.0.0"}"#);
            project.write(&format!("{stem}.mod"), manifest);
            project.write(&format!("{stem}.zip"), &zip);
        }
    };
    publish("package money");
    project.commit();
    project.envc("lock").fails(3, &["go.sum"]);

    publish(include_str!("mirrored/money.go"));
    let money = ("modules.example/Money", "pkg:golang/modules.example/Money@v1.0.0");
    let ran = passes(&project, "go test ./...; go mod tidy; go list -m all", &[money]);
    ran.prints(&["ok  \tshop.example/till"]);
}

/// They share an image, since Java takes most of the time.
#[test]
#[ignore = "needs time, root, runc, Maven's plugins and the package sources"]
fn the_maven_and_gradle_examples_pass_their_tests() {
    let mut project = example("maven", "ENVC_SOURCE_MAVEN");
    project.set("ENVC_SOURCE_MAVEN", format!("{0}/packages {0}/portal", project.server.url));
    // Debian has one version of each plugin, which is not Maven's default.
    project.output(
        r#"mkdir -p ../served; ln -s /usr/share/maven-repo ../served/packages
        for name in maven-resources-plugin maven-compiler-plugin maven-surefire-plugin; do
            version=$(ls ../served/packages/org/apache/maven/plugins/$name | sort -V | tail -1)
            all="$all<plugin><artifactId>$name</artifactId><version>$version</version></plugin>"
        done
        sed -i "s#</project>#<build><plugins>$all</plugins></build>&#" pom.xml
        cp -R "$EXAMPLES/gradle" other; rm -f other/envc.*"#,
    );
    project.edit("envc.kdl", "\"openjdk=17\" maven", "\"openjdk=17\" maven gradle");
    let both = "\"pom.xml\"\ndependencies maven=\"other/settings.gradle\"";
    project.edit("envc.kdl", "\"pom.xml\"", both);

    let stem = "../served/portal/shop/base/shop.base.gradle.plugin/1/shop.base.gradle.plugin-1";
    let class = "implementation-class=org.gradle.api.plugins.BasePlugin";
    let jar = Tar::default().file("META-INF/gradle-plugins/shop.base.properties", class).zip();
    project.write(&format!("{stem}.jar"), jar);
    project.write(
        &format!("{stem}.pom"),
        "<project><modelVersion>4.0.0</modelVersion><groupId>shop.base</groupId>\
         <artifactId>shop.base.gradle.plugin</artifactId><version>1</version></project>",
    );
    project.edit("other/build.gradle", "id 'java'", "id 'java'; id 'shop.base' version '1'");
    let address = "distributionUrl=https://dist.example/apache-maven-3.9.9-bin.zip";
    project.write(".mvn/wrapper/maven-wrapper.properties", address);

    // The first path is where `mvnw` looks for that download.
    let script = "~/.m2/wrapper/dists/apache-maven-3.9.9/a5ea7313/bin/mvn --batch-mode test
        gradle --no-daemon --project-dir other test; ls other/build/test-results/test";
    let packages = [
        ("junit:junit", "pkg:maven/junit/junit@4.13.2"),
        ("surefire-junit4", "pkg:maven/org.apache.maven.surefire/surefire-junit4@"),
        ("shop.base.gradle.plugin", "pkg:maven/shop.base/shop.base.gradle.plugin@1"),
    ];
    passes(&project, script, &packages).prints(&["Tests run: 1, Failures: 0", "TillTest.xml"]);
}

#[test]
#[ignore = "needs root, runc, Ruby and the package sources"]
fn the_ruby_example_compiles_its_native_gem_and_passes_its_tests() {
    let project = example("ruby", "ENVC_SOURCE_GEM");
    project.write("../publish.rb", include_str!("mirrored/publish_gems.rb"));
    project.output("ruby ../publish.rb ../served/packages");
    let packages = [("racc", "pkg:gem/racc@"), ("power_assert", "pkg:gem/power_assert@")];
    let ran = passes(&project, "bundle exec ruby test/till_test.rb", &packages);
    ran.prints(&["2 tests, 2 assertions, 0 failures"]);
}
