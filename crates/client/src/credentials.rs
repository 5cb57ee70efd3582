//! Keys and certificates. The server reads its own by the same rules.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::{Error, Result};

const KEY_BYTES_MAX: usize = 1024;
/// A token grows with the collections that it lists.
const TOKEN_BYTES_MAX: usize = 8192;
const FILE_MIB_MAX: u64 = 4;

#[derive(Clone, Default, clap::Args)]
pub struct Credentials {
    /// The server's API key, or a token
    #[arg(long, global = true, env = "TRUENEAR_API_KEY", value_name = "KEY")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    pub api_key: Option<String>,
    /// For https: the PEM certificates to trust, in place of the system's
    #[arg(long, global = true, env = "TRUENEAR_CA_CERT", value_name = "FILE")]
    pub ca_cert: Option<PathBuf>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("ca_cert", &self.ca_cert).finish_non_exhaustive()
    }
}

impl Credentials {
    /// The value of the `Authorization` header, in printable ASCII.
    pub(crate) fn authorization(&self) -> Result<Option<String>> {
        let Some(key) = &self.api_key else { return Ok(None) };
        check_secret(key, TOKEN_BYTES_MAX)
            .map_err(|source| Error::Setting { place: "--api-key".into(), source })?;
        Ok(Some(format!("Bearer {key}")))
    }

    /// The PEM text of the certificates to trust, or `None` for the system's.
    pub(crate) fn trusted_pem(&self) -> Result<Option<Vec<u8>>> {
        let Some(path) = &self.ca_cert else { return Ok(None) };
        let pem = read_small_file(path).and_then(|pem| parse_certificates(&pem).map(|_| Some(pem)));
        pem.map_err(|source| Error::Setting { place: format!("in {} (--ca-cert)", path.display()), source })
    }
}

/// Refuses a key that a header could not carry. The error does not quote it.
pub fn check_key(key: &str) -> io::Result<()> {
    check_secret(key, KEY_BYTES_MAX)
}

fn check_secret(key: &str, bytes_max: usize) -> io::Result<()> {
    if (1..=bytes_max).contains(&key.len()) && key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(());
    }
    Err(io::Error::other(format!("a key has 1 to {bytes_max} printable ASCII characters, and no space")))
}

/// Reads a file of settings, keys or certificates.
pub fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    let (mut bytes, bytes_max) = (Vec::new(), FILE_MIB_MAX << 20);
    if File::open(path)?.take(bytes_max + 1).read_to_end(&mut bytes)? as u64 > bytes_max {
        return Err(io::Error::other(format!("it is larger than {FILE_MIB_MAX}.0 MiB")));
    }
    Ok(bytes)
}

/// The error does not quote the text, which may be a private key given by mistake.
pub fn parse_certificates(pem: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    all.filter(|all| !all.is_empty()).ok_or_else(|| io::Error::other("it holds no PEM certificate"))
}

/// Gives the cryptography for TLS, and makes it the default of the process, where tonic and reqwest look for it.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in a fraction of the time")]
pub fn install_tls_provider() -> Arc<CryptoProvider> {
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if a provider is installed already.
    let _ = provider.clone().install_default();
    Arc::new(provider)
}
