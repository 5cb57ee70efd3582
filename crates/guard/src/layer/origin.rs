//! Keeps web pages away from a server that has no keys.
//!
//! A page of another origin gives itself away by `Origin` or `Sec-Fetch-Site`. One whose own name has been
//! pointed at this machine (DNS rebinding) sends neither, but cannot hide that name from `Host`.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::{HeaderName, header};

use crate::Refusal;

const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
/// Endings that nobody can register.
const PRIVATE_ENDINGS: [&str; 3] = [".internal", ".svc", ".svc.cluster.local"];

/// The names that are accepted besides IP addresses and `localhost`.
#[derive(Debug, Default)]
pub struct Hosts {
    /// Those that containers have: names without a dot, and those of Kubernetes services.
    pub private: bool,
    /// `*` stands for any.
    pub listed: Vec<String>,
}

impl Hosts {
    /// The pages of the `origins` that are listed pass.
    pub(super) fn check(&self, request: &Request, origins: &[String]) -> Result<(), Refusal> {
        let text = |name| request.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let authority = request.uri().authority().map(|authority| authority.as_str().into());
        let authority = authority.or_else(|| text(header::HOST));
        if let Some(name) = authority.as_deref().map(host_of).filter(|name| !self.accepts(name)) {
            return Err(Refusal::Host(name.to_owned()));
        }
        if request.headers().get(header::ORIGIN).is_some_and(|origin| super::cors::allows(origins, origin)) {
            return Ok(());
        }
        if let Some(origin) = text(header::ORIGIN) {
            let own = origin.strip_prefix("http://").or(origin.strip_prefix("https://")).zip(authority);
            let is_own = own.is_some_and(|(origin, authority)| origin.eq_ignore_ascii_case(&authority));
            return if is_own { Ok(()) } else { Err(Refusal::Origin(origin.into_owned())) };
        }
        match text(FETCH_SITE) {
            Some(site) if site != "same-origin" && site != "none" => Err(Refusal::Origin(site.into_owned())),
            _ => Ok(()),
        }
    }

    fn accepts(&self, name: &str) -> bool {
        if name == "localhost" || name.parse::<IpAddr>().is_ok() {
            return true;
        }
        let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
        let is_private = !name.contains('.') || PRIVATE_ENDINGS.iter().any(|ending| name.ends_with(ending));
        name.rsplit('.').next() == Some("localhost")
            || (self.private && is_private)
            || self.listed.iter().any(|listed| listed == "*" || listed.eq_ignore_ascii_case(&name))
    }
}

fn host_of(authority: &str) -> &str {
    match authority.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, _)) => address,
        None => authority.rsplit_once(':').map_or(authority, |(host, _)| host),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_a_stranger_could_own_is_accepted_only_if_listed() {
        let accepted = |private, listed: &str, authority| {
            Hosts { private, listed: vec![listed.to_owned()] }.accepts(host_of(authority))
        };
        for own in
            ["localhost", "LocalHost.:1", "ui.localhost:80", "127.0.0.1:6333", "[::1]:6333", "Db.Example"]
        {
            assert!(accepted(false, "db.example", own), "{own}");
        }
        for private in
            ["truenear:6333", "truenear.search.svc", "t.s.svc.cluster.local", "host.docker.internal"]
        {
            assert!(accepted(true, "x", private) && !accepted(false, "x", private), "{private}");
        }
        for foreign in
            ["a.example", "localhost.a.example:1", "127.0.0.1.a.example", "a.notlocalhost", "svc.example"]
        {
            assert!(!accepted(true, "db.example", foreign) && accepted(false, "*", foreign), "{foreign}");
        }
    }
}
