"""What can be told of a model's publishing without building it."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set

from gov_assets.checks.contract import drift
from gov_assets.checks.publishing import is_tested_first, max_row_loss, versions_to_keep
from gov_assets.gate.plan import RunOrder as Order
from gov_assets.model.config import Config
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node
from gov_assets.model.tags import declared_tags
from gov_assets.model.wording import count, few
from gov_assets.publish.late_tests import USES_NAME, NewRows, has_no_build, tests_through_others, why_late
from gov_assets.publish.plan import InPlace, Plan, Situation, make_plan
from gov_assets.publish.together import built_afterwards, groups_of
from gov_assets.sql.definitions import Definitions
from gov_assets.sql.statement import statements
from gov_assets.warehouses.candidates import candidate_of
from gov_assets.warehouses.kinds import kind_of

_JINJA = re.compile(r"(?s)\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}")
_CHANGE_IT = "build it as a table, a view or an incremental model in SQL"


def is_worth_staging(node: Node, plan: Plan, tests: Sequence[str]) -> bool:
    """Whether anything could still keep its rows from going live."""
    if node.materialized == "view":
        return bool(tests)
    is_judged = declared_tags(node) or drift.applies_to(node) or max_row_loss(node) is not None
    return bool(tests or is_judged or plan.hooks_change_table)


def not_looked_at(node: Node, cause: str) -> str:
    """The warning for a model that is built although its table could not be locked or looked up."""
    return f"The tables of {node.label} could not be looked at: {cause}"


def no_version_kept(node: Node, why: str) -> str:
    return f"{node.label} has `keep_versions`, but none was kept. {why}"


def built_in_place(node: Node, why: InPlace, some: bool = False) -> Finding:
    """With `some`, its other tests have run first."""
    message = f"{node.label} goes live before {'some of ' * some}its tests have run, because {why.reason.rstrip('.')}."
    if max_row_loss(node) is not None and not some:
        message += " So its max_row_loss cannot keep a smaller table from going live."
    remedy = f"{why.remedy}, or accept it with `meta: {{publish: in_place}}` on the model."
    return finding("built-in-place", node.id, message, remedy, severity="warn")


def obstacle_of(node: Node, adapter: str, has_own_materialization: bool) -> InPlace | None:
    """What keeps it from being staged, whatever its hooks are."""
    if has_own_materialization:
        return InPlace(f"the project replaces dbt's `{node.materialized}` materialization", "use dbt's own")
    if node.language != "sql" and node.kind == "model" and not kind_of(adapter).stages_python:
        return InPlace("it is a Python model, whose job writes the table itself", _CHANGE_IT)
    return None


def plan_ahead(node: Node, adapter: str, definitions: Definitions | None = None) -> Plan:
    """For a usual run, in which an incremental model adds to its table."""
    of_hooks = {sql for hook in node.hooks for sql in hook.sent}
    situation = Situation(
        kind_of(adapter).relation_of(node),
        adapter,
        is_increment=node.materialized == "incremental",
        batch_count=2 if node.incremental_strategy == "microbatch" else 1,
        sent_by_jinja=[sql for sql in node.setup_sql if sql not in of_hooks],
        definitions=definitions or Definitions(),
    )
    return make_plan(node, situation)


class Outlook:
    """`order` has the project with its SQL as rendered, and the error tests that gate each model."""

    def __init__(self, order: Order, config: Config) -> None:
        self._order, self._config, self._project = order, config, order.graph.project
        self._groups = {key: group for group in groups_of(order) for key in group.members}
        macros = self._project.macros.values()
        self._replaced = {m.name for m in macros if m.package == self._project.name and m.name.startswith("materializ")}

    def _why_in_place(self, node: Node, plan: Plan) -> InPlace | None:
        adapter = self._project.adapter
        is_replaced = not self._replaced.isdisjoint(
            f"materialization_{node.materialized}_{a}" for a in (adapter, "default")
        )
        return obstacle_of(node, adapter, is_replaced) or plan.in_place

    def _is_tested_first(self, node: Node) -> bool:
        return is_tested_first(node, self._config, self._project.adapter)

    def _late_tests(self, node: Node, plan: Plan) -> Mapping[str, str]:
        """By the text of each test without its Jinja, and by the other tables that it is known to read."""
        project, late = self._project, {}
        live = kind_of(project.adapter).relation_of(node)
        models = [NewRows(live, candidate_of(live))]
        for test in (project.nodes[key] for key in self._order.gating_tests.get(node.id, ())):
            others = (project.nodes[key].relation_name for key in test.parents if key != node.id)
            texts = [f"select 1 from {name}" for name in others if name]
            # A generic test's text is one call of a macro, which tells nothing.
            if _JINJA.sub("", test.raw_sql).strip():
                texts.append(_JINJA.sub(" gov_rendered ", test.raw_sql))
            sent = [each for text in texts for each in statements(text, project.adapter)]
            if reason := sent and why_late(sent, models, [plan], Definitions(), lambda _name: True):
                late[test.label] = reason
        below = tests_through_others(self._order.graph, node, self._order.gated_model.keys())
        return late | {project.label(key): reason for key, reason in below.items()}

    def findings(self, node_ids: Set[str]) -> Iterator[Finding]:
        if self._config.mode != "enforce" or not kind_of(self._project.adapter).tests_first:
            return
        project, graph, gating = self._project, self._order.graph, self._order.gated_model.keys()
        above = graph.above(node.id for node in project.nodes.values() if has_no_build(node))
        built = (node for node in map(project.nodes.__getitem__, above) if node.is_buildable)
        tested_late = (node.id for node in built if tests_through_others(graph, node, gating))
        limited = (node.id for node in project.of_kind("model", "seed") if max_row_loss(node) is not None)
        judged = node_ids & {*self._order.gating_tests, *self._groups, *tested_late, *limited}
        for node in map(project.nodes.__getitem__, sorted(judged)):
            plan = plan_ahead(node, self._project.adapter)
            why = self._why_in_place(node, plan) if self._is_tested_first(node) else always_in_place(node)
            if why and node.id in self._groups:
                yield built_afterwards(node, why)
            elif not self._is_tested_first(node):
                continue
            elif why:
                yield built_in_place(node, why)
            elif late := self._late_tests(node, plan):
                yield late_tests_finding(node, late)

    def not_entered(self, obstacle: str, node_ids: Set[str]) -> Iterator[Finding]:
        """One finding for all the models, since they have one cause."""
        nodes = (self._project.nodes[key] for key in sorted(self._order.gating_tests.keys() & node_ids))
        if tested := [node for node in nodes if self._is_tested_first(node)]:
            message = f"{few(node.label for node in tested)} go live before their tests have run, because {obstacle}"
            remedy = (
                "install a dbt-core that docs/deploy.md lists, or accept it with `publish: in_place` in governance.yml."
            )
            yield finding("built-in-place", tested[0].id, message, remedy, severity="warn", related="dbt")

    def steps(self, node: Node) -> list[str]:
        """In sentences, for somebody who asks about the model."""
        project, tests = self._project, self._order.gating_tests.get(node.id, ())
        plan, group = plan_ahead(node, project.adapter), self._groups.get(node.id)
        why = self._why_in_place(node, plan) if self._is_tested_first(node) else always_in_place(node)
        if why:
            return [f"It is built in place, and tested afterwards, because {why.reason}."]
        versions = versions_to_keep(project).get(node.id)
        keeping = [f"{count(versions, 'earlier version')} of it can be rolled back to."] if versions else []
        if not (group or is_worth_staging(node, plan, tests)):
            return ["It is not staged, since it has no error test or other check that could hold its rows.", *keeping]
        late = self._late_tests(node, plan)
        early = [project.label(key) for key in tests if project.label(key) not in late]
        steps = [f"Stage: its query runs once, into {node.schema}__candidate{_hooks('pre', plan.pre_in_stage)}."]
        if node.materialized == "incremental" or plan.post_in_preview:
            hooks = _hooks("pre", plan.pre_in_preview) + _hooks("post", plan.post_in_preview)
            steps.append(f"Preview: dbt tries the new rows on a stand-in for the table{hooks}.")
        steps.append(f"Test: {few(early, 10) + ', and ' if early else ''}the gate's checks.")
        if group:
            steps.append(
                f"Wait: until all {len(group.members)} models of {few(map(project.label, group.owners))} have passed."
            )
        after = _hooks("post", range(sum(hook.when == "post" for hook in node.hooks)))
        noun = "table" if node.is_stored else "view"
        steps.append(f"Apply: dbt builds the live {noun}{_hooks('pre', plan.pre_in_apply)}{after}.")
        return [*steps, *(f"Afterwards: {name}, which {reason}." for name, reason in late.items()), *keeping]


def late_tests_finding(node: Node, late: Mapping[str, str]) -> Finding:
    reason = few(f"{name} {why}" for name, why in late.items())
    whole = ", without its `name` or its `schema`" * (USES_NAME in late.values())
    return built_in_place(node, InPlace(reason, f"let that test read the model only through `ref()`{whole}"), some=True)


def always_in_place(node: Node) -> InPlace:
    """For a node that is not tested first by its kind, or by the settings."""
    if node.kind == "snapshot" or node.materialized not in ("table", "view", "incremental", "seed"):
        return InPlace(f"it is a {node.materialized}".replace("_", " "), _CHANGE_IT)
    return InPlace("its settings or the warehouse say so", "set `publish: tested`, with `mode: enforce`")


def _hooks(when: str, positions: Sequence[int]) -> str:
    numbers = [str(position + 1) for position in positions]
    return f", with {when}-hook{'s' * (len(numbers) > 1)} {few(numbers, 10)}" if numbers else ""
