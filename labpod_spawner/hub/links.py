"""Where the service's pages are."""

from urllib.parse import quote

SERVICE_NAME = "labpod"
ACCESS_SCOPE = f"access:services!service={SERVICE_NAME}"


def workspace_path(user: str, server: str) -> str:
    """USER or USER/SERVER, as the Hub's and the service's routes both end."""
    return "/".join(quote(part, safe="@~") for part in (user, server) if part)


def service_url(base_url: str) -> str:
    return f"{base_url}services/{SERVICE_NAME}/"


def detail_url(base_url: str, user: str, server: str) -> str:
    return f"{service_url(base_url)}workspaces/{workspace_path(user, server)}"


def safe_start_url(base_url: str, user: str, server: str) -> str:
    """With an option in its query, the Hub's spawn page starts at once."""
    return f"{base_url}hub/spawn/{workspace_path(user, server)}?opt-safe_mode=true"
