"""Answers an ssh client whose workspace is not running. With no route to it, the proxy sends the client to the Hub."""

from ..workspace.server_extension.ssh_refusal import SSH_PATH, SshRefusal, ask_service
from .links import SERVICE_NAME, workspace_path

# Below the Hub's base URL: a user, and perhaps a server.
PATTERN = rf"user/([^/]+)/(?:([^/]+)/)?{SSH_PATH}"


class NotRunningHandler(SshRefusal):
    """Has no rights of its own. The service checks the client's token, and words the reason."""

    async def reason(self, *names: str) -> str:
        """Returns why the client did not reach its workspace."""
        service, path = self.settings["services"][SERVICE_NAME], workspace_path(names[0], names[1] or "")
        url = f"{service.url}{service.prefix}api/ssh-login/{path}"
        return str((await ask_service(url, self.request.headers.get("Authorization", "")))[1]["message"])
