"""TLS on both ports, against OpenSSL and against Truenear's own commands."""

import json
import shutil
import socket
import ssl
from http.client import HTTPException

import pytest
from running import READER, WRITER, binary, fetch, need, passes, run, serving


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pems")
    make = [need(shutil.which("openssl"), "openssl"), "req", "-x509", "-nodes", "-newkey", "ec"]
    make += ["-pkeyopt", "ec_paramgen_curve:P-256"]
    leaf = "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for name, more in [("ca", ""), ("other", ""), ("server", leaf)]:
        passes(*make, *f"-subj /CN={name} -keyout {name}.key -out {name}.crt {more}".split(), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def server(pems):
    trust = ssl.create_default_context(cafile=pems / "ca.crt")
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with serving(pems, f"--tls-cert={pems}/server.crt", f"--tls-key={pems}/server.key", tls=trust) as server:
        yield server


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_both_ports_offer_http2_over_tls_and_nothing_in_the_clear(server, pems, version):
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(pems / "ca.crt")
    trust.minimum_version = trust.maximum_version = version
    trust.set_alpn_protocols(["h2"])
    for address in [server.http, server.grpc]:
        host, port = address.split(":")
        with trust.wrap_socket(socket.create_connection((host, port)), server_hostname=host) as stream:
            assert stream.selected_alpn_protocol() == "h2"
        with pytest.raises((ConnectionError, HTTPException)):
            fetch(f"http://{address}/healthz")


def test_snapshots_take_a_key_and_check_the_certificate(server, pems, tmp_path):
    def snapshot(action, name, key, authority="ca"):
        access = [f"--url={server.url}", f"--api-key={key}", f"--ca-cert={pems}/{authority}.crt"]
        return run(binary(), "snapshot", action, name, tmp_path / "file", *access)

    assert "certificate" in snapshot("save", "docs", READER, "other").stderr
    assert "(unauthenticated)" in snapshot("save", "docs", "wrong").stderr
    assert snapshot("save", "docs", READER).returncode == 0
    assert "(read_only)" in snapshot("restore", "copy", READER).stderr
    assert "with 10 points" in snapshot("restore", "copy", WRITER).stdout


def test_the_benchmark_searches_over_grpc_with_tls_and_a_key(server, pems):
    bench = [binary(), "bench", "--rows=50", "--dimension=4", "--batch=2", "--seconds=0", "--json"]
    bench += [f"--grpc=https://{server.grpc}", f"--ca-cert={pems}/ca.crt"]
    assert json.loads(passes(*bench, f"--api-key={WRITER}"))["results"]["search"][0]["recall"] == 1
    assert "unauthenticated" in run(*bench).stderr


def test_the_health_command_follows_the_settings(server):
    passes(binary(), "health", f"--http={server.http}", "--tls-cert=any")
    assert run(binary(), "health", f"--http={server.http}").returncode == 1


@pytest.mark.parametrize(
    ("certificate", "key", "words"),
    [
        ("server.crt", "other.key", "usable pair"),
        ("server.key", "server.key", "(--tls-cert): it holds no PEM certificate"),
        ("server.crt", "server.crt", "(--tls-key): it holds no unencrypted PEM private key"),
    ],
)
def test_a_bad_certificate_stops_the_start(pems, certificate, key, words):
    ports = ["--http=127.0.0.1:0", "--grpc=127.0.0.1:0"]
    done = run(binary(), "serve", *ports, f"--tls-cert={certificate}", f"--tls-key={key}", cwd=pems)
    assert done.returncode == 1
    assert words in done.stderr
