//! The `tls_server_config` section of the web configuration.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsSection {
    cert: Option<String>,
    cert_file: Option<PathBuf>,
    key: Option<String>,
    key_file: Option<PathBuf>,
    client_ca: Option<String>,
    client_ca_file: Option<PathBuf>,
    client_auth_type: Option<ClientAuth>,
    min_version: Option<Version>,
    max_version: Option<Version>,
    cipher_suites: Option<Vec<String>>,
    curve_preferences: Option<Vec<Curve>>,
    prefer_server_cipher_suites: Option<bool>,
}

/// The toolkit's modes that take a certificate without checking it are left out: they look like
/// authentication and are none.
#[derive(Clone, Copy, Deserialize, PartialEq)]
enum ClientAuth {
    NoClientCert,
    VerifyClientCertIfGiven,
    RequireAndVerifyClientCert,
}

#[derive(Clone, Copy, Deserialize, PartialEq, PartialOrd)]
#[serde(rename_all = "UPPERCASE")]
enum Version {
    Tls10,
    Tls11,
    Tls12,
    Tls13,
}

#[derive(Clone, Copy, Deserialize)]
enum Curve {
    CurveP256,
    CurveP384,
    CurveP521,
    X25519,
}

impl TlsSection {
    /// Relative file names start at `directory`.
    pub fn build(self, directory: &Path) -> Result<ServerConfig, String> {
        let chain =
            pem("cert", &self.cert, &self.cert_file, directory)?.ok_or("cert_file is missing")?;
        let key = pem("key", &self.key, &self.key_file, directory)?.ok_or("key_file is missing")?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| "key_file holds no unencrypted PEM private key")?;

        let allowed =
            self.min_version.unwrap_or(Version::Tls12)..=self.max_version.unwrap_or(Version::Tls13);
        let versions: Vec<_> = [
            (Version::Tls12, &rustls::version::TLS12),
            (Version::Tls13, &rustls::version::TLS13),
        ]
        .into_iter()
        .filter_map(|(version, supported)| allowed.contains(&version).then_some(supported))
        .collect();
        let provider = Arc::new(self.provider());
        let mut config = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&versions)
            .map_err(|_| "the versions, cipher suites and curves leave nothing that TLS 1.2 or 1.3 can use")?
            .with_client_cert_verifier(self.client_verifier(directory, provider)?)
            .with_single_cert(certificates("cert_file", &chain)?, key)
            .map_err(|error| format!("cert_file and key_file do not make a pair: {error}"))?;
        config.ignore_client_order = self.prefer_server_cipher_suites.unwrap_or(true);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    }

    /// As in the toolkit, `cipher_suites` restricts TLS 1.2 only.
    fn provider(&self) -> CryptoProvider {
        #[allow(deprecated, reason = "ring builds with only a C compiler")]
        let mut provider = rustls::crypto::ring::default_provider();
        if let Some(names) = self
            .cipher_suites
            .as_ref()
            .filter(|names| !names.is_empty())
        {
            provider.cipher_suites.retain(|suite| {
                suite.tls13().is_some()
                    || names
                        .iter()
                        .any(|name| suite.suite().as_str() == Some(name))
            });
        }
        if let Some(curves) = self
            .curve_preferences
            .as_ref()
            .filter(|curves| !curves.is_empty())
        {
            use rustls::crypto::ring::kx_group;
            let supported = |curve: &Curve| match curve {
                Curve::CurveP256 => Some(kx_group::SECP256R1),
                Curve::CurveP384 => Some(kx_group::SECP384R1),
                Curve::X25519 => Some(kx_group::X25519),
                Curve::CurveP521 => None,
            };
            provider.kx_groups = curves.iter().filter_map(supported).collect();
        }
        provider
    }

    fn client_verifier(
        &self,
        directory: &Path,
        provider: Arc<CryptoProvider>,
    ) -> Result<Arc<dyn ClientCertVerifier>, String> {
        let mode = self.client_auth_type.unwrap_or(ClientAuth::NoClientCert);
        let authorities = match (
            mode,
            pem(
                "client_ca",
                &self.client_ca,
                &self.client_ca_file,
                directory,
            )?,
        ) {
            (ClientAuth::NoClientCert, None) => return Ok(WebPkiClientVerifier::no_client_auth()),
            (ClientAuth::NoClientCert, Some(_)) => {
                return Err("client_ca_file does nothing without client_auth_type: RequireAndVerifyClientCert".into());
            }
            (_, None) => return Err("client_auth_type needs client_ca_file".into()),
            (_, Some(authorities)) => authorities,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates("client_ca_file", &authorities)?);
        let mut verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
        if mode == ClientAuth::VerifyClientCertIfGiven {
            verifier = verifier.allow_unauthenticated();
        }
        verifier
            .build()
            .map_err(|error| format!("client_ca_file: {error}"))
    }
}

/// PEM text that is given either in place, as `name`, or as `name_file`.
fn pem(
    name: &str,
    inline: &Option<String>,
    file: &Option<PathBuf>,
    directory: &Path,
) -> Result<Option<String>, String> {
    match (inline, file) {
        (Some(_), Some(_)) => Err(format!("set {name} or {name}_file, not both")),
        (inline, None) => Ok(inline.clone()),
        (None, Some(file)) => {
            let path = directory.join(file);
            match std::fs::read_to_string(&path) {
                Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
                Err(error) => Err(format!("{name}_file {}: {error}", path.display())),
            }
        }
    }
}

fn certificates(name: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| format!("{name} holds no PEM certificate"))
}
