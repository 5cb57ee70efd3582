//! The address of a server's port.

use std::fmt;
use std::str::FromStr;

use reqwest::Url;
use truenear_core::check_name;

use crate::Result;

/// `http://host:port` or `https://host:port`, with nothing else.
#[derive(Debug, Clone)]
pub struct ServerUrl(Url);

impl ServerUrl {
    pub(crate) fn is_secure(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// The URL of a path, given as its unescaped segments.
    pub(crate) fn join<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.0.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").clear().extend(segments);
        url
    }

    /// The URL of `/v1/collections/{collection}`, followed by the segments of `route`.
    pub(crate) fn of_collection(&self, collection: &str, route: &[&str]) -> Result<Url> {
        check_name("collection", collection)?;
        Ok(self.join(["v1", "collections", collection].into_iter().chain(route.iter().copied())))
    }
}

impl FromStr for ServerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_bare = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization())
        };
        Url::parse(text)
            .ok()
            .filter(is_bare)
            .map(Self)
            .ok_or("expected http://host:port or https://host:port")
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_scheme_a_host_and_a_port() {
        for text in ["http://localhost:6333", "https://[::1]:1", "https://example.com"] {
            assert_eq!(text.parse::<ServerUrl>().unwrap().to_string(), text);
        }
        for text in
            ["localhost:6333", "ftp://a", "http://a/v1", "http://a?b", "http://me:key@a", "http://a:99999"]
        {
            assert!(text.parse::<ServerUrl>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_name_stays_one_segment_of_the_path() {
        let server: ServerUrl = "http://a".parse().unwrap();
        let url = server.of_collection(r"%2e%2e ?#\é", &["snapshot"]).unwrap();
        assert_eq!(url.path(), "/v1/collections/%252e%252e%20%3F%23%5C%C3%A9/snapshot");
        assert!(server.of_collection("..", &[]).is_err());
    }
}
