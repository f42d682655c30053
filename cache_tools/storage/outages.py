"""Waiting out an outage of a store or a service."""

from collections.abc import Callable

import tenacity

from cache_tools.reporting import log

OUTAGE_SECONDS = 900


def retry_in_outage[T](
    request: Callable[[], T], is_outage: Callable[[BaseException], bool], name: str, seconds: int
) -> T:
    """Repeats a request until it is answered or `seconds` have passed, and then raises its last error."""

    def warn_once(state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 1 and state.outcome:
            log.warning(
                "%s does not answer (%s). Trying for %d seconds.", name, cause_of(state.outcome.exception()), seconds
            )

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_outage),
        stop=tenacity.stop_after_delay(seconds),
        wait=tenacity.wait_fixed(0.5),
        before_sleep=warn_once,
        reraise=True,
    )(request)


def cause_of(error: BaseException | None) -> str:
    return str(error).rstrip(".") or type(error).__name__
