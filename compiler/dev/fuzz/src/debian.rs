//! Control paragraphs, relations and versions.

use envc_deb::{alternatives, compare_versions, paragraphs};

use crate::{Target, texts};

pub const DEBIAN: Target = Target {
    run,
    seeds: || {
        texts(&[
            "Package: a\nVersion: 1:2.0~rc1-1+b1\nDepends: b:any (>= 1.0) | c (<< 2),\n d (= 1.0-0)\n\n\
             # note\nPackage: b\r\nVersion: 1.0+b\r\nProvides: c (= 1.00)\r\n",
        ])
    },
};

fn run(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let mut versions = Vec::new();
    for paragraph in paragraphs(&text) {
        for (name, value) in paragraph.fields() {
            assert!(paragraph.get(name).is_some());
            versions.push(value);
            for relation in alternatives(value).flat_map(|(_, relations)| relations) {
                // What provides a name with no version meets only a relation with none.
                assert_eq!(relation.accepts(None), relation.version.is_none());
                relation.accepts(Some(value));
                versions.extend(relation.version);
            }
        }
    }
    // The solver sorts by this order, so it must be total.
    versions.truncate(12);
    versions.sort_by(|a, b| compare_versions(a, b));
    for (at, earlier) in versions.iter().enumerate() {
        for later in &versions[at..] {
            let order = compare_versions(earlier, later);
            assert!(order.is_le() && order == compare_versions(later, earlier).reverse());
        }
    }
}
