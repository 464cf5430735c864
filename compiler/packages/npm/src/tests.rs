//! Where the machine's packages come from.

use envc_fetch::NamedSource;
use envc_fixtures::FakeHost;

use super::*;

const TOKEN: &str = "fake-token-for-tests";

fn environment(host: &FakeHost) -> HostEnvironment {
    HostEnvironment { variables: host.variables() }
}

fn named(addresses: &str) -> FetchSettings {
    let source = NamedSource { setting: "the setting".into(), addresses: addresses.into() };
    FetchSettings { sources: Ok([("npm".into(), source)].into()), ..FetchSettings::default() }
}

#[test]
fn the_users_setting_comes_before_the_client_and_its_login_stays_on_the_host() {
    let host = FakeHost::default();
    let access = |settings| guest_access(&environment(&host), &settings, &[]);
    let missing = access(FetchSettings::default()).err().unwrap();
    assert!(missing.help.unwrap().contains("ENVC_SOURCE_NPM"));

    host.install("npm", "echo https://client.example/");
    let sources = access(FetchSettings::default()).unwrap().sources;
    assert_eq!(sources, ["https://client.example/".parse().unwrap()]);
    let list = format!("https://me:{TOKEN}@index.example/npm https://files.example/");
    let GuestAccess { sources, variables, .. } = access(named(&list)).unwrap();
    assert_eq!(Vec::from_iter(sources.iter().map(|url| url.as_str())).join(" "), list);
    assert_eq!(variables[0], ("npm_config_registry", "https://index.example/npm/".into()));
    assert!(!format!("{variables:?}").contains(TOKEN));

    for wrong in ["ftp://me:TOKEN@a.example", "https://a.example/?key=TOKEN", "TOKEN"] {
        let error = access(named(&wrong.replace("TOKEN", TOKEN))).err().unwrap();
        assert!(!format!("{error:?}").contains(TOKEN));
    }
}

#[test]
fn a_scope_goes_where_the_strongest_npmrc_sends_it() {
    let mut host = FakeHost::default();
    let home = host.home().display().to_string();
    host.install("npm", &format!("echo {home}/global"));
    host.write(
        "global",
        "@global:registry=https://global.example\n@user:registry=https://no.example",
    );
    host.write(
        ".npmrc",
        "\u{feff}; @comment:registry=https://no.example\r\n@User:registry = \"https://${HOST}/a\"\r\n\
         @project:registry=https://no.example\n@unset:registry=https://${UNSET}/\n\
         @public:registry=https://npm.example # the default\n@odd:registry=TOKEN",
    );
    host.write(
        "project/.npmrc",
        "@project:registry=https://project.example\n@variable:registry=https://no.example\n\
         @leak:registry=https://${HOST}/",
    );
    host.variables.extend([
        ("HOST", "user.example".into()),
        ("NPM_CONFIG_@variable:registry", "https://variable.example".into()),
    ]);
    let folders = [host.home().join("project")];
    let scopes = NpmScopes::read(&environment(&host), &folders).unwrap();
    let registry = |name| scopes.registry_of(name).map(|found| found.map(|it| it.to_string()));
    for (name, address) in [
        ("@global/a", "https://global.example/"),
        ("@user/a", "https://user.example/a"),
        ("@project/a", "https://project.example/"),
        ("@variable/a", "https://variable.example/"),
        ("@public/a", "https://npm.example/"),
    ] {
        assert_eq!(registry(name).unwrap().as_deref(), Some(address));
    }
    assert_eq!([registry("@comment/a").unwrap(), registry("user").unwrap()], [None, None]);
    for (name, why) in
        [("@unset/a", "not set"), ("@leak/a", "through `HOST`"), ("@odd/a", "not an address")]
    {
        let error = registry(name).unwrap_err();
        assert!(error.message.contains(why) && !error.message.contains("TOKEN"), "{error}");
    }

    let access =
        guest_access(&environment(&host), &named("https://npm.example/"), &folders).unwrap();
    assert_eq!(access.sources.len(), 1);
    let closed = ["@global", "@leak", "@odd", "@project", "@unset", "@user", "@variable"];
    assert_eq!(access.closed_scopes, closed);

    host.write("project/.npmrc", b"\xff@project:registry=https://project.example");
    assert!(NpmScopes::read(&environment(&host), &folders).is_err());
}

#[test]
fn a_recipe_reaches_the_scopes_that_the_user_knows_and_sees_no_token() {
    let host = FakeHost::default();
    host.install("npm", "echo /dev/null");
    let login = format!("//acme.example/:_authToken={TOKEN}");
    host.write(".npmrc", format!("@user:registry=https://user.example/\n{login}"));
    host.write(
        "project/.npmrc",
        "@acme:registry=https://acme.example/npm\n@other:registry=https://other.example/",
    );
    let (settings, folders) = (named("https://npm.example/"), [host.home().join("project")]);
    let access = recipe_access(&environment(&host), &settings, &folders).unwrap();
    assert_eq!(access.closed_scopes, ["@acme", "@other", "@user"]);
    let logins = Vec::from_iter(access.scope_sources.iter().map(envc_fetch::authorization));
    assert_eq!(logins, [Some(format!("Bearer {TOKEN}")), None]);
    let lines = "@acme:registry=https://acme.example/npm/ @user:registry=https://user.example/";
    assert_eq!(access.variables.last().unwrap().1, lines);
    let for_task = guest_access(&environment(&host), &settings, &folders).unwrap();
    assert!(for_task.scope_sources.is_empty());
}
