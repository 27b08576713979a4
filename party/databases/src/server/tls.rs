//! TLS mode and trust roots. With TLS, the certificate chain and host name are always verified.

use super::ServerDialect;
use super::verifier::PinningVerifier;
use crate::location::UrlOptions;
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const TLS_REQUIRED_MODES: [&str; 5] =
    ["require", "required", "verify-ca", "verify-full", "verify-identity"];

fn normalize_mode(mode: String) -> String {
    mode.to_lowercase().replace('_', "-")
}

#[derive(Clone, PartialEq)]
pub struct TlsSettings {
    /// The only CAs to trust, in place of the system's.
    ca_file: Option<PathBuf>,
    /// The URL option names, for error messages.
    mode_option: &'static str,
    ca_file_option: &'static str,
}

impl TlsSettings {
    /// Whether the user's configuration for the native client requires TLS.
    pub fn is_required_by_default(dialect: &ServerDialect) -> Result<bool, String> {
        Ok((dialect.get_default_tls_mode)()?
            .is_some_and(|mode| TLS_REQUIRED_MODES.contains(&&normalize_mode(mode)[..])))
    }

    /// Returns `None` for a plaintext connection: if the URL disables TLS, or if `is_optional` and
    /// the URL has no TLS options.
    pub fn from_options(
        dialect: &ServerDialect,
        options: &mut UrlOptions,
        is_optional: bool,
        directory: &Path,
    ) -> Result<Option<TlsSettings>, String> {
        let ServerDialect { tls_mode_option: mode, ca_file_option: roots, .. } = *dialect;
        let requested_mode = options.take(mode);
        let file = options.take(roots);
        match (requested_mode.map(normalize_mode).as_deref(), &file) {
            (None, None) if is_optional => return Ok(None),
            (Some("disable" | "disabled"), None) => return Ok(None),
            (Some("disable" | "disabled"), _) => {
                return Err(format!("`{roots}` has no use when `{mode}` disables TLS"));
            }
            (None, _) => {}
            (Some(requested_mode), _) if TLS_REQUIRED_MODES.contains(&requested_mode) => {}
            (Some(_), _) => {
                return Err(format!(
                    "`{mode}` must be `verify-full` or `disable`: TLS is never left to the server's choice"
                ));
            }
        }
        let file = match file.as_deref() {
            Some("system") => None,
            Some(file) => Some(directory.join(file)),
            None => (dialect.get_default_ca_file)()?.filter(|file| file != Path::new("system")),
        };
        Ok(Some(TlsSettings { ca_file: file, mode_option: mode, ca_file_option: roots }))
    }

    pub fn load_roots(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let (mut certificates, location) = match &self.ca_file {
            Some(file) => {
                let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
                let location = file.display().to_string();
                (
                    certificates.map_err(|error| format!("cannot read {location}: {error}"))?,
                    location,
                )
            }
            None => (rustls_native_certs::load_native_certs().certs, "this system".into()),
        };
        certificates.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
        if certificates.is_empty() {
            let roots = self.ca_file_option;
            return Err(format!(
                "{location} has no CA's certificate; name a PEM file with `{roots}`"
            ));
        }
        Ok(certificates)
    }

    pub fn build_client_config(&self) -> Result<ClientConfig, String> {
        let trusted_certificates = self.load_roots()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted_certificates.iter().cloned());
        #[allow(deprecated, reason = "the other provider is a much larger build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let chain_verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
        let chain_verifier = chain_verifier.map_err(|error| error.to_string())?;
        let verifier = PinningVerifier { trusted_certificates, chain_verifier };
        Ok(ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth())
    }

    /// Adds help to the connection error `message`, if TLS caused it.
    pub fn add_help(&self, message: String) -> String {
        let TlsSettings { mode_option: mode, ca_file_option: roots, .. } = self;
        if message.contains("CaUsedAsEndEntity") {
            format!(
                "{message}. The server's certificate is marked as a CA, as self-signed ones often \
                 are. For PostgreSQL, name that same certificate with `sslrootcert`. For MySQL and \
                 MariaDB, reissue it with `basicConstraints=CA:FALSE` and a `subjectAltName`"
            )
        } else if message.contains("UnsupportedCertVersion") {
            format!("{message}. Reissue the server's certificate as X.509 version 3")
        } else if message.contains("peer certificate") {
            format!(
                "{message}. The server's certificate must name this host, and come from a CA of \
                 the system's or in the file that `{roots}` names"
            )
        } else if message.contains("not support TLS")
            || message.contains("does not have this capab")
        {
            format!(
                "the server offers no TLS; turn that on, or add `{mode}=disable` to read in the clear"
            )
        } else {
            message
        }
    }
}
