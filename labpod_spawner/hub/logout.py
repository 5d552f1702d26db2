"""Lets `labpod logout` revoke its own token. The Hub's own route needs a scope with which a token could make others."""

from jupyterhub.apihandlers.base import APIHandler
from tornado.web import HTTPError

from ..workspace.laptop import TOKEN_NOTE


class LogoutHandler(APIHandler):
    """The route at which a token that `labpod login` made ends itself."""

    def delete(self) -> None:
        """Revokes the token that the call came with."""
        if (token := self.get_token()) is None:
            raise HTTPError(403, "The Hub does not know this token.")
        if not (token.note or "").startswith(TOKEN_NOTE):
            raise HTTPError(409, "It was not made by labpod login, so it may have other uses.")
        self.db.delete(token)
        self.db.commit()
        self.set_status(204)
