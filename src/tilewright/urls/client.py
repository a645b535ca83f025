"""Connections to buckets and web servers, and the wording of their failures."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

from tilewright.errors import RequestError, TilewrightError, install_command

CHANGED = "changed while it was in use. Run the same command again."

_RETRIES = 8
_TIMEOUT = timedelta(minutes=2)
# Snakemake's S3 plugin passes its settings on under these names.
_PLUGIN_PREFIX = "SNAKEMAKE_STORAGE_S3_"
_PLUGIN_SETTINGS = {
    "ENDPOINT_URL": "endpoint",
    "ACCESS_KEY": "access_key_id",
    "SECRET_KEY": "secret_access_key",
    "TOKEN": "session_token",
    "REGION": "region",
}
_PLUGIN_REGION = "us-east-1"
_STATUS = re.compile(r"status code: (\d{3}[A-Za-z ]*)")
_CAUSES = {
    "RangeNotSupported|NotPartial": "the server does not serve ranges",
    "MissingContentLength": "the server does not state a size",
    "(?i)certificate": "the server's certificate is not trusted",
    "(?i)timed ?out": "it timed out",
}


def client_for(scheme: str, host: str) -> Any:
    """An obstore store. A forked process cannot use its parent's connections."""
    return _client(scheme, host, os.getpid())


@cache
def _client(scheme: str, host: str, process: int) -> Any:
    try:
        from obstore.store import GCSStore, HTTPStore, S3Store

        options: dict[str, Any] = {
            "client_options": {"allow_http": scheme != "https", "timeout": _TIMEOUT},
            "retry_config": {"max_retries": _RETRIES},
        }
        if scheme == "s3":
            return S3Store(host, **_s3_settings(), **options)
        return GCSStore(host, **options) if scheme == "gs" else HTTPStore(f"{scheme}://{host}", **options)
    except ImportError:
        raise TilewrightError(
            f"{scheme}://{host}: URLs need the `cloud` extra. Run `{install_command('cloud')}`."
        ) from None


def _s3_settings() -> dict[str, Any]:
    """The plugin's settings come first. Then AWS's own apply, as boto3 finds them for the plugin."""
    given = {name: os.environ.get(_PLUGIN_PREFIX + key) for key, name in _PLUGIN_SETTINGS.items()}
    # The plugin always states a region, and follows a redirection if that is wrong. obstore does not.
    settings: dict[str, Any] = {
        key: value for key, value in given.items() if value not in (None, _PLUGIN_REGION)
    }
    if "access_key_id" in settings or "AWS_ACCESS_KEY_ID" in os.environ:
        return settings
    import boto3
    from obstore.auth.boto3 import Boto3CredentialProvider

    session = boto3.Session()
    settings = {"endpoint": session.client("s3").meta.endpoint_url} | settings
    if session.get_credentials() is None:
        return settings | {"skip_signature": True}
    return settings | {"credential_provider": Boto3CredentialProvider(session)}


@contextmanager
def explained(url: object, action: str) -> Iterator[None]:
    """Only a missing object raises OSError."""
    try:
        yield
    except Exception as error:
        if isinstance(error, FileNotFoundError) or _status(error).startswith("404"):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(url)) from None
        if isinstance(error, TilewrightError):
            raise
        raise request_error(url, action, error) from None


def request_error(url: object, action: str, error: Exception) -> RequestError:
    """The server's own words are left out, as they may quote a key."""
    return RequestError(f"{url}: {_describe(error, action)}")


def _status(error: Exception) -> str:
    return found[1].strip() if (found := _STATUS.search(str(error))) else ""


def _describe(error: Exception, action: str) -> str:
    kind, status = type(error).__name__, _status(error)
    if kind in ("PreconditionError", "AlreadyExistsError"):
        return CHANGED
    if kind in ("PermissionDeniedError", "UnauthenticatedError") or status.startswith(("401", "403")):
        return (
            f"cannot be {action} ({status or 'access is denied'}). Check the credentials and what they allow."
        )
    causes = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, str(error)))
    cause = status or next(causes, "there is no answer" if kind == "GenericError" else kind)
    tries = (
        f", after {int(found[1]) + 1} tries"
        if (found := re.search(r"after (\d+) retries", str(error)))
        else ""
    )
    return (
        f"cannot be {action} ({cause}{tries}). Check the address, the region and the network, then run the "
        "same command again."
    )
