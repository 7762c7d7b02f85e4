//! A private certificate authority.

use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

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
}

fn params(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<String> = hosts.iter().map(|&host| host.into()).collect();
    let mut params = CertificateParams::new(hosts).expect("valid host names");
    let name = &mut params.distinguished_name;
    name.push(DnType::CommonName, common_name);
    params
}
