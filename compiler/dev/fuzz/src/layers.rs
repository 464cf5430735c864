//! Archives, and layers applied to a real folder.
//!
//! Checksums would keep a fuzzer out of a tar, so text is taken as [`Tar::of`] items, with an empty
//! line between layers. Other input is an archive's own bytes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use envc_fixtures::{Deb, Tar};
use envc_image::{Compression, Entry, Kind, Layer, Listing};
use envc_sandbox::Ids;
use envc_store::Store;

use crate::{Target, texts};

/// The root lies deeper than an input may climb, so that a fault harms only the temporary folder.
const NEST: &str = "n/n/n/n/n/n/n/n";
const MOST_CLIMBS: usize = 4;

pub const LAYERS: Target = Target {
    run: |bytes| match str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) {
        Some(text) => apply(text),
        None => read(bytes),
    },
    seeds: || {
        let mut seeds = texts(&[
            "d/\nd/a=1\nb&d/a\nup>..\nl>/d\n\nl/c=2\nd/.wh..wh..opq=\nup/.wh.b=\n\nd=3\nup/canary=4",
        ]);
        let tar = Tar::of(&["a/", "a/b=1", "c>a", "d&a/b"]);
        seeds.extend([
            tar.gzip(),
            tar.bytes(),
            tar.zip(),
            Deb::new("a", "1").file("b", "c").bytes(),
        ]);
        seeds
    },
};

fn read(bytes: &[u8]) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    io::Seek::rewind(&mut file).unwrap();
    read_archive(file);
    _ = envc_deb::read_members(bytes, |_, tar| skim(tar));
}

fn skim(content: &mut dyn Read) -> io::Result<()> {
    io::copy(&mut content.take(1 << 20), &mut io::sink()).map(drop)
}

fn read_archive(file: File) {
    let mut symlinks = Vec::<PathBuf>::new();
    _ = envc_image::read_archive("it", file, |Entry { path, kind, mode, .. }, content| {
        assert!(path.is_relative() && path.iter().all(|name| name != "..") && mode <= 0o777);
        assert!(!symlinks.iter().any(|link| path.starts_with(link) && path != *link));
        symlinks.extend(matches!(kind, Kind::Symlink(_)).then_some(path));
        _ = skim(content);
        Ok(())
    });
}

fn apply(text: &str) {
    if text.matches("..").count() - text.matches(".wh..wh..opq").count() * 2 > MOST_CLIMBS {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let (outside, store) = (folder.path().join(NEST), folder.path().join("store"));
    let (root, store) = (outside.join("root"), Store::open(&store).unwrap());
    fs::create_dir_all(&outside).unwrap();
    fs::write(outside.join("canary"), "alive").unwrap();
    let before = tree(&folder.path().join("n"), &root);

    // For the same reason, `/` stands for the folder around the root.
    let absolute = |sign: &str| format!("{sign}{}/", outside.display());
    let text = text.replace(">/", &absolute(">")).replace("&/", &absolute("&"));
    let text = format!("\n{text}").replace("\n/", &absolute("\n"));
    let layer = |items: &str| {
        let items = Vec::from_iter(items.lines().filter(|item| (1..100).contains(&item.len())));
        let blob = store.put(&Tar::of(&items).bytes()).unwrap();
        read_archive(store.open_verified(blob).unwrap());
        Layer { blob, compression: Compression::None, diff_id: blob.digest, maker: String::new() }
    };
    let layers = Vec::from_iter(text.split("\n\n").take(4).map(layer));
    let extracted = envc_image::extract(&layers, &root, &store, Ids::Single);
    assert_eq!(tree(&folder.path().join("n"), &root), before);
    assert_eq!(fs::read_to_string(outside.join("canary")).unwrap(), "alive");

    // A VM is made from the listing, and must have what a container has.
    if let (Ok(()), Ok(listing)) = (extracted, Listing::of(&layers, &store)) {
        let listed = Vec::from_iter(listing.files().map(|(path, ..)| root.join(path)));
        assert_eq!(tree(&root, &outside), listed);
    }
}

/// Everything below `folder` but `except`, in order.
fn tree(folder: &Path, except: &Path) -> Vec<PathBuf> {
    let mut paths =
        Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    paths.retain(|path| path != except);
    paths.sort();
    let with_content = |path: PathBuf| {
        let below = (!path.is_symlink() && path.is_dir()).then(|| tree(&path, except));
        [path].into_iter().chain(below.into_iter().flatten())
    };
    paths.into_iter().flat_map(with_content).collect()
}
