import os
from pathlib import Path

import pytest
from support.servers import KEY, SECRET, S3Folder, gcs_account

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_collection_modifyitems(items):
    """The long runs of Snakemake go first, so that no core waits for them at the end."""
    items.sort(key=lambda item: item.path.parent.name != "workflow")


@pytest.fixture(scope="session")
def shared():
    """The reference data beside the checkout. CI must have it; elsewhere its tests skip."""
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the reference data in ../shared is absent")
    return SHARED


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    """No test finds its user's keys, or asks a default host or a metadata service."""
    endpoint = os.environ.get("WITH_S3", "http://127.0.0.1:1")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "GOOGLE_", "SNAKEMAKE_STORAGE_")):
                patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "GOOGLE_SERVICE_ACCOUNT_KEY": gcs_account("http://127.0.0.1:1"),
            "no_proxy": "127.0.0.1",
            "NO_PROXY": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def s3():
    if "WITH_S3" not in os.environ:
        pytest.fail("run this under scripts/with-s3")
    return S3Folder()
