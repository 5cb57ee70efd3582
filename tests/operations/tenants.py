"""Tokens that are made without the server's library, and one way to call any REST route or gRPC method."""

import base64
import functools
import hmac
import http.client
import json
import tempfile
from pathlib import Path

import grpc
import qdrant_client.grpc  # noqa: F401 (it adds Qdrant's services to the default pool)
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from grpc_tools import protoc
from running import PATIENCE_SECONDS, ROOT, WRITER

HTTP_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNIMPLEMENTED": 501,
}


def token(claims, key=WRITER, algorithm="HS256", digest="sha256"):
    def text(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    signed = ".".join(text(json.dumps(part).encode()) for part in [{"alg": algorithm, "typ": "JWT"}, claims])
    return f"{signed}.{text(hmac.digest(key.encode(), signed.encode(), digest))}"


def grant(collection="docs", access="rw", **payload):
    return {"collection": collection, "access": access} | ({"payload": payload} if payload else {})


@functools.cache
def native_pool():
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "descriptors"
        options = [f"-I{ROOT / 'proto'}", "--include_imports", f"-o{out}"]
        assert protoc.main(["protoc", *options, "truenear/v1/truenear.proto"]) == 0
        pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file:
            pool.Add(file)
    return pool


class Client:
    """Calls a server with one key or token."""

    def __init__(self, server, key):
        self.server, self.key = server, key

    def call(self, route, body=None):
        """`route` is "METHOD /path" or "/Service/Method". Gives an HTTP status, and the reply."""
        if not route.startswith("/"):
            return self.rest(*route.split(" "), body)
        try:
            return 200, list(self.stream(route, [body or {}]))
        except grpc.RpcError as error:
            return HTTP_STATUSES.get(error.code().name, 500), error.details()

    def ok(self, route, body=None):
        status, reply = self.call(route, body)
        assert status == 200, f"{route}: {reply}"
        return reply

    def rest(self, method, path, body):
        connection = http.client.HTTPConnection(self.server.http, timeout=PATIENCE_SECONDS)
        try:
            connection.request(
                method, path, None if body is None else json.dumps(body), {"api-key": self.key}
            )
            reply = connection.getresponse()
            data = reply.read()
        finally:
            connection.close()
        return reply.status, json.loads(data) if reply.headers["content-type"] == "application/json" else data

    def stream(self, path, bodies):
        """Every kind of call is a stream of messages on the wire. Health's and reflection's stay as bytes."""
        service, method = path[1:].split("/")
        write, read = lambda body: body or b"", bytes
        if not service.startswith("grpc."):
            pool = native_pool() if service.startswith("truenear.") else descriptor_pool.Default()
            found = pool.FindServiceByName(service).methods_by_name[method]
            request, reply = map(message_factory.GetMessageClass, (found.input_type, found.output_type))

            def write(body):
                return json_format.ParseDict(body, request()).SerializeToString()

            def read(data):
                return json_format.MessageToDict(reply.FromString(data), preserving_proto_field_name=True)

        with grpc.insecure_channel(self.server.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
            metadata = [("authorization", f"Bearer {self.key}")]
            # A list is written first, so that a mistake in a test is not reported as a cancelled call.
            messages = iter([*map(write, bodies)]) if isinstance(bodies, list) else map(write, bodies)
            for data in channel.stream_stream(path)(messages, PATIENCE_SECONDS, metadata):
                yield read(data)
                if method == "Watch":
                    return
