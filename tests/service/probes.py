"""Ways to look at a server that the client hides: half-sent requests, and its metrics."""

import socket
from http.client import HTTPResponse

import httpx
from prometheus_client.parser import text_string_to_metric_families


def connect(server):
    return socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=20)


def begin(connection, length, body=b"", target="/reward?model=breakout", more=""):
    head = f"POST {target} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n{more}\r\n"
    connection.sendall(head.encode() + body)


def reply_on(connection):
    reply = HTTPResponse(connection)
    reply.begin()
    return reply


def metric(http, name, **labels):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return sum(s.value for f in families for s in f.samples if s.name == name and labels.items() <= s.labels.items())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
