import re
import stat
import subprocess
import sys

import httpx
import pytest

from auxreward import RewardClient, access
from auxreward.errors import AuxRewardError, RefusedError
from auxreward.launch import local_server

from .models import NPY, model_file, npy, stacks, stock


@pytest.mark.parametrize("authorization", [None, "Bearer", "Bearer wrong", "Basic {token}", "Bearer {token}x"])
def test_no_route_changes_anything_without_the_token(server, http, three_versions, authorization):
    before = http.get("/models").json()
    headers = {"authorization": authorization.format(token=server.token)} if authorization else {}
    writes = [
        (method, route.format(name=three_versions, number=2, alias="live"))
        for route, operations in http.get("/openapi.json").json()["paths"].items()
        for method in operations
        if method != "get" and not route.endswith(("/reward", "/q", "/infer"))
    ]
    assert len(writes) == 4
    for method, path in writes:
        assert http.request(method, path, json={"version": 2}, headers=headers).status_code == 401
    assert http.get("/models").json() == before
    assert server.token not in server.log.read_text()


@pytest.mark.parametrize(
    "host", ["localhost:9", "LOCALHOST", "127.0.0.1:8000", "[::1]:8000", "192.0.2.7", "lab-box:80"]
)
def test_addresses_localhost_and_allowed_names_pass(http, host):
    assert http.get("/models", headers={"host": host}).is_success


@pytest.mark.parametrize("host", ["rebound.example", "localhost.example:8000", "127.0.0.1.example"])
def test_another_host_name_is_refused_with_the_mend(http, host):
    reply = http.get("/models", headers={"host": host})
    assert reply.status_code == 403
    assert f"--allowed-host {host.partition(':')[0]}" in reply.json()["error"]


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://page.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"},
    ],
)
def test_a_page_from_another_origin_cannot_use_the_server(http, headers):
    assert http.get("/models", headers=headers).status_code == 403
    assert http.post("/q", content=npy(stacks(1)), headers=NPY | headers).status_code == 403


def test_the_servers_own_pages_and_links_to_them_work(server, http):
    assert http.post("/q", content=npy(stacks(1)), headers=NPY | {"origin": server.url}).is_success
    assert http.get("/docs", headers={"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}).is_success


def test_the_docs_page_loads_nothing_from_elsewhere(http):
    sources = re.findall(r'(?:src|href)="([^"]+)"', http.get("/docs").text)
    assert sources
    assert all(source.startswith("/docs/") and http.get(source).is_success for source in sources)


def test_a_private_server_wants_the_token_for_reads_but_not_for_health(tmp_path):
    stock(tmp_path, breakout=[model_file(1)])
    with local_server(tmp_path, "--private") as server, httpx.Client(base_url=server.url, trust_env=False) as http:
        for path in ("/models", "/models/breakout/versions/1", "/metrics", "/v2/models/breakout"):
            assert http.get(path).status_code == 401
        assert http.get("/readyz").json() == {"status": "ready", "device": "cpu"}
        with RewardClient(server.url) as stranger, pytest.raises(RefusedError, match="needs the token"):
            stranger.rewards(stacks(1))
        with RewardClient(server.url, token=server.token) as owner:
            assert owner.rewards(stacks(1)).ref == "breakout@1"


def test_with_no_token_set_the_server_makes_a_private_one_that_the_client_finds(tmp_path):
    stock(tmp_path / "store", breakout=[model_file(1), model_file(2)])
    command = [sys.executable, "-m", "auxreward", "serve", "--store", tmp_path / "store", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with RewardClient(url) as client:
                assert client.promote("breakout@2").version == 2
        finally:
            process.terminate()
        assert access.server_token() not in "".join(process.communicate())
    assert url.startswith("http://127.0.0.1:")
    assert stat.S_IMODE(access.token_file().stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("http://127.0.0.1:8000", True),
        ("http://localhost:8000", True),
        ("http://[::1]:8000", True),
        ("http://192.0.2.7:8000", False),
        ("http://localhost.example", False),
    ],
)
def test_the_token_file_goes_to_loopback_urls_only(url, sent):
    token, seen = access.server_token(), []

    def refuse(request):
        seen.append(request.headers.get("authorization"))
        return httpx.Response(401, json={"error": "no"})

    with RewardClient(url, transport=httpx.MockTransport(refuse)) as client:
        for call in (lambda: client.rollback("breakout"), client.models):
            with pytest.raises(RefusedError):
                call()
    bearer = f"Bearer {token}" if sent else None
    assert seen == [bearer, None, bearer]  # A read carries it only once the server has asked.


def test_a_proxy_in_the_environment_never_sees_loopback_calls(server, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", server.url)
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.delenv("no_proxy", raising=False)
    with RewardClient(server.url) as client:
        assert client._pool._mounts == {}
        assert client.resolve("breakout").version == 1


def test_a_malformed_token_is_not_quoted_in_the_error():
    with pytest.raises(AuxRewardError) as caught:
        RewardClient(token="secret\nmore")
    assert "secret" not in str(caught.value)
