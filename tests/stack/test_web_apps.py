"""Web apps, opened by the link on the workspace's page."""

import hashlib
import re
import shlex
from pathlib import Path

import psutil
import pytest
import requests
from playwright.sync_api import expect

from ..conftest import real_packages
from .harness import Demo, Hub, wait_for

LARGE_MB = 200
# The browser itself takes any name below localhost for loopback. To an app it is a stranger's, as a lab's hub is.
HUB_NAME = "hub.localhost"
MANUAL = Path(__file__).parents[2] / "docs/ssh.md"
MLFLOW_RUN = """
import mlflow
mlflow.set_tracking_uri("http://localhost:5000")
with mlflow.start_run(run_name="brave-otter"): mlflow.log_metric("loss", 0.25)
"""
DASH = """
from dash import Dash, Input, Output, dcc, html
app = Dash(__name__)
graph = dcc.Graph(figure={"data": [{"y": [1, 2]}], "layout": {"title": {"text": "Loss"}}})
app.layout = [dcc.Input(id="name"), html.P(id="said"), html.Img(src="/assets/dot.svg"), graph]
app.callback(Output("said", "children"), Input("name", "value"))(lambda name: f"Hello {name}")
app.run()
"""
DASH_PAGES = """
import dash
from dash import dcc, html
app = dash.Dash(__name__, use_pages=True, pages_folder="")
dash.register_page("home", path="/", layout=dcc.Link("To the results", href=dash.get_relative_path("/results")))
dash.register_page("results", path="/results", layout=html.P("All is well"))
app.run()
"""
DASK = """
import time
from distributed import Client
client = Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:8787")
kept = client.submit(sum, [1, 2], key="my_sum")
time.sleep(9999)
"""
GRADIO = """
import gradio
def greet(name):
    open("greeting.txt", "w").write(f"Hello {name}")
    return f"Hello {name}", "greeting.txt"
gradio.Interface(greet, "text", ["text", "file"], analytics_enabled=False).launch()
"""
STREAMLIT = """
import streamlit
if sent := streamlit.file_uploader("Data"): streamlit.write(f"It has {len(sent.read())} bytes")
"""


@pytest.fixture
def opened(log_in):
    """Follows the page's link to a port."""

    def open_app(hub, user, port):
        page = log_in(hub, user)
        page.goto(f"services/labpod/workspaces/{user}")
        with page.expect_popup() as popup:
            page.get_by_text(f"Open {port}").click()
        return popup.value

    return open_app


def test_an_app_at_the_root_works_below_the_prefix_and_large_files_pass_both_ways(hub, opened):
    hub.start(user := hub.add_user(), {"gpu_mode": "none"})
    app = hub.popen(user, "python3", "/opt/programs/web_app.py")
    assert app.stdout.readline() == "up\n"

    def ask(method, path, **options):
        return hub.request(method, f"/user/{user}/proxy/{path}", **options)

    for port in (7000, 7001):
        page = opened(hub, user, port)
        expect(page.locator("li")).to_have_count(6)
        ways = {"event", "fetch", "request", "script", "websocket", "xhr"}
        assert set(page.locator("li").all_inner_texts()) == ways
        page.get_by_text("Next").click()
        expect(page.locator("body")).to_have_text("/echo?arrived")
        assert page.url == f"{hub.url}/user/{user}/proxy/{port}/echo?arrived"
        assert app.stdout.readline() == "left\n"
        for origin in ("http://elsewhere.example", "null"):
            assert ask("POST", f"{port}/echo", headers={"Origin": origin}).status_code == 403
    assert ask("GET", "7000/echo/a%2Fb%20c?d=%26").text == "/echo/a%2Fb%20c?d=%26"
    assert ask("GET", "absolute/7000/echo").status_code == 404
    assert ask("POST", "7000/echo", data=iter([b"in ", b"pieces"])).text == "in pieces"
    assert "No web app answers on port 7002" in ask("GET", "7002/").text
    # Asked directly, since the Hub's proxy leaves its own client waiting when a line breaks.
    direct = Hub(hub.api("GET", "proxy")[f"/user/{user}/"]["target"], hub.token, None)
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        direct.request("GET", f"/user/{user}/proxy/7000/crash")
    stranger = hub.token_of(hub.add_user())
    assert ask("PUT", "7000/upload", token=stranger, data=b"mine", allow_redirects=False).status_code == 403

    (server,) = (
        each
        for each in psutil.Process(hub.inspect(user)["State"]["Pid"]).children(recursive=True)
        if each.name().startswith("jupyterhub-")
    )

    def peak_mb():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) / 1024

    make = f"import random; open('large', 'wb').write(random.Random(1).randbytes(2**20 + 1) * {LARGE_MB})"
    hub.python(user, make)
    hub.popen(user, "python3", "-m", "http.server", "-b", "127.0.0.1", "8000")
    wait_for(lambda: ask("HEAD", "8000/large").ok)
    before_mb, page = peak_mb(), opened(hub, user, 8000)
    with page.expect_download() as download:
        page.get_by_text("large").click()
    with open(download.value.path(), "rb") as file:
        digest = hashlib.file_digest(file, "sha1").hexdigest()
        file.seek(0)
        assert ask("PUT", "7001/upload", data=file).text == digest
    assert (
        hub.python(user, "import hashlib; print(hashlib.sha1(open('large', 'rb').read()).hexdigest())")
        == digest
    )
    assert peak_mb() - before_mb < LARGE_MB / 10
    hub.run(user, "rm", "large")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A hub with a name of its own, and a user's workspace that has the real apps."""
    config = f"c.LabPodSpawner.data_mounts[{str(real_packages('apps'))!r}] = '/opt/apps'"
    with Demo(tmp_path_factory.mktemp("apps"), config=config) as demo:
        yield demo


@pytest.fixture
def run_app(lab, opened):
    """Runs a command line beside an app.py in a new workspace, and opens its port's link."""
    lab.start(user := lab.add_user(), {"gpu_mode": "none"})
    address = lab.url

    def run(line, port, code="", then=""):
        def shell(line):
            return ["env", "PYTHONPATH=/opt/apps", "sh", "-c", f"PATH=$PATH:/opt/apps/bin; {line}"]

        lab.python(user, f"open('app.py', 'w').write({code!r})")
        app = lab.popen(user, *shell(f"{line} >app.log 2>&1"))

        def answers():
            assert app.poll() is None, lab.run(user, "cat", "app.log")
            return lab.request("GET", f"/user/{user}/proxy/{port}/").status_code != 502

        wait_for(answers, 600)
        lab.run(user, *shell(f"python3 -c {shlex.quote(then)}"))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(lab, "url", address.replace("127.0.0.1", HUB_NAME))
            return opened(lab, user, port)

    yield run
    lab.stop_everything()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_mlflow_lists_its_runs(run_app):
    page = run_app("python3 -m mlflow ui --workers 1", 5000, then=MLFLOW_RUN)
    expect(page.get_by_text("Default").first).to_be_visible()
    page.goto(f"{page.url.partition('#')[0]}#/experiments/0/runs")
    # The page asks for these by POST, whose Origin MLflow checks too.
    expect(page.get_by_text("brave-otter")).to_be_visible()


@pytest.mark.slow
def test_dash_draws_and_answers(run_app):
    picture = """echo '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>' >assets/dot.svg"""
    page = run_app(f"mkdir assets; {picture}; python3 app.py", 8050, DASH)
    page.fill("input", "Ann")
    expect(page.locator("#said")).to_have_text("Hello Ann")
    expect(page.locator(".gtitle")).to_have_text("Loss")
    expect(page.locator("img")).to_have_js_property("naturalWidth", 9)


@pytest.mark.slow
def test_dash_with_several_pages_works_by_the_recipe(run_app):
    page = run_app(re.search(r"^DASH_.*", MANUAL.read_text(), re.M)[0], 8050, DASH_PAGES)
    page.get_by_text("To the results").click()
    expect(page.get_by_text("All is well")).to_be_visible()
    page.reload()
    expect(page.get_by_text("All is well")).to_be_visible()


@pytest.mark.slow
def test_dasks_dashboard_shows_live_figures(run_app):
    page = run_app("python3 app.py", 8787, DASK)
    # Bokeh draws nothing until its websocket has brought the figures.
    expect(page.locator("canvas").first).to_be_visible()
    page.get_by_role("link", name="Workers").first.click()
    expect(page.get_by_text("Total (1)").first).to_be_visible()


@pytest.mark.slow
@pytest.mark.parametrize("told", ["", 'GRADIO_ROOT_PATH="${JUPYTERHUB_SERVICE_PREFIX}proxy/7860"'])
def test_gradio_answers_and_gives_its_file(run_app, told):
    page = run_app(f"{told} python3 app.py", 7860, GRADIO)
    page.get_by_label("name").fill("Ann")
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_label("output 0")).to_have_value("Hello Ann")
    with page.expect_download() as download:
        page.locator("a[download]").first.click()
    assert Path(download.value.path()).read_text() == "Hello Ann"


@pytest.mark.slow
def test_streamlit_takes_an_upload(run_app):
    flags = "--server.headless true --server.address 127.0.0.1 --browser.gatherUsageStats false"
    page = run_app(f"python3 -m streamlit run app.py {flags} --global.developmentMode false", 8501, STREAMLIT)
    page.set_input_files(
        "input[type=file]", {"name": "a.csv", "mimeType": "text/csv", "buffer": bytes(3_000_000)}
    )
    expect(page.get_by_text("It has 3000000 bytes")).to_be_visible()
