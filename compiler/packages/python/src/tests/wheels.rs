use std::fs::File;

use super::*;

/// Each file's text by its path, with a `*` after a program's.
fn unpack(bytes: &[u8]) -> Result<std::collections::BTreeMap<String, String>> {
    let bench = Bench::empty();
    let content = File::open(bench.write("a.whl", bytes).absolute).unwrap();
    let mut wheel = crate::wheel::Wheel::open("a", "a-1-py3-none-any.whl", content)?;
    let layout = wheel.layout("lib/py/site", "/venv/bin/python")?;
    let files = layout.iter().map(|(path, item)| {
        let mut text = String::new();
        wheel.unpack(item, |content| {
            content.read_to_string(&mut text).unwrap();
            Ok(())
        })?;
        Ok((format!("{path}{}", if item.is_program { "*" } else { "" }), text))
    });
    files.collect()
}

#[test]
fn data_and_scripts_go_to_their_places_and_into_the_record() {
    let wheel = Wheel::new("a", "1")
        .file("a/x,y.py", "")
        .file("a-1.data/platlib/b.so", "")
        .file("a-1.data/data/share/c", "")
        .file("a-1.data/headers/d.h", "")
        .file("a-1.data/scripts/old", "#!pythonw\r\nbody")
        .script("new = a.cli:App.main [extra]");
    let files = unpack(&wheel.bytes()).unwrap();
    assert_eq!(files["bin/old*"], "#!/venv/bin/python\nbody");
    assert!(files["bin/new*"].contains("from a.cli import App\n"));
    let record: Vec<_> = files["lib/py/site/a-1.dist-info/RECORD"].lines().collect();
    assert_eq!(record.len(), files.len());
    for line in
        ["\"a/x,y.py\",,", "b.so,,", "../../../share/c,,", "../../../include/site/py/a/d.h,,"]
    {
        assert!(record.contains(&line), "{record:?}");
    }
}

#[test]
fn a_wheel_that_writes_outside_its_root_is_refused() {
    let wheel = || Wheel::new("a", "1");
    for (wheel, words) in [
        (wheel().file("../x", ""), "`../x` leaves its folder"),
        (wheel().file("/etc/x", ""), "`/etc/x` leaves its folder"),
        (wheel().file("a-1.data/data/../../x", ""), "leaves its folder"),
        (wheel().file("a-1.data/other/x", ""), "belongs nowhere"),
        (wheel().script("../x = a:main"), "its script `../x` is not valid"),
        (wheel().script("x = a:main(); other"), "its script `x` is not valid"),
        (Wheel::new("b", "1"), "no METADATA of `a`"),
    ] {
        assert_fails(unpack(&wheel.bytes()), words);
    }
    assert_fails(unpack(b"not a zip"), "any.whl cannot be installed");
}

#[test]
fn a_wheel_that_is_not_what_its_name_says_is_refused() {
    assert_fails(unpack(&Wheel::new("a", "2").bytes()), "it holds `a` 2");
    let bench = Bench::empty();
    let open = |name: &str, tag: &str| {
        let file = bench.write("a.whl", Wheel::new("a", "1.0").tag(tag).bytes()).absolute;
        crate::wheel::Wheel::open("a", name, File::open(file).unwrap()).map(drop)
    };
    let name = "a-1+cpu-cp312-cp312-manylinux1_x86_64.manylinux_2_5_x86_64.whl";
    assert_fails(open(name, "cp312-cp312-linux_aarch64"), "it is for cp312-cp312-linux_aarch64");
    open(name, "cp312-cp312-linux_x86_64").unwrap();
    open(name, "py3-none-any").unwrap();
}
