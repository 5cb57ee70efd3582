"""The key files and the TLS files are read again, at SIGHUP or when they change."""

import contextlib
import json
import shutil
import signal
import ssl
from http.client import HTTPSConnection
from pathlib import Path

from running import Server, empty_server, need, passes, wait_for


def make_certificate(folder: Path, name: str) -> bytes:
    """Writes `tls.crt` and `tls.key`, and gives the certificate as DER."""
    make = [need(shutil.which("openssl"), "openssl"), "req", "-x509", "-nodes", "-newkey", "ec"]
    make += ["-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}"]
    passes(*make, "-keyout", "tls.key", "-out", "tls.crt", cwd=folder)
    return ssl.PEM_cert_to_DER_cert((folder / "tls.crt").read_text())


def hang_up(server: Server) -> dict[str, str]:
    """Sends SIGHUP, and gives each message that it logs with its cause. The certificate's comes last."""
    start = len(server.log.read_text())
    server.process.send_signal(signal.SIGHUP)

    def logged() -> list[dict[str, str]] | None:
        text = server.log.read_text()[start:]
        is_done = text.endswith("\n") and 'certificate"' in text
        return [json.loads(line) for line in text.splitlines()] if is_done else None

    return {line["message"]: line.get("cause", "") for line in wait_for("the reload", logged)}


def status(connection: HTTPSConnection, key: str, method: str = "GET") -> int:
    connection.request(method, "/v1/collections/none", headers={"api-key": key})
    with connection.getresponse() as reply:
        reply.read()
        return reply.status


def test_sighup_replaces_keys_and_certificate_unless_a_file_is_bad(tmp_path: Path) -> None:
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.check_hostname, trust.verify_mode = False, ssl.CERT_NONE
    writers, readers = tmp_path / "writers", tmp_path / "readers"
    writers.write_text("old\n")
    readers.write_text("old-reader\n")
    first = make_certificate(tmp_path, "first")
    options = [f"--api-key-file={writers}", f"--read-only-api-key-file={readers}", "--api-key=flag"]
    options += [f"--tls-cert={tmp_path}/tls.crt", f"--tls-key={tmp_path}/tls.key"]
    with empty_server(tmp_path, *options, tls=trust) as server, contextlib.ExitStack() as stack:
        connection = stack.enter_context(contextlib.closing(HTTPSConnection(server.http, context=trust)))

        def certificates() -> set[bytes]:
            ports = [int(address.rpartition(":")[2]) for address in (server.http, server.grpc)]
            return {
                ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(("127.0.0.1", port))) for port in ports
            }

        def statuses() -> list[int]:
            return [
                status(connection, key, "DELETE")
                for key in ("old", "old-reader", "new", "new-reader", "flag")
            ]

        assert (statuses(), certificates()) == ([404, 403, 401, 401, 404], {first})
        writers.write_text("new\n")
        readers.write_text("new-reader\n")
        second = make_certificate(tmp_path, "second")
        assert hang_up(server).keys() >= {"reloaded the keys", "reloaded the certificate"}
        assert (statuses(), certificates()) == ([401, 401, 404, 403, 404], {second})

        writers.write_text("old\n")
        readers.write_text("")
        (tmp_path / "tls.key").write_text("secret, but no key")
        causes = hang_up(server)
        assert "readers (--read-only-api-key-file): it holds no key" in causes["kept the old keys"]
        assert "tls.key (--tls-key)" in causes["kept the old certificate"]
        assert (statuses(), certificates()) == ([401, 401, 404, 403, 404], {second})
        assert connection.sock.getpeercert(binary_form=True) == first, "the open connection went on"
        assert "secret" not in server.log.read_text()

        third = make_certificate(tmp_path, "third")
        wait_for("the certificate, with no signal", lambda: certificates() == {third})
