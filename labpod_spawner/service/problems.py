"""The errors that a route answers with."""

from tornado.web import HTTPError


class Problem(HTTPError):
    """An error whose message is shown to the caller. `figures` join it in JSON."""

    def __init__(self, status_code: int, message: str, detail: str = "", **figures: object) -> None:
        super().__init__(status_code, "%s", detail or message)
        self.message = message
        self.figures = figures


class HubDown(Problem):
    """A call to the Hub failed, as while it restarts."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(503, "The Hub is not answering. Try again in a moment.", f"The Hub failed: {cause}")
