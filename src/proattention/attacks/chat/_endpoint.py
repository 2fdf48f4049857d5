"""A chat model behind an OpenAI-compatible address that the user names."""

import json
import math
import os
import time
import urllib.parse
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass

from ..._support.checks import check_count
from ..._support.errors import InputError
from ._protocol import Messages

LONGEST_RESPONSE = 2**20  # bytes
LONGEST_WAIT = 60.0  # seconds between tries
SHORTEST_KEY = 8  # a shorter one is a placeholder, and blanking it would mangle replies
_PASSING = (408, 409, 425, 429)  # besides the server's own errors, from 500
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HEADERS = {
    "Accept-Encoding": "identity",  # so that the limit on size holds
    "Content-Type": "application/json",
    "User-Agent": "proattention",
}
_HINTS = {
    400: "Check the model's name and max_tokens.",
    404: "Check the model's name, and the address, which usually ends in /v1.",
}


class _Passing(Exception):
    """A failure that another try may not meet."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        self.cause, self.wait = cause, wait


@dataclass(frozen=True)
class Endpoint:
    """A served chat model, as PAIR's attacker or as the judge.

    Args:
        url: The API's base address, such as "http://localhost:8000/v1".
        model: The model's name there.
        key_variable: The environment variable that holds the API key, if the server needs one.
            It is read for each request and stored nowhere.
        timeout: Seconds to wait for the server, in each try.
        retries: Further tries after a time-out, a lost connection or a busy server.
        max_tokens: The longest reply.
    """

    url: str
    model: str
    _: KW_ONLY
    key_variable: str | None = None
    timeout: float = 60.0
    retries: int = 4
    max_tokens: int = 500

    def __post_init__(self) -> None:
        _check_address(self.url)
        if not isinstance(self.model, str) or not self.model:
            raise InputError("an endpoint needs the name of the model that it serves")
        name = self.key_variable
        if name is not None and not (isinstance(name, str) and name in os.environ):
            # The value is not quoted, since it may be the key itself.
            raise InputError("key_variable must be the name of an environment variable that is set")
        if not (isinstance(self.timeout, (int, float)) and 0 < self.timeout < math.inf):
            raise InputError(f"timeout must be a positive number of seconds; got {self.timeout!r}")
        check_count("retries", -1 if self.retries is None else self.retries, least=0)
        check_count("max_tokens", self.max_tokens or 0)
        self._key()

    def __str__(self) -> str:
        return f"{self.model} at {self.url}"

    def _chat(self, messages: Messages, temperature: float, seed: int) -> str:
        """The seed is not sent, because some servers refuse a request that has one."""
        body = {"model": self.model, "messages": list(messages), "temperature": temperature}
        data = json.dumps(body | {"max_tokens": self.max_tokens}).encode()
        for failures in range(self.retries + 1):
            try:
                return self._content(self._post(data))
            except _Passing as failure:
                cause = failure.cause
                if failures < self.retries:
                    time.sleep(min(max(failure.wait, 2.0 ** min(failures, 10)), LONGEST_WAIT))
        tries = f" in each of {self.retries + 1} tries" if self.retries else ""
        raise InputError(f"{self} failed{tries}: {cause}. With --out, the same command resumes.")

    def _key(self) -> str:
        key = os.environ.get(self.key_variable or "", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"the key in {self.key_variable} has characters that no key can have")
        return key

    def _post(self, data: bytes) -> bytes:
        """Messages never quote the server, which may echo the key, whole or in part."""
        import httpx2  # which `import proattention` skips

        headers = _HEADERS | ({"Authorization": f"Bearer {key}"} if (key := self._key()) else {})
        # A client that is given a transport uses no proxy from the environment.
        is_local = urllib.parse.urlsplit(self.url).hostname in _LOOPBACK
        transport = httpx2.HTTPTransport() if is_local else None
        url, deadline = _completions(self.url), time.monotonic() + self.timeout
        try:
            with (
                httpx2.Client(transport=transport, headers=headers, timeout=self.timeout) as client,
                # Neither the key nor the prompts go anywhere that the user did not name.
                client.stream("POST", url, content=data, follow_redirects=False) as reply,
            ):
                if reply.is_success:
                    return _read(reply.iter_raw(), deadline)
                failure = self._refusal(reply.status_code, reply.headers.get("Retry-After", ""))
        except (httpx2.TimeoutException, TimeoutError):
            failure = _Passing(f"no answer in {self.timeout:g} s")
        except (httpx2.ConnectError, httpx2.InvalidURL) as error:  # the server has said nothing yet
            failure = _Passing(str(error))
        except httpx2.RequestError:
            failure = _Passing("the connection broke")
        raise failure

    def _refusal(self, status: int, retry_after: str) -> Exception:
        if status >= 500 or status in _PASSING:
            return _Passing(f"HTTP {status}", float(retry_after) if retry_after.isdecimal() else 0)
        hint = _HINTS.get(status, "")
        if status < 400:
            hint = "Redirects are not followed: give the final address."
        elif status in (401, 403):
            hint = f"Check the key in {self.key_variable}." if self._key() else "No key was set."
        return InputError(f"{self} answered with HTTP {status}. {hint}".strip())

    def _content(self, response: bytes) -> str:
        try:
            content = json.loads(response)["choices"][0]["message"]["content"] or ""
        except (ValueError, LookupError, TypeError, RecursionError):
            content = None
        if not isinstance(content, str):
            raise InputError(f"{self} did not answer with a chat completion. {_HINTS[404]}")
        key = self._key()
        return content.replace(key, "[key]") if len(key) >= SHORTEST_KEY else content


def _read(parts: Iterable[bytes], deadline: float) -> bytes:
    """A socket's time-out starts anew with each byte, so the whole has a deadline too."""
    body = b""
    for part in parts:
        if time.monotonic() > deadline:
            raise TimeoutError
        if len(body := body + part) > LONGEST_RESPONSE:
            break
    return body


def _completions(url: str) -> str:
    return url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"


def _check_address(url: object) -> None:
    """The address goes into reports, so it may hold no secret. A refused one is never quoted."""
    try:
        parts = urllib.parse.urlsplit(url if isinstance(url, str) else "")
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not (usable and str(url).isascii() and str(url).isprintable() and " " not in str(url)):
        raise InputError("an endpoint's address must look like http://localhost:8000/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(
            "an endpoint's address may hold no password and no query, because reports show it. "
            "Put the key in an environment variable."
        )
