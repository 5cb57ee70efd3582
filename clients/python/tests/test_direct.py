"""The client's own HTTP/2, which the other tests of a blocking search use too."""

import socket
import string

import numpy as np
import pytest
from servers import refused

import truenear


def test_an_error_keeps_every_character(client):
    for name in string.ascii_letters + string.digits, string.punctuation.replace("/", ""), "ünï 語":
        with pytest.raises(truenear.NotFoundError) as usual:
            client.collection(name).count()
        with refused(truenear.NotFoundError, "collection_not_found") as direct:
            client.collection(name).search([1])
        assert direct.value.message == usual.value.message and name[:5] in direct.value.message


def test_requests_past_the_windows_and_early_refusals_leave_the_connection_sound(server, name):
    queries = np.ones((700, 16_384), np.float32)
    with server.client() as client, server.client(api_key="k" * 1000) as stranger:
        docs = client.create_collection(name, 16_384, "dot")
        for _ in range(2):
            with refused(truenear.AccessError, "unauthenticated"):
                stranger.collection(name).search(queries)
            with refused(truenear.InvalidRequestError, "too_large"):
                docs.search(queries[0], exclude=np.arange(9_000_000))
            assert docs.search(queries).counts.tolist() == [0] * 700


def test_a_server_that_never_answers_meets_the_timeout(connect):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        docs = connect(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.1).collection("docs")
        for rows in 1, 2000:
            with refused(truenear.DeadlineExceededError, "deadline_exceeded"):
                docs.search(np.ones((rows, 768)))
