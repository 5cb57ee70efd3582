//! Connecting to a server, and reading its errors.

use std::time::Duration;

use tonic::Status;
use tonic::transport::{Channel, Endpoint, Error};
use tonic_types::StatusExt;

use crate::v1::truenear_client::TruenearClient;

/// The `domain` of the `google.rpc.ErrorInfo` in a failed call's details.
pub const ERROR_DOMAIN: &str = "truenear";

/// An HTTP/2 window that lets a large message flow without waiting on its peer.
pub const STREAM_WINDOW_BYTES: u32 = 8 << 20;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A client. Clones share one connection.
pub type Client = TruenearClient<Channel>;

/// Opens one connection to `url` (`http://host:port`) that takes replies of any size.
pub async fn connect(url: impl Into<String>) -> Result<Client, Error> {
    let channel = endpoint(url)?.connect().await?;
    Ok(TruenearClient::new(channel).max_decoding_message_size(usize::MAX))
}

/// The settings of such a connection, for a caller that adds TLS or a key.
pub fn endpoint(url: impl Into<String>) -> Result<Endpoint, Error> {
    Ok(Endpoint::from_shared(url.into())?
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_nodelay(true)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(4 * STREAM_WINDOW_BYTES))
}

/// The stable code of a failed call, such as `dimension_mismatch`. `None` if the server did not give it.
pub fn error_code(status: &Status) -> Option<String> {
    status.get_details_error_info().filter(|info| info.domain == ERROR_DOMAIN).map(|info| info.reason)
}
