"""The service's routes, beside a Hub that knows one login and hangs up on every other call."""

import asyncio

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from jupyterhub.httpclient import JupyterHubHTTPClient
from tornado.httpserver import HTTPServer
from tornado.testing import bind_unused_port

from labpod_spawner.core.limits.policy import Policy
from labpod_spawner.core.placement.grant import Defaults
from labpod_spawner.hub.service_settings import ServiceSettings
from labpod_spawner.scheduling.estimator import Estimator
from labpod_spawner.service.app import Parts, make_app
from labpod_spawner.service.logins import Logins

# Only the Hub can tell who is in the group.
LOGIN = {"kind": "user", "name": "ann", "groups": [], "scopes": ["access:services", "read:servers!group=lab"]}


async def dying_hub(request):
    if request.path == "/hub/api/user" and request.headers["Authorization"] == "token known":
        return web.json_response(LOGIN)
    request.transport.close()
    return web.Response()


async def call(folder, method, path, token):
    settings = ServiceSettings(policy=Policy(), defaults=Defaults("lab", 1000), state_dir=folder)
    async with RawTestServer(dying_hub) as hub:
        api_url = str(hub.make_url("/hub/api"))
        logins = Logins(dict, api_url=api_url, api_token="ours", access_scopes={"access:services"})
        listening, port = bind_unused_port()
        service = HTTPServer(
            make_app(
                Parts(None, None, None, None, None, logins, Estimator(None, None), None, None), settings, "/"
            )
        )
        service.add_socket(listening)
        url, headers = f"http://127.0.0.1:{port}/services/labpod/{path}", {"Authorization": f"token {token}"}
        try:
            async with aiohttp.request(method, url, headers=headers) as answer:
                return answer.status, answer.content_type, await answer.text()
        finally:
            service.stop()
            await JupyterHubHTTPClient.loop_instance().close()


@pytest.mark.parametrize(
    ("method", "path", "token", "kind"),
    [
        ("GET", "api/workspaces/bob", "known", "application/json"),
        ("GET", "workspaces/bob", "known", "text/html"),
        ("GET", "api/gpus", "unchecked", "application/json"),
        ("POST", "api/keep/ann", "unchecked", "application/json"),
        ("GET", "jobs", "unchecked", "text/html"),
    ],
)
def test_a_route_that_cannot_reach_the_hub_says_so(tmp_path, method, path, token, kind):
    status, found_kind, text = asyncio.run(call(tmp_path, method, path, token))
    assert (status, found_kind) == (503, kind)
    assert "The Hub is not answering. Try again in a moment." in text
