//! A blocking HTTP/1.1 client that sends exactly what it is told to, one connection a request.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::PATIENCE;

#[derive(Debug, Clone, Copy)]
pub struct Http(pub SocketAddr);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Http {
    /// Fails if the server dies before its reply is whole.
    pub fn request(&self, method: &str, path: &str, body: &[u8]) -> io::Result<Reply> {
        self.request_with(method, path, &[], body)
    }

    /// Like most simple clients, it sends the whole body before it reads anything.
    pub fn request_with(&self, method: &str, path: &str, headers: &[&str], body: &[u8]) -> io::Result<Reply> {
        let length = format!("Content-Length: {}", body.len());
        let mut stream = self.begin(method, path, &[headers, &[&length]].concat())?;
        stream.write_all(body)?;
        Reply::read(&stream)
    }

    /// Sends only the head of a request.
    pub fn begin(&self, method: &str, path: &str, headers: &[&str]) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect(self.0)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let head =
            format!("{method} {path} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n{headers}\r\n", self.0);
        stream.write_all(head.as_bytes())?;
        Ok(stream)
    }
}

impl Reply {
    pub fn read(stream: &TcpStream) -> io::Result<Self> {
        let mut input = BufReader::new(stream);
        let status = read_line(&mut input)?.split(' ').nth(1).and_then(|status| status.parse().ok());
        let mut reply = Self { status: status.ok_or_else(broken)?, headers: Vec::new(), body: Vec::new() };
        while let Some((name, value)) = read_line(&mut input)?.split_once(':') {
            reply.headers.push((name.to_lowercase(), value.trim().to_owned()));
        }
        if reply.header("transfer-encoding").is_some() {
            while let length @ 1.. =
                usize::from_str_radix(&read_line(&mut input)?, 16).map_err(|_| broken())?
            {
                reply.append(&mut input, length)?;
                read_line(&mut input)?;
            }
        } else if let Some(length) = reply.header("content-length") {
            reply.append(&mut input, length.parse().map_err(|_| broken())?)?;
        }
        Ok(reply)
    }

    fn append(&mut self, input: &mut impl Read, length: usize) -> io::Result<()> {
        let read = input.take(length as u64).read_to_end(&mut self.body)?;
        if read == length { Ok(()) } else { Err(broken()) }
    }

    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {:?}", self.text()))
    }
}

fn read_line(input: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    input.read_line(&mut line)?;
    line.strip_suffix("\r\n").map(str::to_owned).ok_or_else(broken)
}

fn broken() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the reply is cut short or malformed")
}
