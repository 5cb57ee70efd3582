//! A real S3 server on loopback, with test keys and one bucket.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use futures_util::TryStreamExt;
use tempfile::TempDir;
use truenear_bucket::object_store::aws::{AmazonS3, AmazonS3Builder};
use truenear_bucket::object_store::{ObjectStore, ObjectStoreExt};

use crate::support::{Http, wait_for};

pub const BUCKET: &str = "s3://tests/cluster";
const KEY: &str = "test-key";
const SECRET: &str = "test-secret";

/// Gives a command the test keys and a loopback endpoint, and nothing else that could lead to a real store.
pub fn use_bucket_at(command: &mut Command, endpoint: SocketAddr) {
    let is_foreign = |name: &str| name.starts_with("AWS_") || name.to_lowercase().ends_with("_proxy");
    for (name, _) in std::env::vars().filter(|(name, _)| is_foreign(name)) {
        command.env_remove(name);
    }
    command.envs([("AWS_ACCESS_KEY_ID", KEY), ("AWS_SECRET_ACCESS_KEY", SECRET)]);
    command.env("AWS_ENDPOINT", format!("http://{endpoint}"));
}

pub struct Minio {
    pub address: SocketAddr,
    process: Child,
    _dir: TempDir,
}

impl Minio {
    /// `TRUENEAR_MINIO` may name another binary than the one that `scripts/tools` installs.
    pub fn start() -> Self {
        let installed = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../.tools/minio/bin/minio");
        let binary = std::env::var_os("TRUENEAR_MINIO").map_or_else(installed, PathBuf::from);
        // MinIO does not say which port it got, and another process may take the free one first.
        for _ in 0..5 {
            let (dir, address) = (
                tempfile::tempdir().unwrap(),
                TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap(),
            );
            std::fs::create_dir_all(dir.path().join("data/tests")).unwrap();
            let mut command = Command::new(&binary);
            command.args([
                "server",
                "--quiet",
                "--address",
                &address.to_string(),
                "--certs-dir",
                "certs",
                "data",
            ]);
            command.envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", SECRET)]);
            command
                .envs(["MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
            let process = command.current_dir(&dir).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
            let mut minio =
                Self { address, process: process.expect("scripts/tools installs MinIO"), _dir: dir };
            let is_up = || {
                Http(address)
                    .request("GET", "/minio/health/cluster", b"")
                    .is_ok_and(|reply| reply.status == 200)
            };
            if wait_for("MinIO", || {
                minio.process.try_wait().unwrap().map(|_| false).or(is_up().then_some(true))
            }) {
                return minio;
            }
        }
        panic!("MinIO did not start")
    }

    fn with_client<T>(
        &self,
        work: impl AsyncFnOnce(AmazonS3) -> truenear_bucket::object_store::Result<T>,
    ) -> T {
        truenear_client::credentials::install_tls_provider();
        let builder =
            AmazonS3Builder::new().with_endpoint(format!("http://{}", self.address)).with_allow_http(true);
        let client =
            builder.with_access_key_id(KEY).with_secret_access_key(SECRET).with_bucket_name("tests").build();
        crate::block_on(work(client.unwrap())).unwrap()
    }

    /// The names of the cluster's objects, sorted.
    pub fn names(&self) -> Vec<String> {
        let objects: Vec<_> = self.with_client(async |client| client.list(None).try_collect().await);
        objects
            .iter()
            .filter_map(|object| Some(object.location.as_ref().strip_prefix("cluster/")?.to_owned()))
            .collect()
    }

    /// Empty if it is missing.
    pub fn get(&self, name: &str) -> Vec<u8> {
        self.with_client(async |client| match client.get(&format!("cluster/{name}").into()).await {
            Err(truenear_bucket::object_store::Error::NotFound { .. }) => Ok(Vec::new()),
            found => Ok(found?.bytes().await?.into()),
        })
    }

    pub fn delete(&self, name: &str) {
        self.with_client(async |client| client.delete(&format!("cluster/{name}").into()).await);
    }

    pub fn put(&self, name: &str, bytes: Vec<u8>) {
        self.with_client(async |client| client.put(&format!("cluster/{name}").into(), bytes.into()).await);
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
