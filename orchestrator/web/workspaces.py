"""An operator's workspaces may be given by name while the plan holds ids, or the other way round."""

from collections import Counter

from orchestrator.services.base import Context, ServiceError
from orchestrator.services.powerbi.catalog import Catalog
from orchestrator.services.powerbi.locator import MISSES_KEPT, Cache
from orchestrator.web.callers import workspace_key


class WorkspaceNames:
    def __init__(self, context: Context) -> None:
        self._catalog = Catalog(context)
        self._kept: Cache[dict[str, str]] = Cache(context.clock)

    def other_form(self, key: str) -> str | None:
        """The name for an id and the id for a name. None if Power BI does not say, or for a shared name."""
        return self._kept.get(None, MISSES_KEPT, self._read).get(key)

    def _read(self) -> dict[str, str]:
        try:
            names = {workspace_key(one.id): workspace_key(one.name) for one in self._catalog.workspaces()}
        except ServiceError:
            return {}  # This is kept too, so that a page of many targets makes one call in an outage.
        # A name that two workspaces share, or that is another one's id, gives no rights.
        uses = Counter([*names, *names.values()])
        names = {key: name for key, name in names.items() if uses[name] == 1}
        return names | {name: key for key, name in names.items()}
