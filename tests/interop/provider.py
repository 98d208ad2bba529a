"""The stand-in model at the providers' own addresses, where an agent behaves as it does in real use."""

import itertools
import os
import ssl
import subprocess
from contextlib import asynccontextmanager
from typing import NamedTuple

import trustme
from aiohttp import web

from supervisor.cli.try_out.stand_in.model import StandInModel
from tests.interop.user import User

HOSTS = ("api.anthropic.com", "api.openai.com")
FOUND = "What the search found."
_numbers = itertools.count(1)
# The mounts are seen only by the command, which then runs as a user who is not root.
_ENTER = """
mount --bind "$0/hosts" /etc/hosts
mount --bind "$0/passwd" /etc/passwd
exec unshare --map-user=1000 --map-group=1000 "$@"
"""


class Request(NamedTuple):
    """`call` is set for a model call."""

    method: str
    path: str
    headers: dict
    call: object = None


class Provider(StandInModel):
    """It takes an address in the tests' network namespace, and keeps every request that it gets."""

    def __init__(self):
        super().__init__()
        self.requests = []
        self._address = f"10.{os.getpid() // 256 % 256}.{os.getpid() % 256}.{next(_numbers)}"
        self._authority = trustme.CA()

    async def __aenter__(self):
        await super().__aenter__()
        subprocess.run(["ip", "address", "replace", self._address, "dev", "lo"], check=True)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._authority.issue_cert(*HOSTS).configure_cert(tls)
        await web.TCPSite(self._runner, self._address, 443, ssl_context=tls).start()
        return self

    @asynccontextmanager
    async def serving(self, name, folder):
        """Start, and give a user of the agent `name` who finds us. What the user leaves running is ended."""
        async with self:
            self.serve(user := User(name, folder, self))
            try:
                yield user
            finally:
                user.end_what_is_left()

    def serve(self, user):
        """Have the user's commands find us under the providers' names, with no setting of Tallygate's."""
        folder = user.folder
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{self._address} {' '.join(HOSTS)}\n")
        (folder / "passwd").write_text(f"user:x:1000:1000::{user.home}:/bin/bash\n")
        self._authority.cert_pem.write_to_path(folder / "ca.pem")
        user.prefix = ["unshare", "-rm", "sh", "-ec", _ENTER, str(folder)]
        user.environment |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(folder / "ca.pem"))
        user.environment["SHELL"] = "/bin/bash"
        user.settings = {"acp.handshake_timeout_ms": user.settings["acp.handshake_timeout_ms"]}

    async def _answer(self, request):
        await request.read()
        before = len(self.calls)
        if "Upgrade" in request.headers:
            response = web.Response(status=426)
        elif request.path.endswith("/alpha/search"):
            response = web.json_response({"output": FOUND})
        else:
            response = await super()._answer(request)
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.requests.append(Request(request.method, request.path, headers, *self.calls[before:]))
        return response
