"""What a run asks the gate for."""

from collections.abc import Mapping, Sequence, Set
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.model.errors import GovError, suggestion
from gov_assets.model.project import TEST_KINDS, Node, Project, reachable
from gov_assets.model.table import Measurement


class Request(Struct, frozen=True):
    # Models, seeds and snapshots to build.
    models: frozenset[str] = frozenset()
    # dbt tests that are selected themselves, mostly as checks. A command may select a function in this way too.
    tests: frozenset[str] = frozenset()
    # dbt tests that are checks and are not selected, and the tests and functions that the definitions exclude.
    unwanted_tests: frozenset[str] = frozenset()
    excluded_tests: frozenset[str] = frozenset()
    # All assets of a definition are selected. Then its tests that read no model run too.
    is_whole_selection: bool = False
    # Nodes whose governance checks are selected.
    checked: frozenset[str] = frozenset()
    # What the freshness op has measured. None where no source is to be measured, as for gov-dbt run by hand.
    freshness: dict[str, Measurement] | None = None
    # The reason for passing a stale source, by its name.
    allow_stale: dict[str, str] = {}
    # The reason for publishing a model although this test of it fails, by the test's name.
    allow_failed: dict[str, str] = {}
    # The tests that failed, or never finished, in an earlier run.
    failed_tests: frozenset[str] = frozenset()
    # For each test that failed, and each model that was not published, in partitions that this run reads: their names.
    failed_partitions: dict[str, str] = {}
    # The end of the time window that this run builds, if all its models have one.
    window_end: datetime | None = None
    # The model whose saved increments are published, in place of the result of its query.
    replays: str | None = None
    # The caller shows the columns of each table that is built.
    wants_columns: bool = False

    def without(self, node_ids: Set[str]) -> "Request":
        """For nodes that this target or these vars disable, which dbt would pass over too."""
        return replace(
            self, models=self.models - node_ids, tests=self.tests - node_ids, checked=self.checked - node_ids
        )

    def work(self, project: Project) -> set[str]:
        """All that dbt is to run: the selection, and what belongs to it without being an asset or a check."""
        if unknown := sorted({*self.models, *self.tests, *self.checked} - project.nodes.keys()):
            raise GovError(f"the project no longer has {', '.join(unknown[:5])}. Reload the code location.")
        inputs = {parent for node_id in self.models for parent in project.inlined_parents(node_id)}
        covered = {*self.models, *(node_id for node_id in inputs if not project.nodes[node_id].is_buildable)}
        wanted = {test.id for test in project.of_kind(*TEST_KINDS) if self._brings(project, test, covered)}
        for node_id, needed in _left_over(project).items():
            if needed <= self.models and (needed or self.is_whole_selection):
                wanted.add(node_id)
        wanted = wanted - self.unwanted_tests | self.tests | self.tests_to_repeat(project, covered)
        # dbt runs a unit test only together with its model.
        unit_tested = (key for test in project.of_kind("unit_test") if test.id in wanted for key in _owners(test))
        inlined = {node_id for node_id in (*inputs, *unit_tested) if project.nodes[node_id].is_ephemeral}
        own = {node_id for node_id in self.models if not project.nodes[node_id].is_foreign}
        # A replay runs no query.
        called = set() if self.replays else _functions_called(project, self.models) - self.excluded_tests
        return {*own, *inlined, *wanted, *called}

    def _brings(self, project: Project, test: Node, covered: Set[str]) -> bool:
        """Whether this run has to run the test. `covered` has its models, and the unbuilt nodes that they read.

        A test that compares a source with a model below it fails until that model is rebuilt, so it runs with that.
        """
        if _is_about(test, self.models):
            return True
        unbuilt = {key for key in _owners(test) if key in project.nodes and not project.nodes[key].is_buildable}
        built = (key for key in test.parents if unbuilt and project.nodes[key].is_buildable)
        later = {key for key in built if not unbuilt.isdisjoint(project.with_ancestors([key]))}
        return not later.isdisjoint(self.models) if later else _is_about(test, covered)

    def tests_to_repeat(self, project: Project, node_ids: Set[str]) -> set[str]:
        """The failed tests of these nodes, since a rebuild only counts as the cure if they run again.

        With them come those nodes' other error tests, whose last result was about rows that have been rejected.
        """
        failed = [project.nodes[test_id] for test_id in self.failed_tests & project.nodes.keys()]
        repaired = {key for key in node_ids if any(_is_about(test, {key}) for test in failed)} if failed else set()
        others = (
            project.nodes[child]
            for key in repaired
            if project.nodes[key].is_buildable
            for child in project.children[key]
        )
        gating = (
            n for n in others if n.kind == "test" and n.test and n.test.severity == "error" and _is_about(n, repaired)
        )
        return {test.id for test in failed if _is_about(test, node_ids)} | {n.id for n in gating} - self.excluded_tests

    def overrides(self, project: Project) -> dict[str, str]:
        """The reason for passing each stale source, by its id."""
        return _reasons("allow_stale", "source", self.allow_stale, project.of_kind("source"))

    def allowed_tests(self, project: Project) -> dict[str, str]:
        """The reason for passing each failed test, by its id."""
        return _reasons("allow_failed", "data test", self.allow_failed, project.of_kind("test"))


def _left_over(project: Project) -> dict[str, set[str]]:
    """The functions that no model calls, and the tests on nothing that is built or read, such as an unused source.

    It gives the id of each with the models that bring it into a run: those that a test reads, as `relationships` does.
    None bring a function, since that would deploy an edit which nobody has selected, or a test that needs one.
    """
    buildable = {node.id for node in project.nodes.values() if node.is_buildable}
    others = [test for test in project.of_kind(*TEST_KINDS) if not _is_about(test, buildable)]
    read = set[str]().union(*map(project.inlined_parents, buildable if others else ()))
    reads = {test.id: project.inlined_parents(test.id) for test in others if not _is_about(test, read)}
    functions = {node.id for node in project.of_kind("function")}
    uncalled = functions - _functions_called(project, buildable if functions else set())
    tests = {key: buildable & parents if functions.isdisjoint(parents) else set() for key, parents in reads.items()}
    return tests | {key: set() for key in uncalled}


def nodes_without_model(project: Project) -> set[str]:
    """The tests and functions that no model brings into a run, such as a singular test without `ref()`."""
    return {node_id for node_id, models in _left_over(project).items() if not models}


def _functions_called(project: Project, models: Set[str]) -> set[str]:
    """Also through an ephemeral model or another function."""

    def called(node_id: str) -> list[str]:
        return [key for key in project.inlined_parents(node_id) if project.nodes[key].kind == "function"]

    return reachable(models, called) - models


def _owners(test: Node) -> Sequence[str]:
    owners = [test.test.attached_to] if test.test and test.test.attached_to else test.parents
    return owners[:1] if test.kind == "unit_test" else owners


def _is_about(test: Node, node_ids: Set[str]) -> bool:
    return not node_ids.isdisjoint(_owners(test))


def _reasons(option: str, noun: str, given: Mapping[str, str], nodes: Sequence[Node]) -> dict[str, str]:
    reasons: dict[str, str] = {}
    for name, reason in given.items():
        named = [node.id for node in nodes if name in (node.id, node.label)]
        if not named:
            raise GovError(f"{option}: there is no {noun} '{name}'.{suggestion(name, [node.label for node in nodes])}")
        if not reason.strip():
            raise GovError(f"{option}: passing {name} needs a reason.")
        reasons |= dict.fromkeys(named, reason.strip())
    return reasons
