"""The meter's tests run on uvloop, as production does, against a real ledger and a scripted upstream."""

import shutil

import pytest
import uvloop

from tests.meter.rig import open_rig


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def rig(tmp_path, empty_ledger, monkeypatch, caplog):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    shutil.copy(empty_ledger, tmp_path / "ledger.db")
    async with open_rig(tmp_path) as rig:
        yield rig
    assert [record.getMessage() for record in caplog.get_records("call") if record.levelname == "ERROR"] == []


@pytest.fixture
async def secure_url(rig, tmp_path, monkeypatch):
    """The scripted upstream over TLS, with a certificate that SSL_CERT_FILE makes trusted."""
    url, authority = await rig.upstream.listen_securely()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    return url
