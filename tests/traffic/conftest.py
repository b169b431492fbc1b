import pytest

from tests.traffic.support import NETWORK, replay


@pytest.fixture
def network(tmp_path):
    """Write the tiny network, with some text replaced and some added."""

    def write(*changes, more=""):
        text = NETWORK
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        (path := tmp_path / "network.toml").write_text(text + more)
        return path

    return write


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    from emdi.synthetic.traffic import simulate

    simulate(folder := tmp_path_factory.mktemp("traffic") / "simulated", seed=201, days=2)
    return folder


@pytest.fixture(scope="session")
def replayed(simulated):
    return replay(simulated, None, out=simulated.with_name("replayed"))
