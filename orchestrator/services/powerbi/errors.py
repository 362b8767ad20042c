"""What Power BI's errors mean. Its codes and statuses vary, so most are known by their words."""

import json
import re
from dataclasses import dataclass

from orchestrator.core.remote import Fault, Problem
from orchestrator.services.transport.http import Reply, plain

ACCESS_ADVICE = (
    "Add the orchestrator's identity to the workspace as Member or Admin, and allow it in the tenant "
    'setting "Service principals can call Fabric public APIs". New rights take a while to apply.'
)
NOT_DEDICATED = "NeedsDedicatedCapacity"
NOT_DEDICATED_ADVICE = (
    "Move the workspace to Premium or Fabric capacity, or take those keys out of the target."
)


@dataclass(frozen=True, slots=True)
class _Known:
    words: str  # A pattern, tried on the code and the message together.
    fault: Fault
    meaning: str
    advice: str = ""
    code: str = ""  # Stands for the service's code where that is missing or shared with other errors.


_ANYWHERE = (
    _Known(
        r"capacity limit for \w+( model)? refreshes|(capacity|node) level limit exceeded",
        Fault.CAPACITY_FULL,
        "The capacity is running as many refreshes as it can.",
        "Put its models in a pool whose limit suits the capacity's size.",
        "CapacityFull",
    ),
    _Known(
        r"capacity_?(notactive|paused|suspended)|capacity.{0,60}\b(paused|suspended|not active|inactive)",
        Fault.CAPACITY_PAUSED,
        "The workspace's capacity is paused.",
        "Resume the capacity in the Azure portal.",
        "CapacityPaused",
    ),
    _Known(
        r"last 24 hours exceeded|DailyDataflowRefreshLimitExceeded",
        Fault.QUOTA,
        "The 8 refreshes that shared capacity allows in 24 hours are spent.",
        "Turn off its own refresh schedule, which uses the same allowance, or refresh it less often.",
        "DailyQuota",
    ),
    _Known(
        r"credentials?_?NotSpecified|InvalidConnectionCredentials|OAuthTokenRefreshFailed"
        r"|credentials (provided|used).{0,80}(invalid|expired)|(invalid|missing|expired) credentials",
        Fault.PERMANENT,
        "The credentials for a data source are missing, wrong or expired.",
        "Have its owner enter them again under Settings, Data source credentials.",
        "BadCredentials",
    ),
    _Known(
        r"specified (table|partition).{0,300}(not exist|not found)",
        Fault.PERMANENT,
        "The model has no such table or partition.",
        "Check the names. Incremental refresh merges partitions as they age, and a refresh of named "
        "partitions creates none.",
        "UnknownObject",
    ),
)
_REFUSALS = (
    _Known(
        r"already executing|RefreshInProgress|AlreadyRefreshing",
        Fault.BUSY,
        "Another refresh is already running.",
    ),
    *_ANYWHERE,
    _Known(
        r"Model-based dataset|not refreshable|Direct ?Query|live connection",
        Fault.PERMANENT,
        "This model cannot be refreshed: it holds no imported data.",
        "Take DirectQuery and live-connection models out of the plan.",
        "NotRefreshable",
    ),
    _Known(
        r"only.{0,60}(premium|dedicated)|(requires|not (in|on)).{0,20}(premium|dedicated)",
        Fault.PERMANENT,
        "Shared capacity has no enhanced refresh.",
        NOT_DEDICATED_ADVICE,
        NOT_DEDICATED,
    ),
)
_FAILURES = (
    *_ANYWHERE,
    _Known(
        r"Gateway_?(Unreachable|Offline|NotReachable)|gateway.{0,40}(offline|unreachable|not be reached)",
        Fault.FAILED,
        "The gateway could not be reached.",
        "Check that the gateway's machine and its service are running.",
        "GatewayUnreachable",
    ),
    _Known(
        r"enough memory|out ?of ?memory|memory limit",
        Fault.FAILED,
        "The refresh ran out of memory.",
        "Lower `max_parallelism`, refresh fewer partitions at once, or use a larger capacity.",
        "OutOfMemory",
    ),
    _Known(
        r"time(d ?)?out",
        Fault.FAILED,
        "The refresh, or a query in it, ran out of time.",
        "Shared capacity stops a model after 2 hours; incremental refresh shortens it.",
        "Timeout",
    ),
)


def _match(table: tuple[_Known, ...], code: str, text: str) -> Problem | None:
    for known in table:
        if re.search(known.words, f"{code} {text}", re.IGNORECASE):
            said = f" Power BI said: {text or code}" if text or code != known.code else ""
            return Problem(known.fault, known.meaning + said, known.code or code, known.advice)
    return None


def error_parts(error: object, depth: int = 0) -> tuple[str, str]:
    """The code and the text of an error, which may be JSON in a string in JSON."""
    if isinstance(error, str) and error.lstrip().startswith("{"):
        try:
            error = json.loads(error)
        except (ValueError, RecursionError):
            return "", plain(error)
    if not isinstance(error, dict) or depth > 3:
        return "", plain(error or "")
    if "error" in error:
        return error_parts(error["error"], depth + 1)
    said = error.get("errorDescription") or error.get("message") or error.get("Message")
    inner_code, text = error_parts(said, depth + 1)
    nested = error.get("pbi.error")
    details = nested.get("details") if isinstance(nested, dict) else None
    if not text and isinstance(details, list):
        values = [entry.get("detail") for entry in details if isinstance(entry, dict)]
        text = plain(" ".join(str(value.get("value", "")) for value in values if isinstance(value, dict)))
    return plain(inner_code or error.get("errorCode") or error.get("code") or "", 100), text


def refusal(reply: Reply) -> Problem | None:
    """The meaning of an error reply, where it is particular to Power BI."""
    return _match(_REFUSALS, *error_parts(reply.json()))


def failure(code: str, text: str) -> Problem:
    """The meaning of a refresh that ended badly."""
    message = text or (
        f"The refresh failed ({code})." if code else "The refresh failed; Power BI gave no reason."
    )
    advice = "See the refresh history in Power BI."
    return _match(_FAILURES, code, text) or Problem(Fault.FAILED, message, code, advice)
