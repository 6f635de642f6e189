"""Who may read a node, in sentences: by its rules, by an exception, or because nothing stops them."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date

from gov_assets.checks.authorization.access import Authorizer, Policy
from gov_assets.checks.exemptions import Exemptions
from gov_assets.checks.facts import Facts
from gov_assets.explain.audience import Audiences
from gov_assets.explain.rule_words import listed, rules_as_phrases
from gov_assets.model.finding import Waived, finding
from gov_assets.model.project import READABLE_KINDS, Node, Project
from gov_assets.model.wording import few
from gov_assets.report.terminal import full_label

_CODE = "unauthorized-reference"
_CODES = (_CODE, "hidden-reference")
_NAMES_SHOWN = 8


class WhoMayRead:
    def __init__(self, project: Project, facts: Facts, authorizer: Authorizer, audiences: Audiences) -> None:
        self._project = project
        self._config = facts.config
        self._authorizer = authorizer
        self._audiences = audiences
        self._exemptions = Exemptions(project, facts, facts.baseline)
        self._phrases: dict[int, list[str]] = {}
        # By the name of what is read, the readers that may have an exception. None stands for any name.
        self._excepted: dict[str | None, set[str]] = defaultdict(set)
        for waiver in (waiver for waiver in facts.config.waivers if waiver.code in _CODES):
            named = (node.id for node in project.nodes.values() if waiver.node in (node.id, node.label, node.name))
            self._excepted[waiver.related].update(named)
        for entry in facts.baseline:
            if entry.code in _CODES and entry.node in project.nodes:
                self._excepted[entry.related].add(entry.node)

    def of(self, node: Node) -> str:
        if node.kind not in READABLE_KINDS:
            return ""
        admitted = self._audiences.of(node)
        rulers = [node, *self._audiences.other_rulers(node)]
        limiting = [ruler for ruler in rulers if not self._authorizer.policy(ruler).is_open]
        if not limiting and node.access != "private":
            return "Every model and exposure: no rule limits who may read it."
        first, *others = limiting or [node]
        words = self._rules(first) + (self._whose(first) if first is not node else "")
        words += "".join(f", but only if they are also {self._rules(other)}{self._whose(other)}" for other in others)
        if node.access == "private":
            words += f", and only within the group {node.group}, since it is private"
        names = sorted(self._project.label(key) for key in admitted if key != node.id)
        if names or not words.startswith("nobody"):
            words += f"; today that is {_some(names) if names else 'none in this project'}"
        sentences = [f"{words[0].upper()}{words[1:]}.", *self._exceptions(node, limiting, admitted)]
        if limiting and (why := self._why_not_enforced()):
            private = " dbt itself still refuses a ref() from outside the group." * (node.access == "private")
            sentences.append(f"Nobody is stopped by these rules, because {why}.{private}")
        return " ".join(sentences)

    def _whose(self, ruler: Node) -> str:
        return f" (by the rules of {full_label(self._project, ruler.id)}, which is the same table)"

    def _rules(self, node: Node) -> str:
        policy = self._authorizer.policy(node)
        if policy.is_open:
            return "all models"
        if not policy.is_declared:
            return self._without_rules(node)
        if id(policy) not in self._phrases:
            self._phrases[id(policy)] = rules_as_phrases(policy.rules, self._project.name)
        if not (phrases := self._phrases[id(policy)]):
            return f"nobody, since its meta.authorize is {'invalid' if policy.rules else 'empty'}"
        return ", and ".join(phrases) + _invalid(policy)

    def _without_rules(self, node: Node) -> str:
        is_packages = node.package != self._project.name and self._config.authorization.packages == "allow"
        own = f"the models of {node.package}, and " if is_packages or node.is_foreign else ""
        return f"only {own}exposures (such as dashboards), since it has no meta.authorize"

    def _exceptions(self, node: Node, limiting: list[Node], admitted: tuple[str, ...]) -> Iterator[str]:
        project, by_reason = self._project, defaultdict[str, list[str]](list)
        names = (name for ruler in limiting for name in (None, ruler.id, ruler.label, ruler.name))
        exposures = {key for key in project.children[node.id] if project.nodes[key].kind == "exposure"}
        for reader in sorted(exposures.union(*(self._excepted.get(name, ()) for name in names)) - {node.id, *admitted}):
            refusing = [ruler for ruler in limiting if not self._authorizer.admits(project.nodes[reader], ruler)]
            reasons = [self._exception(reader, ruler) for ruler in refusing]
            if reasons and all(reasons):
                by_reason[reasons[0]].append(project.label(reader))
            elif reasons and reader in exposures:
                by_reason["without permission: nothing can stop an exposure"].append(project.label(reader))
        yield from (f"Also {listed(readers, 'and')}, {reason}." for reason, readers in by_reason.items())

    def _exception(self, reader: str, ruler: Node) -> str:
        """The gate's own matching decides, so that the sentence holds for a read that does not exist yet."""
        for code in _CODES:
            found = self._exemptions.apply(finding(code, reader, "", "", related=ruler.id))
            if isinstance(found, Waived) and found.expires:
                day = date.fromisoformat(found.expires)
                return f"by a waiver until {day.day} {day:%B %Y}"
            if isinstance(found, Waived):
                return "by the baseline, which has no end date"
        return ""

    def _why_not_enforced(self) -> str | None:
        if self._config.mode == "warn":
            return "governance.yml has mode: warn"
        level = self._config.severity.get(_CODE, "error" if self._authorizer.enforced else None)
        if level is None:
            return "the var dbt_authorized_models has enforce: false"
        return None if level == "error" else f"governance.yml sets the severity of {_CODE} to {level}"


def _some(names: list[str]) -> str:
    return listed(names, "and") if len(names) <= _NAMES_SHOWN else few(names, _NAMES_SHOWN)


def _invalid(policy: Policy) -> str:
    return "".join(f" (rule {rule.number} is invalid, and admits nobody)" for rule in policy.rules if rule.problem)
