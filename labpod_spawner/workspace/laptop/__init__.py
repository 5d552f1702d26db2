"""What the `labpod` command has only on a user's own computer. No container gets this folder.

It and all that `workspace.command` imports must load on macOS and Windows, with the standard library alone.
"""

# The tokens that `labpod login` makes have a note that begins so. Only those can revoke themselves, at this route.
TOKEN_NOTE = "labpod on "
LOGOUT_PATH = "labpod-login"
