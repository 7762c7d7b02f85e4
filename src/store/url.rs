//! The URL grammar. It allows a list of hosts, which no general URL parser does.
//!
//! A mistyped URL can put a password anywhere, so errors quote none of it.

use percent_encoding::percent_decode_str;

use super::{
    Address, Endpoint, Tls,
    endpoint::{Login, Password, Sentinel},
};

const SCHEMES: &str = "redis://, rediss://, redis+sentinel://, rediss+sentinel:// or unix://";
const OPTIONS: &str = "db, username, password, password_file, ca_file, cert_file, key_file, \
                       sentinel_username, sentinel_password and sentinel_password_file";

pub(super) fn parse(url: &str) -> Result<Endpoint, String> {
    let url = url.trim();
    let (scheme, rest) = match url.split_once("://") {
        Some((scheme, rest)) => (scheme.to_ascii_lowercase().replace("valkey", "redis"), rest),
        None if url.is_empty() => return Err("it is empty".into()),
        None if url.starts_with('/') => ("unix".into(), url),
        None => match url.strip_prefix("unix:") {
            Some(path) => ("unix".into(), path),
            None => ("redis".into(), url),
        },
    };
    let mut endpoint = Endpoint::default();
    let rest = take_login(rest, &mut endpoint.login)?;
    let (location, options) = rest.split_once('?').unwrap_or((rest, ""));
    match &*scheme {
        "unix" | "redis+unix" if location.is_empty() => return Err("no socket path".into()),
        "unix" | "redis+unix" => endpoint.seeds = vec![Address::Unix(decode(location)?.into())],
        "redis" | "rediss" | "redis+sentinel" | "rediss+sentinel" => {
            endpoint.tls = scheme.starts_with("rediss").then(Tls::default);
            set_location(&mut endpoint, location, scheme.ends_with("sentinel"))?;
        }
        _ => return Err(format!("the scheme must be {SCHEMES}")),
    }
    for option in options.split('&').filter(|option| !option.is_empty()) {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        set_option(&mut endpoint, name, decode(value)?)?;
    }
    Ok(endpoint)
}

/// Splits at the last `@`, so that a password needs no escaping.
fn take_login<'a>(rest: &'a str, login: &mut Login) -> Result<&'a str, String> {
    let Some((user_info, rest)) = rest.rsplit_once('@').filter(|_| !rest.starts_with('/')) else {
        return Ok(rest);
    };
    if user_info
        .split_once('?')
        .is_some_and(|(_, options)| options.contains('='))
    {
        return Err("write @ in an option as %40, and ? in a password as %3F".into());
    }
    let (username, password) = user_info.split_once(':').unwrap_or((user_info, ""));
    if !username.is_empty() {
        login.username = Some(decode(username)?);
    }
    if !password.is_empty() {
        login.password = Some(Password::Text(decode(password)?));
    }
    Ok(rest)
}

fn set_location(endpoint: &mut Endpoint, location: &str, sentinel: bool) -> Result<(), String> {
    let mut parts = location.trim_end_matches('/').split('/');
    let default_port = if sentinel { 26379 } else { 6379 };
    for host in parts.next().unwrap_or_default().split(',') {
        endpoint.seeds.push(address(host.trim(), default_port)?);
    }
    if sentinel {
        let service = parts.next().filter(|service| !service.is_empty());
        endpoint.sentinel = Some(Sentinel {
            service: decode(service.ok_or("no service name after the Sentinels' addresses")?)?,
            login: Login::default(),
        });
    }
    if let Some(number) = parts.next() {
        endpoint.database = database(number)?;
    }
    match parts.next() {
        Some(_) => Err("the path goes on after the database number".into()),
        None => Ok(()),
    }
}

fn address(text: &str, default_port: u16) -> Result<Address, String> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => {
            let port = port.parse().ok().filter(|&port| port != 0);
            (
                host,
                port.ok_or("the port must be a number from 1 to 65535")?,
            )
        }
        _ => (text, default_port),
    };
    match ::url::Host::parse(host) {
        Ok(::url::Host::Ipv6(ip)) => Ok(Address::Tcp(ip.to_string(), port)),
        Ok(host) => Ok(Address::Tcp(host.to_string(), port)),
        Err(::url::ParseError::EmptyHost) => Err("no host".into()),
        Err(cause) => Err(format!("the host is not a name or an IP address ({cause})")),
    }
}

fn database(text: &str) -> Result<u32, String> {
    text.parse()
        .map_err(|_| "the database must be a number, such as /0".into())
}

fn set_option(endpoint: &mut Endpoint, name: &str, value: String) -> Result<(), String> {
    let (login, setting) = match (name.strip_prefix("sentinel_"), &mut endpoint.sentinel) {
        (Some(setting), Some(sentinel)) => (&mut sentinel.login, setting),
        (Some(_), None) => return Err("sentinel_ options need redis+sentinel://".into()),
        (None, _) => (&mut endpoint.login, name),
    };
    match (setting, name, &mut endpoint.tls) {
        ("username" | "user", ..) => login.username = Some(value),
        ("password" | "pass", ..) => login.password = Some(Password::Text(value)),
        ("password_file", ..) => login.password = Some(Password::File(value.into())),
        (_, "db", _) => endpoint.database = database(&value)?,
        (_, "ca_file", Some(tls)) => tls.ca_file = Some(value.into()),
        (_, "cert_file", Some(tls)) => tls.cert_file = Some(value.into()),
        (_, "key_file", Some(tls)) => tls.key_file = Some(value.into()),
        (_, "ca_file" | "cert_file" | "key_file", None) => {
            return Err(format!("{name} needs rediss://"));
        }
        _ => return Err(format!("an option is unknown; the options are {OPTIONS}")),
    }
    Ok(())
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded
        .map(String::from)
        .map_err(|_| "a % escape is not UTF-8; write % itself as %25".into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_form_is_read_and_shown_without_credentials() {
        for (url, shown) in [
            ("redis://localhost", "redis://localhost:6379"),
            (" REDIS://u:p@Cache:7000/2/\r\n", "redis://cache:7000/2"),
            ("cache:7000", "redis://cache:7000"),
            (
                "valkeys://[::1],[::2]:7?ca_file=/ca",
                "rediss://[::1]:6379,[::2]:7",
            ),
            (
                "redis+sentinel://:p@a,b:1/main/3",
                "redis+sentinel://a:26379,b:1/main/3",
            ),
            (
                "unix:///run/a@b.sock?db=1&password=p",
                "unix:///run/a@b.sock?db=1",
            ),
            ("unix://u:p@/run/redis.sock", "unix:///run/redis.sock"),
            ("/run/redis.sock", "unix:///run/redis.sock"),
        ] {
            assert_eq!(parse(url).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn errors_name_the_wrong_part() {
        for (url, cause) in [
            ("", "empty"),
            ("http://a", "scheme"),
            ("redis://", "no host"),
            ("redis://a:70000", "port"),
            ("redis://a b", "host"),
            ("redis://a/x", "database"),
            ("redis://a/1/2", "path"),
            ("redis+sentinel://a", "service"),
            ("redis://a?ca_file=x", "rediss://"),
            ("redis://a?pasword=x", "option"),
            ("redis://a?password=x@y", "%40"),
        ] {
            let error = parse(url).unwrap_err();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_typed_password_arrives_whole(password in "[a-zA-Z0-9:/#@?&+,!-]{1,20}") {
            let endpoint = parse(&format!("redis://me:{password}@host/1")).unwrap();
            prop_assert!(endpoint.login.password == Some(Password::Text(password)));
            prop_assert_eq!(endpoint.to_string(), "redis://host:6379/1");
        }

        #[test]
        fn nothing_shows_the_password(scheme in "(redis|unix|x|redis\\+sentinel)(://|:/|:)", tail in "\\PC{0,12}") {
            let shown = match parse(&format!("{scheme}me:SECRET@{tail}")) {
                Ok(endpoint) => format!("{endpoint} {endpoint:?}"),
                Err(error) => error,
            };
            // After "unix:/" everything is a path.
            prop_assert!(scheme == "unix:/" || !shown.contains("SECRET"), "{}", shown);
        }

        #[test]
        fn what_is_shown_reads_back(url in "rediss?(\\+sentinel)?://[a-z]{1,5}(:[1-9][0-9]{0,3})?(,[a-z]{1,5})?/[0-9]") {
            let endpoint = parse(&url).unwrap();
            prop_assert_eq!(parse(&endpoint.to_string()).unwrap(), endpoint);
        }
    }
}
