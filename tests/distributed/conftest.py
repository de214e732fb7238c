import pytest

from hosvd.distributed._clusters.central import CentralUnit


@pytest.fixture
def unsettled(monkeypatch):
    """The default start never counts as nearly converged, so the clusters run even on an easy tensor."""
    settled = CentralUnit._settled
    monkeypatch.setattr(CentralUnit, "_settled", lambda *arguments: (settled(*arguments)[0], False))
