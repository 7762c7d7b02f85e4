//! The standard `OTEL_*` variables that say whether and where to export.

use std::path::PathBuf;
use std::time::Duration;

use hyper::Uri;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

use super::Error;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_INTERVAL: Duration = Duration::from_mins(1);

#[derive(Debug)]
pub(super) struct Settings {
    pub traces: Option<Destination>,
    pub metrics: Option<Destination>,
    /// The time between two exports of metrics.
    pub interval: Duration,
}

/// Where one signal goes.
#[derive(Debug)]
pub(super) struct Destination {
    pub url: Uri,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    pub timeout: Duration,
    pub ca_file: Option<Variable<PathBuf>>,
    /// A client certificate and its key.
    pub identity: Option<(Variable<PathBuf>, Variable<PathBuf>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Protocol {
    HttpProtobuf,
    Grpc,
}

/// A value with the name of the variable that gave it, for error messages.
#[derive(Debug)]
pub(super) struct Variable<T = String> {
    name: String,
    pub value: T,
}

impl<T> Variable<T> {
    pub fn error(&self, problem: impl ToString) -> Error {
        Error::Variable {
            variable: self.name.clone(),
            problem: problem.to_string(),
        }
    }
}

impl Variable {
    fn into_path(self) -> Variable<PathBuf> {
        Variable {
            name: self.name,
            value: self.value.into(),
        }
    }

    fn milliseconds(&self) -> Result<Duration, Error> {
        match self.value.parse() {
            Ok(milliseconds @ 1..) => Ok(Duration::from_millis(u32::into(milliseconds))),
            _ => Err(self.error(format!(
                "{:?} is not a positive number of milliseconds",
                self.value
            ))),
        }
    }
}

struct Signal {
    /// The signal's word in variable names.
    word: &'static str,
    http_path: &'static str,
    grpc_path: &'static str,
}

const TRACES: Signal = Signal {
    word: "TRACES",
    http_path: "/v1/traces",
    grpc_path: "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
};
const METRICS: Signal = Signal {
    word: "METRICS",
    http_path: "/v1/metrics",
    grpc_path: "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
};

pub(super) struct Variables<F>(F);

impl<F: Fn(&str) -> Option<String>> Variables<F> {
    pub fn new(lookup: F) -> Self {
        Self(lookup)
    }

    /// The specification treats an empty variable as unset.
    pub fn get(&self, name: &str) -> Option<String> {
        Some(self.0(name)?.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn named(&self, name: String) -> Option<Variable> {
        self.get(&name).map(|value| Variable { name, value })
    }

    /// The signal's own form of an exporter option, or else the shared one.
    fn option(&self, signal: &Signal, option: &str) -> Option<Variable> {
        self.named(format!("OTEL_EXPORTER_OTLP_{}_{option}", signal.word))
            .or_else(|| self.named(format!("OTEL_EXPORTER_OTLP_{option}")))
    }
}

impl Settings {
    pub fn read<F: Fn(&str) -> Option<String>>(variables: &Variables<F>) -> Result<Self, Error> {
        let mut settings = Self {
            traces: None,
            metrics: None,
            interval: DEFAULT_INTERVAL,
        };
        if variables
            .get("OTEL_SDK_DISABLED")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
        {
            return Ok(settings);
        }
        settings.traces = Destination::read(variables, &TRACES)?;
        settings.metrics = Destination::read(variables, &METRICS)?;
        if settings.metrics.is_some()
            && let Some(interval) = variables.named("OTEL_METRIC_EXPORT_INTERVAL".into())
        {
            settings.interval = interval.milliseconds()?;
        }
        Ok(settings)
    }
}

impl Destination {
    fn read<F: Fn(&str) -> Option<String>>(
        variables: &Variables<F>,
        signal: &Signal,
    ) -> Result<Option<Self>, Error> {
        let option = |name| variables.option(signal, name);
        let endpoint = option("ENDPOINT");
        let wanted = match variables.get(&format!("OTEL_{}_EXPORTER", signal.word)) {
            Some(list) => list
                .split(',')
                .any(|name| name.trim().eq_ignore_ascii_case("otlp")),
            None => endpoint.is_some(),
        };
        if !wanted {
            return Ok(None);
        }

        let protocol =
            option("PROTOCOL").map_or(Ok(Protocol::HttpProtobuf), |given| protocol(&given))?;
        let mut endpoint = endpoint.unwrap_or_else(|| Variable {
            name: "OTEL_EXPORTER_OTLP_ENDPOINT".into(),
            value: match protocol {
                Protocol::HttpProtobuf => "http://localhost:4318".into(),
                Protocol::Grpc => "http://localhost:4317".into(),
            },
        });
        // A gRPC endpoint may be a bare HOST:PORT.
        if protocol == Protocol::Grpc && !endpoint.value.contains("://") {
            let insecure =
                option("INSECURE").is_some_and(|flag| flag.value.eq_ignore_ascii_case("true"));
            endpoint
                .value
                .insert_str(0, if insecure { "http://" } else { "https://" });
        }
        let identity = match (option("CLIENT_CERTIFICATE"), option("CLIENT_KEY")) {
            (Some(certificate), Some(key)) => Some((certificate.into_path(), key.into_path())),
            (Some(lone), None) | (None, Some(lone)) => {
                return Err(lone.error("a client certificate and its key must be set together"));
            }
            (None, None) => None,
        };
        Ok(Some(Self {
            url: url(&endpoint, signal, protocol)?,
            protocol,
            headers: option("HEADERS").map_or(Ok(HeaderMap::new()), |given| headers(&given))?,
            timeout: option("TIMEOUT").map_or(Ok(DEFAULT_TIMEOUT), |given| given.milliseconds())?,
            ca_file: option("CERTIFICATE").map(Variable::into_path),
            identity,
        }))
    }
}

fn protocol(given: &Variable) -> Result<Protocol, Error> {
    match given.value.to_ascii_lowercase().as_str() {
        "http/protobuf" => Ok(Protocol::HttpProtobuf),
        "grpc" => Ok(Protocol::Grpc),
        other => Err(given.error(format!(
            "{other:?} is not supported; use http/protobuf or grpc"
        ))),
    }
}

fn url(endpoint: &Variable, signal: &Signal, protocol: Protocol) -> Result<Uri, Error> {
    let mut url = url::Url::parse(&endpoint.value)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| endpoint.error("expected a URL such as http://collector:4318"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(endpoint.error("put credentials in OTEL_EXPORTER_OTLP_HEADERS, not in the URL"));
    }
    if protocol == Protocol::Grpc {
        url.set_path(signal.grpc_path);
    } else if !endpoint.name.contains(signal.word) {
        // A signal's own endpoint is used as given; the shared one is a base.
        url.set_path(&format!(
            "{}{}",
            url.path().trim_end_matches('/'),
            signal.http_path
        ));
    }
    url.as_str().parse().map_err(|error| endpoint.error(error))
}

fn headers(given: &Variable) -> Result<HeaderMap, Error> {
    let header = |entry: &str| {
        let (name, value) = entry.split_once('=')?;
        let value: Vec<u8> = percent_decode_str(value.trim()).collect();
        let mut value = HeaderValue::from_bytes(&value).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name.trim()).ok()?, value))
    };
    let entries = given
        .value
        .split(',')
        .filter(|entry| !entry.trim().is_empty());
    // An entry is named by its position, because its text is usually a secret.
    (1..)
        .zip(entries)
        .map(|(nth, entry)| {
            header(entry)
                .ok_or_else(|| given.error(format!("entry {nth} is not a valid name=value")))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

    fn read(pairs: &[(&str, &str)]) -> Result<Settings, Error> {
        Settings::read(&Variables::new(|name: &str| {
            pairs
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.to_string())
        }))
    }

    fn urls(pairs: &[(&str, &str)]) -> [Option<String>; 2] {
        let settings = read(pairs).unwrap();
        [settings.traces, settings.metrics].map(|to| to.map(|to| to.url.to_string()))
    }

    #[test]
    fn nothing_is_exported_unless_asked() {
        assert_eq!(urls(&[]), [None, None]);
        assert_eq!(
            urls(&[("OTEL_SERVICE_NAME", "orders"), (ENDPOINT, " ")]),
            [None, None]
        );
        assert_eq!(
            urls(&[(ENDPOINT, "http://c"), ("OTEL_SDK_DISABLED", "TRUE")]),
            [None, None]
        );
    }

    #[test]
    fn the_shared_endpoint_is_a_base_and_a_signals_own_is_exact() {
        let own = ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "http://m:1/in");
        assert_eq!(
            urls(&[(ENDPOINT, "https://c:4318/otlp/"), own]),
            [
                Some("https://c:4318/otlp/v1/traces".into()),
                Some("http://m:1/in".into())
            ]
        );
    }

    #[test]
    fn each_signal_has_its_own_switch() {
        assert_eq!(
            urls(&[("OTEL_TRACES_EXPORTER", "console, otlp")]),
            [Some("http://localhost:4318/v1/traces".into()), None]
        );
        assert_eq!(
            urls(&[(ENDPOINT, "http://c"), ("OTEL_TRACES_EXPORTER", "none")]),
            [None, Some("http://c/v1/metrics".into())]
        );
    }

    #[test]
    fn a_bare_grpc_address_uses_tls_unless_told_otherwise() {
        let bare = [
            (ENDPOINT, "c:4317"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("OTEL_EXPORTER_OTLP_TRACES_INSECURE", "true"),
        ];
        let [traces, metrics] = urls(&bare).map(Option::unwrap);
        assert!(traces.starts_with("http://c:4317/") && metrics.starts_with("https://c:4317/"));
    }

    #[test]
    fn header_values_are_percent_decoded() {
        let given = (
            "OTEL_EXPORTER_OTLP_HEADERS",
            "Authorization=Basic%20YQ==, x-org=1,",
        );
        let headers = read(&[(ENDPOINT, "http://c"), given])
            .unwrap()
            .traces
            .unwrap()
            .headers;
        assert_eq!(headers["authorization"], "Basic YQ==");
        assert_eq!(headers["x-org"], "1");
    }

    #[test]
    fn a_bad_value_names_its_variable_and_no_secret() {
        for bad in [
            (ENDPOINT, "collector:4318"),
            (ENDPOINT, "http://user:hunter2@collector"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer hunter2"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
            ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "key.pem"),
            ("OTEL_METRIC_EXPORT_INTERVAL", "0"),
        ] {
            let message = read(&[bad, (ENDPOINT, "http://c")])
                .unwrap_err()
                .to_string();
            assert!(
                message.starts_with(bad.0) && !message.contains("hunter2"),
                "{message}"
            );
        }
    }
}
