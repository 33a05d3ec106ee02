"""Why a request failed, and whether sending it again can help."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from flock.errors import ModelError

_SPENT_QUOTA = re.compile(
    r"insufficient_quota|billing_hard_limit|billing_not_active|credit balance is too low", re.IGNORECASE
)


class Failure(ModelError):
    """One failed request. `Model` decides what happens next."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        affects_all: bool = False,
        transient: bool = False,
        unreachable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message, status=status, affects_all=affects_all)
        self.transient = transient
        """True if the same request can succeed later."""
        self.unreachable = unreachable
        """True if no connection was made."""
        self.retry_after = retry_after
        """The seconds that the server asked us to wait."""
        self.queued = False
        """True for a 429 from a server that is answering other requests."""


def dropped(detail: str) -> Failure:
    return Failure(f"the connection was dropped before the reply ended ({detail})", transient=True)


def http_failure(status: int, body: str, headers: Mapping[str, str]) -> Failure:
    # A spent quota arrives as a 429 or a 400, but no wait will cure it.
    hopeless = status in (401, 402, 403, 404) or bool(_SPENT_QUOTA.search(body))
    # OpenAI answers 429 to a request that is larger than a whole minute's allowance.
    oversized = status == 429 and "request too large" in body.lower()
    passing = status in (408, 409, 429) or (status >= 500 and status not in (501, 505))
    return Failure(
        f"HTTP {status}: {_provider_message(body)}",
        status=status,
        affects_all=hopeless,
        transient=passing and not hopeless and not oversized,
        retry_after=_retry_after({name.lower(): value for name, value in headers.items()}),
    )


def reported_failure(error: Any) -> Failure:
    """The failure for an `error` object inside a 200 reply, which is how streams and gateways report one."""
    code = str(error.get("code")) if isinstance(error, dict) else ""
    status = int(code) if re.fullmatch(r"[45]\d\d", code) else 500
    return http_failure(status, json.dumps({"error": error}), {})


def _provider_message(body: str) -> str:
    try:
        error = json.loads(body)["error"]
        message = error if isinstance(error, str) else error["message"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return body.strip() or "no explanation given"
    return str(message)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            seconds = float(headers[name]) * unit
        except (KeyError, ValueError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)

    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(headers.get("retry-after", ""))
        return max(mktime_tz(date) - time.time(), 0.0) if date else None
    except (ValueError, OverflowError):
        return None
