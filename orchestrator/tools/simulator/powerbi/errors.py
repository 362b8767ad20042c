"""Power BI's ways of saying no, in the words that its users have reported."""

import json

from orchestrator.tools.simulator.base import Refusal

# The outcomes that a script may name, beside "succeeded", "cancelled" and "dropped".
FAILURES = {
    "failed": (
        "ModelRefresh_ShortMessage_ProcessingError",
        "The '<oii>Amount</oii>' column does not exist in the rowset.",
    ),
    "silent": ("", ""),
    "credentials": ("ModelRefreshFailed_CredentialsNotSpecified", ""),
    "gateway": (
        "DM_GWPipeline_Client_GatewayUnreachable",
        "The gateway is either offline or could not be reached.",
    ),
    "memory": (
        "ModelRefresh_ShortMessage_ProcessingError",
        "Resource Governing: This operation was canceled because there wasn't enough memory to finish.",
    ),
    "timeout": ("ModelRefresh_ShortMessage_RefreshTimeout", "The refresh operation timed out."),
    "capacity_full": (
        "ModelRefresh_ShortMessage_ProcessingError",
        "You've exceeded the capacity limit for semantic model refreshes. Try again when fewer are running.",
    ),
    "capacity_overloaded": (
        "CapacityLimitExceeded",
        "Your organization's Fabric compute capacity has exceeded its limits. Try again later.",
    ),
    "no_credentials": (
        "ModelRefresh_ShortMessage_ProcessingError",
        '{{"error":{{"code":"DMTS_DatasourceHasNoCredentialError"}}}}',
    ),
    "duplicate": (
        "ModelRefresh_ShortMessage_ProcessingError",
        "Column 'State' in Table 'Line Capacity' contains a duplicate value 'Paused'.",
    ),
    "capacity_paused": ("CapacityNotActive", "The capacity is paused."),
    "unknown_object": (
        "ModelRefresh_ShortMessage_ProcessingError",
        "The specified {} does not exist in the model.",
    ),
}


def exception_json(code: str, description: str) -> str:
    return json.dumps({"errorCode": code} | ({"errorDescription": description} if description else {}))


def refusal(status: int, code: str, message: str = "") -> Refusal:
    return Refusal(status, {"error": {"code": code} | ({"message": message} if message else {})})


def invalid(message: str) -> Refusal:
    return refusal(400, "InvalidRequest", message)


def not_found() -> Refusal:
    return refusal(404, "ItemNotFound", "The item is not found.")


def busy(style: str) -> Refusal:
    text = "Invalid dataset refresh request. Another refresh request is already executing"
    return {
        "message": invalid(text),
        "code": refusal(400, "RefreshInProgressException"),
        "conflict": refusal(409, "Conflict"),
    }[style]
