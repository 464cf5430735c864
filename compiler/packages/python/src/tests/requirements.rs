use super::*;

const FILE: &str = "requirements.txt";

#[test]
fn a_compiled_file_is_read_however_it_was_saved_from_either_kind_of_index() {
    let pure =
        Wheel::new("my-app", "1.0").needs("fast; extra == 'speed'").needs("win; os_name == 'nt'");
    let (native, fast) =
        (pure.clone().tag("cp312-cp312-manylinux2014_x86_64"), Wheel::new("fast", "2"));
    let text = format!(
        "# generated \\\n--index-url https://elsewhere.example/simple\n-r more/base.txt\n\n\
         My_App[speed]==1.0 ; python_version >= \"3.9\" \\\n    --hash={} \\\n    --hash {}\n    # via me\n\
         win==1 ; sys_platform == 'win32' --hash={0}  # never asked for\n",
        pure.digest(),
        native.digest(),
    );
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes();
    for (format, bytes) in [("json", text.into_bytes()), ("html", windows), ("html", utf16)] {
        let bench = Bench { format, ..Bench::new(&[pure.clone(), native.clone(), fast.clone()]) };
        bench.write("more/base.txt", format!("-r../{FILE}\n{}", fast.pin()));
        assert_eq!(bench.select(FILE, &bytes).unwrap(), [fast.file_name(), native.file_name()]);
        let asked = bench.site.requests().len();
        bench.select(FILE, &bytes).unwrap();
        assert_eq!((asked, bench.site.requests().len()), (4, 4), "the store has all of it");
    }
}

#[test]
fn each_mistake_has_its_line() {
    let wheels = [
        Wheel::new("a", "1"),
        Wheel::new("a", "2"),
        Wheel::new("mac", "1").tag("py3-none-macosx_11_0_arm64"),
        Wheel::new("needy", "1").needs("b>=1"),
        Wheel::new("new", "1").field("Requires-Python", ">=3.14"),
    ];
    let bench = Bench::new(&wheels);
    bench.write("../outside.txt", "");
    let [a, a2, mac, needy, new] = wheels.map(|wheel| wheel.pin());
    let unknown = format!("--hash=sha256:{}", "0".repeat(64));
    for (line, words) in [
        ("b==1 --hash=md5:00", "a hash is not"),
        ("b==1 --config-settings=x", "only `--hash`"),
        ("--no-such", "envc does not take `--no-such`"),
        ("-r ../outside.txt", "could not read the file that `-r` names: it is outside"),
        ("b- ==1", "`b-` is not a valid name"),
        ("b[x_]==1", "`x_` is not a valid name"),
        ("b==1 ; '1' ~= os_name", "`~=` needs a version"),
        ("b==1 ; os_name == 'a' é", "a requirement is ASCII"),
        ("b==1 ; os_name", "Expected"),
        (&format!("b==1; {}", "(".repeat(5000)), "the requirement is too long"),
        (&format!("b==1 {unknown}"), "the Python index has no package `b`"),
        (&a2, "`a` is 2 here, and 1 at requirements.txt:1"),
        (&format!("{mac} {unknown}"), "the Python index lists no file of `mac`"),
        (&mac.replace("==1", "==3"), "`mac` 3 has the hash of mac-1-"),
        (&mac, "`mac` 1 has no wheel for Python 3.12.4"),
        (&needy, "`needy` 1 needs `b`, which is not pinned"),
        (&new, "`new` 1 needs Python >=3.14"),
    ] {
        assert_fails(bench.select(FILE, format!("{a}\n\n{line}\n")), &format!("{FILE}:3: {words}"));
    }
}

#[test]
fn a_file_with_the_wrong_hash_is_not_kept() {
    let (wheel, bench) = (Wheel::new("a", "1"), Bench::empty());
    bench.site.on("/files/", |_, connection| {
        connection.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nother")
    });
    bench.site.serve_wheels(std::slice::from_ref(&wheel));
    assert_fails(bench.select(FILE, wheel.pin()), "has the wrong hash");
    let blobs = bench.store.blob_path(wheel.digest()).with_file_name("");
    assert_eq!(blobs.read_dir().unwrap().count(), 0);
}
