"""Pipes into a pod, through the real client library, against a server that speaks as the apiserver does."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from kubernetes_asyncio.client import Configuration

from labpod_spawner.core.errors import Unavailable
from labpod_spawner.engines.kube import pipes
from labpod_spawner.hub.service_settings import ClusterSettings

SETTINGS = ClusterSettings(namespace="lab", node_selector={}, connection={})


async def echo_once(request):
    if request.match_info["pod"] == "forbidden":
        raise web.HTTPForbidden
    line = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
    await line.prepare(request)
    given = await line.receive_bytes()
    command = "|".join(request.query.getall("command")).encode()
    for message in (b"\1", b"\2warned", b"\1" + given, b"\1" + command, b'\3{"status": "Success"}'):
        await line.send_bytes(message)
    await line.close()
    return line


@pytest.fixture(autouse=True)
async def _apiserver(monkeypatch):
    app = web.Application()
    app.router.add_get("/api/v1/namespaces/lab/pods/{pod}/exec", echo_once)
    async with TestServer(app) as server:
        monkeypatch.setattr(pipes, "load_config", lambda: None)
        monkeypatch.setattr(Configuration, "_default", Configuration(f"http://127.0.0.1:{server.port}"))
        yield


def pod(name):
    return {"metadata": {"name": name, "namespace": "lab"}}


async def test_input_output_and_errors_each_have_their_stream():
    async with pipes.open_pipe(SETTINGS, pod("job"), ("python3", "a b&c")) as pipe:
        await pipe.write(b"\xff")
        assert [await pipe.read() for _ in range(3)] == [b"\0\xff", b"python3|a b&c", b""]
        assert pipe.errors == b"warned"
        await pipe.write(b"too late")


async def test_a_missing_right_is_named():
    with pytest.raises(Unavailable, match="pods/exec"):
        async with pipes.open_pipe(SETTINGS, pod("forbidden"), ["true"]):
            pass
