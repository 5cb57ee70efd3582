//! gRPC connections, which carry the key with every call.

use std::time::Duration;

use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};
use truenear_proto::v1::truenear_client::TruenearClient;
use truenear_proto::{FRAME_BYTES_MAX, STREAM_WINDOW_BYTES};

use crate::credentials::install_tls_provider;
use crate::{CONNECT_TIMEOUT, Credentials, Error, Result, ServerUrl};

/// A call that waits this long pings its server, since a machine that is lost closes no connection.
const PING_INTERVAL: Duration = Duration::from_secs(10);

/// One HTTP/2 connection, which its clones share. It is opened again if it closes.
pub type Connection = InterceptedService<Channel, Authorization>;

/// The native service.
pub type Client = TruenearClient<Connection>;

#[derive(Clone)]
pub struct Authorization(Option<AsciiMetadataValue>);

impl Interceptor for Authorization {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

/// Opens a connection, whose tasks run on the current runtime.
pub async fn connect(url: &ServerUrl, credentials: &Credentials) -> Result<Connection> {
    let key = credentials.authorization()?.map(|text| {
        let mut value = AsciiMetadataValue::try_from(text).expect("the key was checked");
        value.set_sensitive(true);
        value
    });
    let unreachable =
        |error: tonic::transport::Error| Error::Unreachable { url: url.to_string(), source: error.into() };
    let mut endpoint = Endpoint::from_shared(url.to_string())
        .map_err(unreachable)?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .max_frame_size(FRAME_BYTES_MAX)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(4 * STREAM_WINDOW_BYTES);
    if url.is_secure() {
        install_tls_provider();
        // A certificate names an IPv6 address without its brackets.
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        let tls = ClientTlsConfig::new().domain_name(host).timeout(CONNECT_TIMEOUT);
        let tls = match credentials.trusted_pem()? {
            Some(pem) => tls.ca_certificate(Certificate::from_pem(pem)),
            None => tls.with_native_roots(),
        };
        endpoint = endpoint.tls_config(tls).map_err(unreachable)?;
    }
    Ok(InterceptedService::new(endpoint.connect().await.map_err(unreachable)?, Authorization(key)))
}

/// A client that takes replies of any size.
pub fn client(connection: Connection) -> Client {
    Client::new(connection).max_decoding_message_size(usize::MAX)
}
