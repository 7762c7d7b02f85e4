//! TLS and basic authentication through `--web.config.file`.

use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::NamedTempFile;
use testkit::{Agent, Certificates, Process, Server, wait_until};

use crate::raw_http::{connect, exchange, get, status};
use crate::{LOCKDOG, lockdog};

struct Secured {
    agent: Agent,
    file: NamedTempFile,
    _server: Server,
}

impl Secured {
    fn start(config: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, config).unwrap();
        let server = Server::start();
        let agent = Agent::spawn(
            LOCKDOG,
            &server.url(),
            &["--web.config.file", file.path().to_str().unwrap()],
        );
        agent.process.expect_stderr_line("listening");
        Self {
            agent,
            file,
            _server: server,
        }
    }

    fn rewrite(&self, config: &str) {
        std::fs::write(&self.file, config).unwrap();
    }

    fn plain(&self, path: &str, login: Option<&str>) -> Option<u16> {
        let encoded = login.map(|login| base64::engine::general_purpose::STANDARD.encode(login));
        let header = encoded.map(|encoded| format!("Authorization: Basic {encoded}\r\n"));
        status(&exchange(
            connect(self.agent.port),
            &get(path, &header.unwrap_or_default()),
        ))
    }

    /// Scrapes over TLS, trusting `ca`, with the client certificate of `identity`.
    fn tls(&self, ca: &Path, identity: Option<&Certificates>) -> Option<u16> {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(ca).unwrap())
            .unwrap();
        #[allow(deprecated, reason = "the provider that the agent uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let config = match identity {
            Some(files) => {
                let chain = vec![CertificateDer::from_pem_file(&files.client_cert).unwrap()];
                let key = PrivateKeyDer::from_pem_file(&files.client_key).unwrap();
                builder.with_client_auth_cert(chain, key).unwrap()
            }
            None => builder.with_no_client_auth(),
        };
        let session =
            ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        status(&exchange(
            StreamOwned::new(session, connect(self.agent.port)),
            &get("/metrics", ""),
        ))
    }
}

fn user(name: &str, password: &str) -> String {
    let hash = bcrypt::hash_with_result(password, 4).unwrap();
    // The version that htpasswd writes.
    format!(
        "basic_auth_users:\n  {name}: {}\n",
        hash.format_for_version(bcrypt::Version::TwoY)
    )
}

fn tls_section(files: &Certificates) -> String {
    format!(
        "tls_server_config:\n  cert_file: {:?}\n  key_file: {:?}\n",
        files.server_cert, files.server_key
    )
}

#[test]
fn a_password_guards_everything_but_the_health_paths() {
    let secured = Secured::start(&user("ops", "pa:ss 密"));
    for path in [
        "/",
        "/metrics",
        "/api/locks",
        "/api/events",
        "/api/status",
        "/page/app.js",
    ] {
        assert_eq!(
            secured.plain(path, Some("ops:pa:ss 密")),
            Some(200),
            "{path}"
        );
        for wrong in [None, Some("ops:wrong"), Some("other:pa:ss 密"), Some("ops")] {
            assert_eq!(secured.plain(path, wrong), Some(401), "{path} {wrong:?}");
        }
    }
    assert_eq!(secured.plain("/-/healthy", None), Some(200));
}

#[test]
fn passwords_rotate_and_an_emptied_file_opens_nothing() {
    let secured = Secured::start(&user("ops", "old"));
    assert_eq!(secured.plain("/metrics", Some("ops:old")), Some(200));

    secured.rewrite("");
    secured
        .agent
        .process
        .expect_stderr_line("keeping the previous web configuration");
    assert_eq!(secured.plain("/metrics", None), Some(401));

    secured.rewrite(&user("ops", "new"));
    wait_until("the new password works", || {
        secured.plain("/metrics", Some("ops:new")) == Some(200)
    });
    assert_eq!(secured.plain("/metrics", Some("ops:old")), Some(401));
}

#[test]
fn tls_replaces_plain_http_and_its_certificate_rotates() {
    let (old, new) = (Certificates::generate(), Certificates::generate());
    let secured = Secured::start(&tls_section(&old));
    assert_eq!(secured.tls(&old.ca, None), Some(200));
    assert_eq!(secured.tls(&new.ca, None), None);
    assert_eq!(secured.plain("/metrics", None), None);

    secured.rewrite(&tls_section(&new));
    wait_until("the new certificate is served", || {
        secured.tls(&new.ca, None) == Some(200)
    });
}

#[test]
fn a_client_certificate_can_be_required() {
    let (ours, foreign) = (Certificates::generate(), Certificates::generate());
    let mutual = format!(
        "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: {:?}\n",
        ours.ca
    );
    let secured = Secured::start(&(tls_section(&ours) + &mutual));
    assert_eq!(secured.tls(&ours.ca, Some(&ours)), Some(200));
    assert_eq!(secured.tls(&ours.ca, Some(&foreign)), None);
    assert_eq!(secured.tls(&ours.ca, None), None);
}

#[test]
fn a_wrong_file_or_address_stops_the_agent_with_the_cause() {
    let (server, files, file) = (
        Server::start(),
        Certificates::generate(),
        NamedTempFile::new().unwrap(),
    );
    let mismatched = tls_section(&files).replace("server.key", "client.key");
    let taken = format!("127.0.0.1:{}", server.port());
    for (config, address, expected) in [
        (mismatched.as_str(), "127.0.0.1:0", "do not make a pair"),
        (
            "basic_auth_users:\n  ops: hunter2\n",
            "127.0.0.1:0",
            "not a bcrypt hash",
        ),
        ("{}", &taken, "in use"),
        ("{}", "19121", "HOST:PORT"),
    ] {
        std::fs::write(&file, config).unwrap();
        let mut command = lockdog(&[
            "agent",
            "--redis",
            &server.url(),
            "--web.listen-address",
            address,
        ]);
        let agent = Process::spawn(command.arg("--web.config.file").arg(file.path()));
        assert!(!agent.wait().success());
        let message = agent.stderr();
        assert!(
            message.contains(expected) && !message.contains("hunter2"),
            "{message}"
        );
    }
}
