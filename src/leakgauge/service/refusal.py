"""The error by which the service refuses a request."""

# Waiting does not refill a lifetime budget, but its owner can raise it.
A_DAY = 86_400


class RequestRefused(Exception):
    """An HTTP refusal. `detail` goes to the caller: it may name a column, but never a value."""

    def __init__(
        self, status: int, code: str, detail: str, *, column: str | None = None, wait: int = 0
    ) -> None:
        super().__init__(detail)
        self.status, self.code, self.detail = status, code, detail
        self.column, self.wait = column, wait


def bad_key() -> RequestRefused:
    return RequestRefused(
        401,
        "key",
        "The key is missing, unknown or revoked (401). Send one from `leakgauge keys add` as "
        "Authorization: Bearer KEY.",
    )
