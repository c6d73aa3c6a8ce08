"""The one S3 client. It finds its credentials and endpoint where the AWS command line does."""

import asyncio
import os
import random
import socket
import time
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import s3fs
from aiohttp import ClientError as BrokenTransfer
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, IncompleteReadError
from botocore.exceptions import ConnectionError as NoConnection
from fsspec.asyn import sync

from rsx_ray.errors import RsxError, StorageUnavailableError

PATIENCE_S = 30


class S3(s3fs.S3FileSystem):
    """Fails with `RsxError`, as fsspec takes an `OSError` in a glob for an empty folder."""

    retries = 2  # for a body that breaks off
    default_block_size = 8 * 2**20
    broken_transfers = (
        NoConnection,
        HTTPClientError,
        IncompleteReadError,
        BrokenTransfer,
        TimeoutError,
    )

    async def _call_s3(self, method: str, *args: Any, **request: Any) -> Any:
        """botocore's own retries end within a second, which is shorter than a server's restart."""
        deadline, pause_s = time.monotonic() + _patience_s(), 0.2
        while True:
            try:
                return await super()._call_s3(method, *args, **request)
            except FileNotFoundError:
                raise
            except Exception as error:
                left_s = deadline - time.monotonic()
                if left_s <= 0 or not self._is_outage(error):
                    key = request.get("Key") or request.get("Prefix", "")
                    # Not chained: the cause may quote an endpoint with a password.
                    path = f"s3://{request.get('Bucket')}/{key}".rstrip("/")
                    raise self.failure(path, error) from None
            await asyncio.sleep(min(pause_s * random.uniform(0.5, 1), left_s))
            pause_s = min(2 * pause_s, 10)

    def _is_outage(self, error: Exception) -> bool:
        code, status = _answer(error)
        passing = status >= 500 or status == 429 or code == "RequestTimeout"
        return passing or isinstance(error, self.broken_transfers)

    async def _mkdir(self, path: str, *args: Any, **kwargs: Any) -> None:
        """S3 needs no folders, and s3fs would create a bucket that it cannot see."""

    def failure(self, path: str, error: Exception) -> RsxError:
        """Names the machine, since each node of a cluster has its own settings."""
        cause = (getattr(error, "strerror", None) or str(error) or "timed out").rstrip(".")
        host = socket.gethostname()
        if _answer(error)[0] == "PreconditionFailed":
            return RsxError(f"{path}: was replaced while it was being read. Run again.")
        if self._is_outage(error):
            return StorageUnavailableError(
                f"{path}: S3 is unavailable from {host} ({cause}). Check the server and "
                "AWS_ENDPOINT_URL, then run the same command again to resume."
            )
        return RsxError(
            f"{path}: {cause}. Check the URL, and on {host} the credentials (AWS_ACCESS_KEY_ID "
            "and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE) and AWS_ENDPOINT_URL."
        )

    def gdal_options(self, path: str) -> dict[str, str]:
        """What makes GDAL's own /vsis3/ client, which VRTs may name, act as this one does."""
        try:
            return sync(self.loop, self._gdal_options)
        except (BotoCoreError, ClientError, ValueError) as error:
            raise self.failure(path, error) from None

    async def _gdal_options(self) -> dict[str, str]:
        client = (await self.set_session()).meta
        endpoint = urlsplit(client.endpoint_url)
        style = (client.config.s3 or {}).get("addressing_style")
        on_aws = (endpoint.hostname or "").endswith(".amazonaws.com")
        options = {
            "AWS_REGION": (client.region_name or "us-east-1").replace("aws-global", "us-east-1"),
            "AWS_S3_ENDPOINT": endpoint.netloc.rpartition("@")[2] + endpoint.path.rstrip("/"),
            "AWS_HTTPS": "YES" if endpoint.scheme == "https" else "NO",
        }
        if style == "path" or not (on_aws or style == "virtual"):
            options["AWS_VIRTUAL_HOSTING"] = "FALSE"
        if bundle := self.session.get_config_variable("ca_bundle"):
            options["CURL_CA_BUNDLE"] = bundle
        if not (credentials := await self.session.get_credentials()):
            return options | {"AWS_NO_SIGN_REQUEST": "YES"}
        keys = await credentials.get_frozen_credentials()
        return options | {
            "AWS_ACCESS_KEY_ID": keys.access_key,
            "AWS_SECRET_ACCESS_KEY": keys.secret_key,
            "AWS_SESSION_TOKEN": keys.token or "",
        }


def client() -> S3:
    """A new one whenever the AWS_ variables change. Pickled, it carries no credentials."""
    settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _client(os.getpid(), settings)


@lru_cache(maxsize=4)
def _client(_process: int, _settings: frozenset[tuple[str, str]]) -> S3:
    once = {"retries": {"total_max_attempts": 1}}
    # Other processes add files while a job runs, so listings must not be cached.
    return S3(use_listings_cache=False, skip_instance_cache=True, config_kwargs=once)


def _patience_s() -> int:
    text = os.environ.get("RSX_S3_PATIENCE_S", str(PATIENCE_S))
    if not text.isdecimal():
        raise RsxError(f"RSX_S3_PATIENCE_S is {text!r}. Give a whole number of seconds.")
    return int(text)


def _answer(error: Exception) -> tuple[str | None, int]:
    """The server's error code and HTTP status, if it gave any."""
    if not isinstance(error.__cause__, ClientError):
        return None, 0
    response = error.__cause__.response
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return response.get("Error", {}).get("Code"), status
