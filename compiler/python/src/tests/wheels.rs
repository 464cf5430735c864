use std::fs::File;

use super::*;

/// Each file's text by its path, with a `*` after a program's.
fn unpack(bytes: &[u8]) -> Result<std::collections::BTreeMap<String, String>> {
    let bench = Bench::empty();
    let content = File::open(bench.write("a.whl", bytes).absolute).unwrap();
    let mut wheel = crate::wheel::Wheel::open("a", "a.whl", content)?;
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
    assert_fails(unpack(b"not a zip"), "a.whl cannot be installed");
}
