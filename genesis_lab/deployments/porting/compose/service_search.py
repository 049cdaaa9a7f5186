"""The search for edits, on a compose service."""

from collections.abc import Callable, Iterator

from genesis_lab.deployments.launches.compose_merge import Service
from genesis_lab.deployments.launches.interpolation import escape_dollars
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.deployments.porting.compose import service_edits
from genesis_lab.deployments.porting.search import Search
from genesis_lab.deployments.porting.target import Difference, Target


class ServiceSearch(Search[Service]):
    def __init__(
        self,
        service: Service,
        target: Target,
        read: Callable[[Service], Launch],
        expand: Callable[[str], str],
    ) -> None:
        self._read_service = read
        self._expand = expand
        super().__init__(service, target)

    def _read(self, edited: Service) -> Launch:
        return self._read_service(edited)

    def _replace_each(self, name: str, pattern: str, new: str) -> Iterator[Service]:
        return service_edits.replace_each(self.best, name, pattern, new)

    def _whole_edits(self, difference: Difference) -> Iterator[Service]:
        kind, name, _ = difference
        if kind == "image" and self.target.image:
            yield self.best | {"image": escape_dollars(self.target.image)}
        elif kind == "variable":
            text = self.target.variables.get(name)
            yield from service_edits.variable_edits(self.best, name, text)
        elif kind == "option":
            value = self.target.engine.get(name)
            yield from service_edits.option_edits(self.best, name, value, self._expand)
