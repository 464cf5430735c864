//! envc's lock, other tools' locks, and git's index. An input's first line names the file.

use std::path::Path;

use envc_facts::Checkout;
use envc_schema::lock::Lock;
use envc_schema::model::RepositoryFile;
use envc_schema::{MemoryFiles, Repository};

use crate::Target;

pub const PROJECT_FILES: Target = Target { run, seeds };

fn seeds() -> Vec<Vec<u8>> {
    let (hex, base64) = ("0".repeat(64), "A".repeat(86));
    let seeds = [
        format!(
            "envc.lock\nformat 1\nenvironment \"a\" file=\"envc.kdl\" platform=\"linux/amd64\" packages=1 \
             inputs=\"sha256:{hex}\" {{\narchive \"main\" date=\"2030-01-01T00:00:00Z\"\n\
             deb \"b\" version=\"1\" archive=\"main\" path=\"pool/b.deb\" size=1 sha256=\"{hex}\"\n}}\n"
        ),
        format!(
            "Cargo.lock\nversion = 4\n[[package]]\nname = \"a\"\nversion = \"1.0.0\"\n\
             source = \"sparse+https://index.example/\"\nchecksum = \"{hex}\"\n"
        ),
        format!(
            "package-lock.json\n{{\"lockfileVersion\":3,\"packages\":{{\"node_modules/@a/b\":\
             {{\"version\":\"1.0.0\",\"integrity\":\"sha512-{base64}==\",\"cpu\":[\"!arm\"]}}}}}}"
        ),
        format!(
            "pnpm-lock.yaml\nlockfileVersion: '9.0'\npackages:\n  a@1.0.0:\n    \
             resolution: {{integrity: sha512-{base64}==}}\n"
        ),
        format!(
            "requirements.txt\n-r other.txt\na[b]==1.0 ; python_version < \"3.12\" or os_name == 'nt' \\\n  \
             --hash=sha256:{hex} # c\n"
        ),
        format!(
            "uv.lock\nversion = 1\nrequires-python = \">=3.11\"\n[[package]]\nname = \"a\"\nversion = \"1\"\n\
             source = {{ virtual = \".\" }}\ndependencies = [{{ name = \"b\", marker = \"os_name == 'nt'\" }}]\n\
             [[package]]\nname = \"b\"\nversion = \"1\"\nsource = {{ registry = \"https://index.example\" }}\n\
             wheels = [{{ url = \"https://index.example/b-1-py3-none-any.whl\", hash = \"sha256:{hex}\" }}]\n"
        ),
        format!("index\nDIRC\0\0\0\x04\0\0\0\x01{}\0\x0a\0a/envc.kdl\0", "\0".repeat(60)),
    ];
    seeds.map(String::into_bytes).into()
}

fn run(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let (name, content) = (parts.next().unwrap(), parts.next().unwrap_or_default());
    match &*String::from_utf8_lossy(name) {
        "envc.lock" => {
            if let Ok(lock) = Lock::parse(&String::from_utf8_lossy(content)) {
                let written = lock.to_string();
                assert_eq!(Lock::parse(&written).ok().map(|lock| lock.to_string()), Some(written));
            }
        }
        name @ "Cargo.lock" => _ = envc_cargo::read(name, content),
        name @ ("package-lock.json" | "pnpm-lock.yaml" | "yarn.lock" | "bun.lock") => {
            on_disk(name, content, |file| {
                _ = envc_npm::NpmDependencies::read(file, "amd64", Vec::new())
            });
        }
        name @ ("requirements.txt" | "uv.lock") => {
            on_disk(name, content, |file| _ = envc_python::PythonDependencies::read([file]));
        }
        "index" => search_with_index(content),
        _ => {}
    }
}

fn on_disk(name: &str, content: &[u8], read: impl Fn(&RepositoryFile)) {
    let folder = tempfile::tempdir().unwrap();
    let file = RepositoryFile { path: name.into(), absolute: folder.path().join(name) };
    std::fs::write(&file.absolute, content).unwrap();
    read(&file);
}

/// Only a large repository is searched through its index.
fn search_with_index(index: &[u8]) {
    let mut files = MemoryFiles::default();
    (0..=2000).for_each(|number| files.write(format!("/shop/{number}"), ""));
    files.write("/shop/a/envc.kdl", "");
    files.write("/shop/.git/index", index);
    let repository = Repository { files: &files, root: "/shop".into() };
    let found = Checkout::new(&repository).definitions(Path::new("/shop"));
    assert!(found.iter().all(|path| path == Path::new("/shop/a/envc.kdl")));
}
