"""Keep a plan that was made for one environment, such as production, off another's server."""

from orchestrator.core.plan.names import key_of
from orchestrator.core.plan.types import Plan
from orchestrator.errors import UserError


def is_foreign(plan: Plan, environment: str) -> bool:
    """Whether the plan and the server each name an environment, and the two differ."""
    return bool(environment and plan.environment and key_of(plan.environment) != key_of(environment))


def check_environment(plan: Plan, environment: str, what: str = "the plan") -> None:
    """Raise unless the plan names the server's environment. A server that has none takes any plan."""
    setting = f"ORCHESTRATOR_ENVIRONMENT here is {environment!r}"
    if environment and plan.environment is None:
        raise UserError(f"{what} has no `environment`, and {setting}; a plan for this server must name it")
    if is_foreign(plan, environment):
        raise UserError(f"{what} is for the environment {plan.environment!r}, but {setting}")
