//! Where task logs are sent. Nothing in a repository has a say.

use envc_error::{Error, Result};
use envc_fetch::{Address, SecretHeaders};
use envc_runner::Collector;
use url::Url;

use crate::Machine;

const LOGS_PATH: &str = "v1/logs";

impl Machine {
    /// OpenTelemetry's own endpoint variables name none. Developers set those for the program that
    /// they work on, often to a vendor, and a task's log has every command line in it.
    pub(crate) fn collector(&self) -> Result<Option<Collector>> {
        let (text, setting) = match self.text("ENVC_OTLP_ENDPOINT") {
            Some(text) => (Some(text.into_owned()), "ENVC_OTLP_ENDPOINT"),
            None => (self.user_settings()?.otlp, "`otlp` in config.kdl"),
        };
        let Some(text) = text.filter(|text| text.trim() != "none") else { return Ok(None) };
        let base =
            Address::parse(text.trim()).filter(|it| it.scheme() != "file").ok_or_else(|| {
                Error::input(format!("{setting} is not an http or https address"))
                    .help("write it as in https://collector.example:4318, or `none`")
            })?;
        let url = base.clone().into_url();
        let address = if url.path().ends_with(LOGS_PATH) { base } else { base.join(LOGS_PATH) };
        let Some((name, list)) = self.collector_headers(&url) else {
            return Ok(Some(Collector::new(address, SecretHeaders::default())));
        };
        let headers = SecretHeaders::parse(&list).ok_or_else(|| {
            Error::input(format!("{name} is not a list of headers"))
                .help("write it as in name=value,name=value")
        })?;
        Ok(Some(Collector::new(address, headers)))
    }

    /// The variable that has them, and its text. The standard ones hold the login for the standard
    /// endpoint, so they are left out if that is another server.
    fn collector_headers(&self, ours: &Url) -> Option<(&'static str, String)> {
        let read = |name: &'static str| Some((name, self.text(name)?.into_owned()));
        let is_for_us = |endpoints: &[&str]| {
            let endpoint = endpoints.iter().find_map(|name| self.text(name));
            endpoint.is_none_or(|it| Url::parse(&it).is_ok_and(|url| url.origin() == ours.origin()))
        };
        let [of_logs, general, of_traces, of_metrics] = [
            "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT",
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
            "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT",
        ];
        let for_logs = read("OTEL_EXPORTER_OTLP_LOGS_HEADERS");
        let for_all = read("OTEL_EXPORTER_OTLP_HEADERS");
        read("ENVC_OTLP_HEADERS")
            .or(for_logs.filter(|_| is_for_us(&[of_logs, general])))
            .or(for_all.filter(|_| is_for_us(&[of_logs, general, of_traces, of_metrics])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(variables: &[(&str, &str)]) -> Machine {
        Machine::with_variables(variables.iter().map(|&(name, text)| (name.into(), text.into())))
    }

    #[test]
    fn a_login_for_another_server_is_not_used() {
        let ours = Url::parse("https://logs.example/v1/logs").unwrap();
        for (endpoint, is_used) in
            [("", true), ("https://logs.example:443", true), ("https://vendor.example", false)]
        {
            let machine = machine(&[
                ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint),
                ("OTEL_EXPORTER_OTLP_HEADERS", "key=1"),
            ]);
            assert_eq!(machine.collector_headers(&ours).is_some(), is_used, "{endpoint}");
        }
    }

    #[test]
    fn a_wrong_setting_is_named_and_not_quoted() {
        for (endpoint, headers, name) in [
            ("me:hunter2@logs.example", "", "ENVC_OTLP_ENDPOINT"),
            ("https://logs.example", "Bearer hunter2", "ENVC_OTLP_HEADERS"),
            ("https://logs.example", "key=hunter2%0A", "ENVC_OTLP_HEADERS"),
        ] {
            let set = [("ENVC_OTLP_ENDPOINT", endpoint), ("ENVC_OTLP_HEADERS", headers)];
            let told = format!("{:?}", machine(&set).collector().err().unwrap());
            assert!(told.contains(name) && !told.contains("hunter2"), "{told}");
        }
    }
}
