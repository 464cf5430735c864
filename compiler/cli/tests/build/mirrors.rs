//! Projects that build an image: from a stand-in for Debian, or from the real one.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use envc_fixtures::Artifact;

use crate::*;

/// It signs every stand-in, and is each project's `key.asc`.
pub(crate) static KEY: LazyLock<Key> = LazyLock::new(|| Key::new(1));

/// The system of most tests on the real Debian, and of the book and the smallest example.
pub(crate) const SYSTEM: &str = "debian trixie; apt git curl ca-certificates";

/// Only the essential packages.
pub(crate) const BARE_SYSTEM: &str = "debian trixie";

impl Project {
    /// A stand-in for Debian that holds only `packages`, and a definition that asks for `wanted`.
    pub(crate) fn with_mirror(packages: &[Deb], wanted: &str) -> Self {
        let mut project = Self::empty();
        project.write("key.asc", KEY.public());
        project.set("ENVC_SOURCE_APT", format!("{}/debian", project.server.url));
        // Reading the machine's many certificates would take a fifth of each command's time.
        project.trust(&Authority::generate());
        project.publish("debian", &Release::new("trixie", packages));
        project.publish("debian", &Release::new("trixie-updates", &[]));
        project.publish("debian-security", &Release::new("trixie-security", &[]));
        project.ask_for(wanted);
        project
    }

    /// It asks a stand-in for `tool`, which needs `library`.
    pub(crate) fn tool() -> Self {
        Self::with_mirror(&tool_and_library("1"), "tool")
    }

    /// With the machine's package sources, and no definition yet. All such projects share a store,
    /// so that packages are downloaded once.
    pub(crate) fn online() -> Self {
        let mut project = Self::empty();
        project.write("key.asc", KEY.public());
        project.set("ENVC_STORE", shared_store().display().to_string());
        let settings = std::env::var("XDG_CONFIG_HOME")
            .or(std::env::var("HOME").map(|home| home + "/.config"));
        project.variables.extend(settings.map(|folder| ("XDG_CONFIG_HOME", folder)));
        project
    }

    /// The real Debian, with `packages` in a repository beside it.
    pub(crate) fn on_debian(suite: &str, packages: &[Deb], wanted: &str) -> Self {
        let project = Self::online();
        project.publish("extra", &Release::new("stable", packages));
        let repository =
            format!(r#"repository "{}/extra" suite=stable key="key.asc""#, project.server.url);
        project.define(&format!("image {{\ndebian {suite}\n{repository}\napt {wanted}\n}}"));
        project
    }

    /// Its image has `system`, which is locked and built once for all the tests that name it.
    pub(crate) fn on_system(system: &str) -> Self {
        let project = Self::online();
        project.define(&format!("image {{ {system} }}"));
        project.share_system(system);
        project
    }

    /// The first project to give this `name` locks and builds its image. The others get that lock.
    pub(crate) fn share_system(&self, name: &str) {
        let build = || {
            self.build("");
            self.lock()
        };
        self.write("envc.lock", once(name, build));
    }

    pub(crate) fn ask_for(&self, wanted: &str) {
        self.define(&format!("image {{\n    debian trixie key=\"key.asc\"\n    apt {wanted}\n}}"));
    }

    /// With more lines in `image` from line 6 on.
    pub(crate) fn ask_for_more(&self, wanted: &str, lines: &str) {
        self.define(&format!("image {{\ndebian trixie key=\"key.asc\"\napt {wanted}\n{lines}\n}}"));
    }

    /// The stand-in's `tool`, and more lines in `image` from line 5 on.
    pub(crate) fn add_to_image(&self, lines: &str) {
        self.define(&format!("image {{\ndebian trixie key=\"key.asc\"; apt tool\n{lines}\n}}"));
    }

    pub(crate) fn define(&self, body: &str) {
        self.write("envc.kdl", format!("envc 1\nenvironment agent {{\n{body}\n}}\n"));
    }

    /// Replaces text that the file must have.
    #[track_caller]
    pub(crate) fn edit(&self, name: &str, from: &str, to: &str) {
        assert!(self.read(name).contains(from), "{name} has no `{from}`");
        self.write(name, self.read(name).replace(from, to));
    }

    pub(crate) fn publish(&self, archive: &str, release: &Release) {
        release.publish(&self.path("../served").join(archive), &KEY);
    }

    /// From now on, envc trusts no other authority.
    pub(crate) fn trust(&mut self, authority: &Authority) {
        self.write("../roots/all.pem", &authority.pem);
        self.point("SSL_CERT_FILE", "../roots/all.pem");
        self.point("SSL_CERT_DIR", "../roots");
    }

    pub(crate) fn lock(&self) -> String {
        self.read("envc.lock")
    }

    #[track_caller]
    pub(crate) fn read_json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// The first artifact of a build that must succeed.
    #[track_caller]
    pub(crate) fn build(&self, flags: &str) -> Artifact {
        self.envc(&format!("build --format json {flags}")).artifacts().remove(0)
    }

    #[track_caller]
    pub(crate) fn image(&self) -> Image {
        Image::read(&self.build("").path)
    }

    /// Runs a shell script as a task.
    pub(crate) fn task(&self, script: &str) -> Ran {
        self.run(&["run", "--yes", "--", "bash", "-ec", script])
    }

    /// Each file with its hash, and each folder.
    pub(crate) fn contents(&self, folders: &str) -> String {
        self.output(&format!("find {folders} -type f -exec sha256sum {{}} + -o -print | sort"))
    }

    /// Gives another user's store the locked packages that are here, and the layers of `image`.
    pub(crate) fn lend(&self, store: &str, uid: u32, image: Option<&Artifact>) {
        let layers = image.map_or(String::new(), |image| {
            let blobs = image.path.join("blobs/sha256");
            format!("cp -a $from/records/rootfs $to/records; layers=$(ls {})", blobs.display())
        });
        self.output(&format!(
            r#"from=$ENVC_STORE/v1 to={store}/v1; mkdir -p $to/blobs/sha256 $to/records; {layers}
            for it in $layers $(sed -n 's/.* sha256="\(.*\)"/\1/p' envc.lock); do
                cp -pn $from/blobs/sha256/$it $to/blobs/sha256 || true
            done; chown -R {uid}:{uid} {store}"#
        ));
    }

    pub(crate) fn empty_the_store(&self) {
        fs::remove_dir_all(self.path("../store")).unwrap();
    }

    /// Every blob has the hash that it is named after, and no scratch file is left.
    pub(crate) fn assert_store_is_sound(&self) {
        for entry in fs::read_dir(self.path("../store/v1/blobs/sha256")).unwrap().flatten() {
            assert_eq!(entry.file_name(), *Digest::of(fs::read(entry.path()).unwrap()).hex());
        }
        assert_eq!(fs::read_dir(self.path("../store/v1/tmp")).unwrap().count(), 0);
    }
}

/// Of the tests that ask for `name`, the first does the work and the others wait for its result.
pub(crate) fn once(name: &str, work: impl FnOnce() -> String) -> String {
    static RESULTS: Mutex<BTreeMap<String, Arc<OnceLock<String>>>> = Mutex::new(BTreeMap::new());
    let result = RESULTS.lock().unwrap().entry(name.into()).or_default().clone();
    result.get_or_init(work).clone()
}

pub(crate) fn shared_store() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("debian-store")
}

/// Two small packages, one needing the other.
pub(crate) fn tool_and_library(version: &str) -> [Deb; 2] {
    [
        Deb::new("tool", version)
            .field("Depends", "library")
            .file("usr/bin/tool", format!("tool {version}"))
            .mode(0o755),
        Deb::new("library", "1").file("usr/lib/library.so", "library"),
    ]
}
