"""Pages of apps that take themselves to be at /."""

import re

import pytest

from labpod_spawner.workspace.server_extension.app_pages import Prefix

PREFIX = Prefix("/lab/user/zo%C3%AB@x/", "/lab/hub/", "8050")
BELOW = "/lab/user/zo%C3%AB@x/proxy/8050"
OUR_SCRIPT = re.compile(rb"<script src=[^>]*below-prefix.js[^>]*></script>")


@pytest.mark.parametrize(
    "page",
    [
        '<a href="{}/">home</a><IMG alt=x SRC={}/é.png>',
        "<form\naction = '{}/send?to=/b'>",
        '<script src="{}/app.js">let tag = \'<img src="/in-code">\'</script><link href="{}/a.css">',
        '<!-- <a href="/old"> --><textarea><a href="/typed"></textarea> href="/in-text"',
        '<a href="//elsewhere.example/a"><a href="relative"><a href="https://elsewhere.example/">',
        '<a href="/lab/hub/home"><a href="/lab/user/zoë%40x/proxy/8050/a"><a data-href="/own">',
        '<script><a href="/never-closed">',
    ],
)
def test_only_addresses_that_would_miss_the_app_are_moved(page):
    found, count = OUR_SCRIPT.subn(b"", PREFIX.page(page.replace("{}", "").encode()))
    assert (found.decode(), count) == (page.replace("{}", BELOW), 1)


@pytest.mark.parametrize(
    ("opening", "rest"),
    [
        ("\ufeff<!-- made -->\n<!DOCTYPE html>\n<html lang=en><head>", "<script>first()</script>"),
        ("", "<header>No head</header>"),
    ],
)
def test_our_script_comes_after_the_doctype_and_before_the_apps_own(opening, rest):
    assert OUR_SCRIPT.split(PREFIX.page((opening + rest).encode())) == [opening.encode(), rest.encode()]


def test_a_page_in_utf_16_is_left_whole():
    assert PREFIX.page(page := "<p>Report</p>".encode("utf-16")) == page
