use super::*;

fn serving(body: &'static str) -> Bench {
    let bench = Bench::empty();
    bench.site.on("/", move |_, connection| {
        let length = body.len();
        write!(connection.get_mut(), "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}")
    });
    bench
}

#[test]
fn html_is_read_as_indexes_write_it() {
    let bench = serving(
        "<html><!-- <a href=old.whl> --><article><A data-requires-python='>=3.8,&lt;4' \n\
         HREF = \"../a%2B1.whl?x=1&amp;y=2\" data-yanked>a</A><a href=b.whl>b</a>\
         <a href=\"file:///c.whl\">c</a><a name=\"unclosed",
    );
    let files = bench.with_index(|index| index.files("a")).unwrap();
    let [a, b] = &files[..] else { panic!("{} files", files.len()) };
    assert_eq!((&*a.name, &*a.requires_python, a.yanked), ("a+1.whl", ">=3.8,<4", true));
    assert_eq!((a.url.query(), b.url.path(), b.yanked), (Some("x=1&y=2"), "/json/a/b.whl", false));
    let other = serving("ok").with_index(|index| index.files("a"));
    assert_fails(other, "not a page of a Python index");
}

#[test]
fn the_login_stays_with_the_index() {
    let bench = serving("<a href=a.whl></a><a href=https://files.example/b.whl></a>");
    let root = Address::parse(&format!("http://me:hunter2@127.0.0.1:{}", bench.site.port)).unwrap();
    let files =
        Index::at(&Fetcher::new(&bench.store, &Default::default()), vec![root]).files("a").unwrap();
    assert_eq!([0, 1].map(|at| files[at].url.password()), [Some("hunter2"), None]);
}

#[test]
fn wheels_are_preferred_in_pips_order() {
    let fitting = [
        "2-cp312-cp312-manylinux_2_28_x86_64",
        "cp312-cp312-manylinux_2_28_x86_64",
        "cp312-cp312-manylinux1_x86_64.manylinux2014_x86_64",
        "cp39-abi3-manylinux_2_34_x86_64",
        "py3-none-manylinux2010_x86_64",
        "py2.py3-none-any",
    ];
    let others = [
        "cp312-cp312-manylinux_2_39_x86_64",
        "cp312-cp312-manylinux_2_28_aarch64",
        "cp312-cp312-musllinux_1_2_x86_64",
        "cp311-cp311-manylinux1_x86_64",
        "cp313-abi3-manylinux1_x86_64",
        "py2-none-any",
    ];
    let name = |tag: &&str| format!("a-1-{tag}.whl");
    for first in 0..=fitting.len() {
        let files = others.iter().chain(fitting[first..].iter().rev()).map(name);
        assert_eq!(target().best(files, |file| file), fitting.get(first).map(name));
    }
}

#[test]
fn on_musl_a_native_wheel_is_for_musl_and_comes_after_a_pure_one() {
    let target = PythonPlatform::new("3.12.4", "", "amd64", CLibrary::Musl).unwrap();
    let fitting = [
        "py3-none-any",
        "cp312-cp312-musllinux_1_2_x86_64",
        "cp312-cp312-musllinux_1_1_x86_64",
        "cp312-cp312-linux_x86_64",
        "cp39-abi3-musllinux_1_2_x86_64",
    ];
    let others = ["cp312-cp312-manylinux1_x86_64", "cp312-cp312-musllinux_1_2_aarch64"];
    let name = |tag: &&str| format!("a-1-{tag}.whl");
    for first in 0..=fitting.len() {
        let files = others.iter().chain(fitting[first..].iter().rev()).map(name);
        assert_eq!(target.best(files, |file| file), fitting.get(first).map(name));
    }
}

#[test]
fn a_name_that_a_private_index_has_is_never_asked_of_the_default_one() {
    let private = Bench::new(&[Wheel::new("ours", "1")]);
    let public = Bench::new(&[Wheel::new("ours", "99"), Wheel::new("theirs", "1")]);
    let fetcher = Fetcher::new(&public.store, &Default::default());
    let before_public = |site: &Site| vec![root(site, "json"), root(&public.site, "json")];
    let index = Index::at(&fetcher, before_public(&private.site));
    assert_eq!(index.files("ours").unwrap()[0].name, "ours-1-py3-none-any.whl");

    let refusing = Site::http();
    refusing.on("/", |_, wire| {
        std::io::Write::write_all(wire.get_mut(), b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n")
    });
    let refused = Index::at(&fetcher, before_public(&refusing));
    assert_fails(refused.files("ours").map(drop), "answered 403");
    assert!(public.site.requests().is_empty());
    assert_eq!(index.files("theirs").unwrap().len(), 1);
}

#[test]
fn a_guest_also_reaches_the_folder_that_the_index_links_to() {
    for (page, folder) in [
        ("<a href=../../files/ab/pip-1.whl>", Some("OWN/files")),
        ("<a href=https://dl.example/packages/pip-1.whl>", Some("https://dl.example/packages")),
        ("<a href=http://dl.example/packages/pip-1.whl>", None),
    ] {
        let bench = serving(page);
        let own = format!("http://127.0.0.1:{}", bench.site.port);
        let index = format!("{own}/simple").parse().unwrap();
        let found = crate::index::download_folder(&index, &Default::default());
        assert_eq!(found.map(String::from), folder.map(|it| it.replace("OWN", &own)), "{page}");
    }
}
