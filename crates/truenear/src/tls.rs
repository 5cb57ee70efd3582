//! TLS settings, for the server and for the commands that talk to it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, ServerConfig, SignatureScheme,
    WantsVerifier,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::options::read_small_file;

pub const HTTP_1: &[u8] = b"http/1.1";
pub const HTTP_2: &[u8] = b"h2";

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in a fraction of the time")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

fn client() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Error> {
    ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
}

pub fn acceptor(certificate: Option<&Path>, key: Option<&Path>) -> anyhow::Result<Option<TlsAcceptor>> {
    let (certificate, key) = match (certificate, key) {
        (Some(certificate), Some(key)) => (certificate, key),
        (None, None) => return Ok(None),
        _ => bail!("--tls-cert and --tls-key go together"),
    };
    let chain = certificates(certificate, "tls-cert")?;
    // The parser's own report may quote the file.
    let parse = |pem: Vec<u8>| {
        PrivateKeyDer::from_pem_slice(&pem).ok().context("it holds no unencrypted PEM private key")
    };
    let key =
        read_small_file(key).and_then(parse).with_context(|| format!("in {} (--tls-key)", key.display()))?;
    let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let config = config.with_no_client_auth().with_single_cert(chain, key);
    let mut config = config.context("--tls-cert and --tls-key do not make a usable pair")?;
    config.alpn_protocols = vec![HTTP_2.to_vec(), HTTP_1.to_vec()];
    Ok(Some(Arc::new(config).into()))
}

/// Trusts the certificates in `authority`, or else those that the system does.
pub fn connector(authority: Option<&Path>, protocol: &[u8]) -> anyhow::Result<TlsConnector> {
    let trusted = match authority {
        Some(path) => certificates(path, "ca-cert")?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted);
    ensure!(!roots.is_empty(), "there is no certificate to trust; name one with --ca-cert");
    let mut config = client()?.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![protocol.to_vec()];
    Ok(Arc::new(config).into())
}

/// For a probe of this machine's own server, which sends no secret, and reaches it under a name that its
/// certificate need not have.
pub fn probing_connector() -> anyhow::Result<TlsConnector> {
    let verifier = Arc::new(AnyCertificate(provider().signature_verification_algorithms));
    Ok(Arc::new(client()?.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
        .into())
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

fn certificates(path: &Path, flag: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let parse = |pem: Vec<u8>| {
        let all = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>().ok();
        all.filter(|all| !all.is_empty()).context("it holds no PEM certificate")
    };
    read_small_file(path).and_then(parse).with_context(|| format!("in {} (--{flag})", path.display()))
}
