//! A database that ran in a container of its own, as a `service` in the guest.
//!
//! It listens on the guest's loopback only, so it needs no password, and none is copied.

use envc_facts::secrets::is_secret_name;
use envc_schema::model::{Base, Environment};
use envc_schema::syntax::{block, quoted};

use super::draft::has_secret;

const PASSWORD: &str = "placeholder";
/// To MySQL's clients, `localhost` means a socket.
const LOOPBACK: &str = "127.0.0.1";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Server {
    Postgres,
    Mysql,
    Redis,
}

pub(super) struct Database {
    pub server: Server,
    /// The name by which other containers reached it.
    pub host: String,
    pub port: u16,
    settings: Vec<(String, String)>,
}

impl Database {
    pub(super) fn new(host: &str, image: &str, settings: Vec<(String, String)>) -> Option<Self> {
        let (server, port) = match image.rsplit('/').next()?.split([':', '@']).next()? {
            "postgres" | "postgresql" => (Server::Postgres, 5432),
            "mysql" | "mariadb" => (Server::Mysql, 3306),
            "redis" => (Server::Redis, 6379),
            _ => return None,
        };
        Some(Self { server, host: host.into(), port, settings })
    }

    /// A Compose service, if it runs a database's image as it is.
    pub(super) fn of(service: &Environment) -> Option<Self> {
        let Some(Base::From(image)) = service.image.base.as_deref() else { return None };
        if service.container.as_ref()?.build.context.is_some() {
            return None;
        }
        let settings = service.env.iter().map(|it| (it.name.clone(), it.value.value.clone()));
        Self::new(&service.name, image, settings.collect())
    }

    pub(super) fn package(&self) -> &'static str {
        match self.server {
            Server::Postgres => "postgresql",
            Server::Mysql => "mariadb-server",
            Server::Redis => "redis-server",
        }
    }

    /// `variables` are the guest's, after [`localised`].
    pub(super) fn service(&self, variables: &[(String, String)]) -> String {
        let (name, run, ready) = match self.server {
            Server::Postgres => self.postgres(),
            Server::Mysql => self.mysql(),
            Server::Redis => self.redis(variables),
        };
        let lines = [format!("run {}", quoted(&run)), format!("ready {}", quoted(&ready))];
        block(&format!("service {name}"), &lines)
    }

    fn postgres(&self) -> (&'static str, String, String) {
        let user = self.name(&["POSTGRES_USER", "POSTGRESQL_USERNAME"]).unwrap_or("postgres");
        let create = match self.name(&["POSTGRES_DB", "POSTGRESQL_DATABASE"]).unwrap_or(user) {
            "postgres" => String::new(),
            name => {
                format!("echo 'CREATE DATABASE \"{name}\"' | postgres --single -D $data postgres; ")
            }
        };
        let port = self.port;
        let run = format!(
            "PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; data=$(mktemp -d); \
             initdb --no-sync --auth=trust --encoding=UTF8 --username={user} $data; \
             {create}exec postgres -D $data -h {LOOPBACK} -k /tmp -p {port} -c fsync=off"
        );
        ("postgres", run, format!("pg_isready -h {LOOPBACK} -p {port} -U {user}"))
    }

    fn mysql(&self) -> (&'static str, String, String) {
        let name = self.name(&["MYSQL_DATABASE", "MARIADB_DATABASE"]).unwrap_or("test");
        let port = self.port;
        let run = format!(
            "data=$(mktemp -d); mariadb-install-db --no-defaults --skip-test-db --datadir=$data; \
             echo 'CREATE DATABASE IF NOT EXISTS `{name}`;' > $data.sql; \
             exec /usr/sbin/mariadbd --no-defaults --datadir=$data --socket=$data.sock \
             --user=$(id -un) --bind-address={LOOPBACK} --port={port} --skip-grant-tables \
             --character-set-server=utf8mb4 --init-file=$data.sql"
        );
        ("mysql", run, format!("mariadb-admin --no-defaults -h {LOOPBACK} -P {port} status"))
    }

    fn redis(&self, variables: &[(String, String)]) -> (&'static str, String, String) {
        // Redis refuses a password if it has none.
        let logs_in = variables.iter().any(|(name, value)| {
            value.contains(PASSWORD) && (name.contains("REDIS") || value.starts_with("redis"))
        });
        let login = if logs_in { format!(" --requirepass {PASSWORD}") } else { String::new() };
        let port = self.port;
        let run = format!(
            "exec redis-server --bind {LOOPBACK} --port {port} --dir /tmp --save ''{login}"
        );
        ("redis", run, format!("redis-cli -p {port} ping"))
    }

    /// A user's or a database's name, if it is safe in both shell and SQL.
    fn name(&self, keys: &[&str]) -> Option<&str> {
        let (_, value) = self.settings.iter().find(|(key, _)| keys.contains(&key.as_str()))?;
        let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        (is_plain && value.starts_with(|c: char| c != '-')).then_some(value.as_str())
    }

    /// The value in the guest of a variable that holds this database's address or password.
    fn localise(&self, name: &str, value: &str) -> Option<String> {
        if is_secret_name(name) {
            let is_own = |(key, own): &(String, String)| is_secret_name(key) && own == value;
            let is_password = self.settings.iter().any(is_own)
                || (self.server == Server::Redis && name.contains("REDIS_PASS"));
            return (is_password && !value.is_empty()).then(|| PASSWORD.into());
        }
        // Go's drivers take `user:password@tcp(host:port)/name`.
        let (scheme, rest) = value.split_at(value.find("://").map_or(0, |at| at + "://".len()));
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (protocol, place) = place.split_at(if place.starts_with("tcp(") { 4 } else { 0 });
        let (host, tail) = place.split_at(place.find([':', '/', ')', '?']).unwrap_or(place.len()));
        let is_address = match (scheme, protocol) {
            ("", "") => ["HOST", "ADDR", "SERVER"].iter().any(|word| name.contains(*word)),
            _ => true,
        };
        let is_for_server = match self.server {
            Server::Postgres => scheme.contains("postg"),
            Server::Mysql => {
                scheme.contains("mysql") || scheme.contains("mariadb") || !protocol.is_empty()
            }
            Server::Redis => scheme.starts_with("redis"),
        };
        let is_own =
            host == self.host || (is_for_server && ["localhost", LOOPBACK].contains(&host));
        if !is_address || !is_own || has_secret(tail) {
            return None;
        }
        let login = match login.split_once(':') {
            Some((user, password)) if !password.is_empty() => format!("{user}:{PASSWORD}@"),
            _ if login.is_empty() => String::new(),
            _ => format!("{login}@"),
        };
        Some(format!("{scheme}{login}{protocol}{LOOPBACK}{tail}"))
    }
}

/// The value in the guest of a variable that leads to any of `all`. It may be a list of addresses.
pub(super) fn localised(all: &[&Database], name: &str, value: &str) -> Option<String> {
    let local = |part: &str| all.iter().find_map(|database| database.localise(name, part));
    let parts = Vec::from_iter(value.split(',').map(str::trim));
    if parts.len() < 2 || is_secret_name(name) || parts.iter().any(|part| !part.contains("://")) {
        return local(value);
    }
    if parts.iter().copied().all(|part| local(part).is_none()) {
        return None;
    }
    let plain = |part: &str| (!part.contains('@') && !has_secret(part)).then(|| part.to_owned());
    let parts: Option<Vec<String>> =
        parts.into_iter().map(|part| local(part).or_else(|| plain(part))).collect();
    Some(parts?.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_database_s_own_addresses_and_passwords_change() {
        let settings = vec![("MYSQL_ROOT_PASSWORD".into(), "fake-one".into())];
        let database = Database::new("db", "registry.example/mysql:8", settings).unwrap();
        for (name, value, expected) in [
            ("URL", "mysql://a:fake@b@db:3306/c", Some("mysql://a:placeholder@127.0.0.1:3306/c")),
            ("URL", "mysql2://root@localhost/c", Some("mysql2://root@127.0.0.1/c")),
            ("DSN", "a:fake@tcp(db:3306)/c", Some("a:placeholder@tcp(127.0.0.1:3306)/c")),
            ("DB_HOST", "db", Some("127.0.0.1")),
            ("DB_PASSWORD", "fake-one", Some("placeholder")),
            ("DB_NAME", "db", None),
            ("API_TOKEN", "fake-other", None),
            ("URL", "mysql://a:fake@db.example/c", None),
            ("URL", "http://localhost:3000", None),
            ("URL", "jdbc:mysql://db/c?password=fake-one", None),
        ] {
            assert_eq!(database.localise(name, value).as_deref(), expected, "{value}");
        }
    }

    #[test]
    fn each_address_of_a_list_changes() {
        let [one, other] = ["postgres", "mysql"].map(|it| Database::new(it, it, vec![]).unwrap());
        let local = |value: &str| localised(&[&one, &other], "URLS", value);
        assert_eq!(
            local("sqlite:///a,\nmysql://a:fake@localhost/b, postgres://postgres/c\n").as_deref(),
            Some("sqlite:///a,mysql://a:placeholder@127.0.0.1/b,postgres://127.0.0.1/c")
        );
        assert_eq!(local("mysql://a:fake@db.example/b,mysql://localhost/c"), None);
        assert_eq!(local("https://a.example,https://b.example"), None);
    }

    #[test]
    fn a_name_cannot_add_a_command() {
        let settings = vec![("POSTGRES_DB".into(), "a'; reboot; '".into())];
        let database = Database::new("db", "postgres", settings).unwrap();
        assert!(!database.service(&[]).contains("reboot"));
    }
}
