//! The server's TLS settings.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use truenear_client::credentials::{install_tls_provider, parse_certificates, read_small_file};

/// Reads the certificate chain and its key. Gives `None` if neither is named.
pub fn acceptor(certificate: Option<&Path>, key: Option<&Path>) -> anyhow::Result<Option<TlsAcceptor>> {
    let (certificate, key) = match (certificate, key) {
        (Some(certificate), Some(key)) => (certificate, key),
        (None, None) => return Ok(None),
        _ => bail!("--tls-cert and --tls-key go together"),
    };
    let chain = read_small_file(certificate).and_then(|pem| parse_certificates(&pem));
    let chain = chain.with_context(|| format!("in {} (--tls-cert)", certificate.display()))?;
    let key = private_key(key).with_context(|| format!("in {} (--tls-key)", key.display()))?;
    let config =
        ServerConfig::builder_with_provider(install_tls_provider()).with_safe_default_protocol_versions()?;
    let config = config.with_no_client_auth().with_single_cert(chain, key);
    let mut config = config.context("--tls-cert and --tls-key do not make a usable pair")?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Some(Arc::new(config).into()))
}

fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    // The parser's own error may quote the file.
    PrivateKeyDer::from_pem_slice(&read_small_file(path)?)
        .ok()
        .context("it holds no unencrypted PEM private key")
}
