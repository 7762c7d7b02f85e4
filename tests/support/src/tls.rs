//! A private certificate authority.

use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::{
    RootCertStore, ServerConfig, crypto::ring, server::WebPkiClientVerifier,
};

/// PEM files of a fresh CA, and of a server and a client certificate that it signed for
/// `localhost` and `127.0.0.1`.
pub struct Certificates {
    /// The CA's certificate.
    pub ca: PathBuf,
    /// The server's certificate.
    pub server_cert: PathBuf,
    /// The server's private key.
    pub server_key: PathBuf,
    /// The client's certificate.
    pub client_cert: PathBuf,
    /// The client's private key.
    pub client_key: PathBuf,
    _directory: TempDir,
}

impl Certificates {
    /// Generates the files in a temporary directory.
    pub fn generate() -> Self {
        let directory = TempDir::new().expect("a temporary directory");
        let save = |name: &str, pem: String| {
            let path = directory.path().join(name);
            std::fs::write(&path, pem).expect("the directory is writable");
            path
        };
        let key = || KeyPair::generate().expect("a key pair");

        let mut authority = params("test CA", &[]);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, key()).expect("a CA certificate");
        let issue = |name: &str| {
            let key = key();
            let certificate = params(name, &["localhost", "127.0.0.1"]).signed_by(&key, &authority);
            let certificate = certificate.expect("a signed certificate");
            (
                save(&format!("{name}.crt"), certificate.pem()),
                save(&format!("{name}.key"), key.serialize_pem()),
            )
        };
        let (server_cert, server_key) = issue("server");
        let (client_cert, client_key) = issue("client");
        Self {
            ca: save("ca.crt", authority.pem()),
            server_cert,
            server_key,
            client_cert,
            client_key,
            _directory: directory,
        }
    }

    /// The server's side of TLS, which admits only clients of this CA.
    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        let certificate = |path| CertificateDer::from_pem_file(path).expect("a certificate");
        let mut roots = RootCertStore::empty();
        roots.add(certificate(&self.ca)).expect("a CA certificate");
        #[allow(deprecated, reason = "ring is the provider that lockdog builds with")]
        let provider = Arc::new(ring::default_provider());
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build();
        let key = PrivateKeyDer::from_pem_file(&self.server_key).expect("a key");
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring has them")
            .with_client_cert_verifier(clients.expect("one root"))
            .with_single_cert(vec![certificate(&self.server_cert)], key);
        Arc::new(config.expect("the key fits")).into()
    }
}

fn params(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<String> = hosts.iter().map(|&host| host.into()).collect();
    let mut params = CertificateParams::new(hosts).expect("valid host names");
    let name = &mut params.distinguished_name;
    name.push(DnType::CommonName, common_name);
    params
}
