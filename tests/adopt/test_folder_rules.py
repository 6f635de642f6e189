import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gov_assets.adopt.baseline import prune_rules
from gov_assets.adopt.by_folder import adopt_by_folder
from gov_assets.adopt.new_rules import plan_rules, write_rules
from gov_assets.adopt.renaming import Renaming
from gov_assets.adopt.rules.folders import ALL_BELOW, OWN_FILES, folders_of, path_pattern
from gov_assets.adopt.rules.readers import NodeReaders
from gov_assets.checks.authorization.access import Authorizer
from gov_assets.checks.authorization.patterns import Pattern
from gov_assets.dbt.layers import Layers
from gov_assets.model.config import AuthorizationConfig, Config
from gov_assets.model.project import TestSettings
from tests.adopt.rule_files import YAML, Shop, at
from tests.support.factories import data_test, model, node, project, source
from tests.support.judging import brief, judged


def readers(shop, lists):
    return NodeReaders(lists.project, Authorizer(lists.project, shop.config), Layers(lists.project, shop.root))


def adopt(shop, replacing=False):
    def change(lists):
        return adopt_by_folder(lists, readers(shop, lists), shop.config, set(lists.project.nodes), replacing=replacing)

    return shop.edit(change)


def rare(adopted):
    return {f"{entry.node.split('.')[-1]} -> {entry.related.split('.')[-1]}" for entry in adopted.rare_edges}


def layers(size=12):
    nodes = [source("raw", fqn=("shop", "raw", "raw"))]
    for n in range(size):
        nodes += [at(f"staging/{'ab'[n % 2]}/stg{n}", "raw"), at(f"work/int{n}", f"stg{n}")]
        nodes.append(at(f"marts/{'xyz'[n % 3]}/mart{n}", f"int{n}"))
    return nodes


def test_a_new_model_beside_its_neighbours_passes_and_one_against_the_layers_does_not(tmp_path):
    shop = Shop(tmp_path, *layers())

    adopted = adopt(shop)

    assert (adopted.summary, rare(adopted), shop.denied()) == (["Rules for 4 folders."], set(), set())
    assert shop.denied(at("marts/new/report", "int1", "mart2"), at("staging/c/more", "raw", "stg1")) == set()
    against = at("staging/a/back", "mart1"), at("marts/x/skip", "raw", "stg1"), at("elsewhere/stray", "int1")
    assert shop.denied(*against) == {"back -> mart1", "skip -> raw", "skip -> stg1", "stray -> int1"}
    assert (adopt(shop).summary, shop.diff) == ([], "")


def test_a_rare_edge_goes_into_the_baseline_and_opens_no_folder(tmp_path):
    shop = Shop(tmp_path, *layers(), at("marts/x/shortcut", "raw"), at("staging/a/back", "mart3"))

    assert rare(adopt(shop)) == shop.denied() == {"shortcut -> raw", "back -> mart3"}


def test_in_a_small_project_the_edge_that_closes_a_circle_is_the_rare_one(tmp_path):
    chain = at("staging/a"), at("work/b", "a"), at("marts/c", "b"), at("marts/d", "c"), at("marts/e", "d")
    shop = Shop(tmp_path, *chain, at("staging/a2"), at("staging/back", "c"))

    assert rare(adopt(shop)) == {"back -> c"}


def domains(number):
    nodes = []
    for d in range(number):
        for n in range(4):
            nodes.append(at(f"d{d}/staging/s{d}_{n}", *([f"f{d - 1}_{n}"] if d else [])))
            nodes += [at(f"d{d}/work/w{d}_{n}", f"s{d}_{n}"), at(f"d{d}/final/f{d}_{n}", f"w{d}_{n}")]
    return nodes


@pytest.mark.parametrize("number", [2, 20])
def test_layers_inside_each_domain_are_found(tmp_path, number):
    shop = Shop(tmp_path, *domains(number))

    adopt(shop)

    assert shop.denied(at("d1/staging/fine", "f0_1"), at("d1/final/good", "w1_0")) == set()
    assert shop.denied(at("d1/staging/back", "f1_0"), at("d1/staging/pry", "w0_0")) == {"back -> f1_0", "pry -> w0_0"}


def test_a_large_project_keeps_its_inner_layers_and_has_one_folder_on_a_line(tmp_path):
    shop = Shop(tmp_path, *domains(60))

    adopt(shop)

    assert max(line.count("path:") + line.count("|") for line in shop.diff.splitlines()) == 1
    for d in range(1, 60):
        strays = at(f"d{d}/staging/back", f"f{d}_0"), at(f"d{d}/staging/pry", f"w{d - 1}_0")
        assert shop.denied(*strays) == {f"back -> f{d}_0", f"pry -> w{d - 1}_0"}


def test_a_folder_is_not_admitted_as_a_whole_because_all_its_layers_are(tmp_path):
    shop = Shop(tmp_path, *(node for node in domains(2) if "/final/" not in node.path and node.name[1] == "0"))

    adopt(shop)

    assert shop.denied(at("d0/work/good", "s0_0"), at("d0/sandbox/new", "s0_0")) == {"new -> s0_0"}


NAMES = st.sampled_from(["a", "b", "a.b", "c (1)", "é", "2024", "no"])


@settings(max_examples=40)
@given(st.lists(st.tuples(st.lists(NAMES, max_size=3), st.sets(st.integers(0, 24), max_size=3)), max_size=25))
def test_every_edge_is_admitted_or_baselined(tmp_path_factory, drawn):
    nodes = [
        at("/".join([*folder, f"m{n}"]), *(f"m{other}" for other in reads if other < n))
        for n, (folder, reads) in enumerate(drawn)
    ]
    shop = Shop(tmp_path_factory.mktemp("shop"), *nodes)

    assert rare(adopt(shop)) == shop.denied()
    assert "unused-rule" not in " ".join(brief(judged(shop.project(), {}, only={"authorization"}).findings))


@given(st.lists(NAMES, max_size=2), st.booleans(), st.lists(NAMES, max_size=3))
def test_a_pattern_matches_its_folder_alone(parts, deep, folder):
    pattern = Pattern(path_pattern(("models", *parts, ALL_BELOW if deep else OWN_FILES)))
    expected = folder[: len(parts) if deep else None] == parts

    assert pattern.matches("/".join(["models", *folder, "x.sql"])) == expected


@pytest.mark.parametrize(
    ("path", "fqn", "keys", "parts"),
    [
        ("models/a/m.sql", ("a", "m"), ("a",), ("models", "a")),
        ("models/m.sql", ("m",), (), ("models",)),
        ("dbt/sql/models/m_v2.sql", ("m", "v2"), (), ("dbt", "sql", "models")),
        ("models/models/m.sql", ("models", "m"), ("models",), ("models", "models")),
    ],
)
def test_a_folder_in_both_its_spellings(path, fqn, keys, parts):
    assert folders_of(model("m", path=path, fqn=("shop", *fqn)))[-1] == (("models", "shop", *keys), parts)


def test_exposures_and_packages_are_admitted_by_kind(tmp_path):
    theirs = {"package": "kit", "path": "dbt_packages/kit/models/x.sql"}
    kit = model("base", fqn=("kit", "base"), **theirs), model("top", reads=["base"], fqn=("kit", "top"), **theirs)
    nodes = *layers(), *kit, node("exposure", "board", reads=["mart1"], path="models/exposures.yml")
    shop = Shop(tmp_path, *nodes)

    assert (rare(adopt(shop)), shop.denied(node("exposure", "new", reads=["mart2"]))) == (set(), set())
    assert shop.read("dbt_project.yml")["models"]["kit"] == {"+meta": {"authorize": [{"package_name": "kit"}]}}

    trusting = Shop(tmp_path, *nodes, config=Config(authorization=AuthorizationConfig(packages="allow")))
    adopt(trusting)
    assert ("kit" not in trusting.read("dbt_project.yml")["models"], trusting.denied()) == (True, set())


def test_a_packages_test_may_keep_its_state_in_that_packages_table(tmp_path):
    state = model("state", package="kit", fqn=("kit", "state"), path="dbt_packages/kit/models/state.sql")
    shop = Shop(tmp_path, *layers(), state, data_test("watch", "mart1", macros=("macro.kit.test_anomalies",)))

    adopt(shop)

    admitting = [keys for keys, rules in shop.project().folder_rules.items() if {"resource_type": "test"} in rules]
    assert admitting == [("models", "kit")]


def test_a_test_that_stores_rows_of_two_tables_goes_on_doing_so(tmp_path):
    shop = Shop(tmp_path, *layers(), node("test", "t", reads=["int1", "int2"], test=TestSettings(stores_failures=True)))

    adopt(shop)

    admitting = [keys[-1] for keys, rules in shop.project().folder_rules.items() if {"resource_type": "test"} in rules]
    assert admitting == ["work"]


def test_replace_removes_an_earlier_adoption_and_keeps_what_people_wrote(tmp_path):
    shop = Shop(tmp_path, *layers(), own={"stg0": [{"name": "int0"}]})
    shop.edit(
        lambda lists: write_rules(
            lists,
            plan_rules(
                readers(shop, lists), shop.config, set(lists.project.nodes) - {"source.shop.raw.raw"}, open_to_all=False
            ),
        )
    )
    shop.nodes.append(at("marts/x/pry", "stg3"))
    assert "pry -> stg3" in shop.denied()

    adopted = adopt(shop, replacing=True)

    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("models/**/*.yml")] == [YAML]
    assert "+++ /dev/null" in shop.diff
    assert "stg0" in adopted.summary[-1]
    assert (rare(adopted), shop.denied(at("work/new", "stg0", "stg1"))) == (set(), {"pry -> stg3", "new -> stg0"})


def test_pruning_removes_dead_rules_once_and_keeps_those_of_another_target(tmp_path):
    elsewhere = {"resource_type": "model", "database": "prod", "schema": ".*"}
    folders = {"staging": {"+meta": {"authorize": [{"name": "gone"}, {"path": "models/marts/.*"}, elsewhere]}}}
    nodes = at("staging/a"), at("staging/b"), at("staging/c"), at("marts/m", "a")
    shop = Shop(tmp_path, *nodes, folders=folders, own={"c": [{"name": "gone"}]})
    unused = [item for item in judged(shop.project(), {}).findings if item.code == "unused-rule"]
    assert sorted(item.related[:10] for item in unused) == ["{database:", "{name: gon", "{name: gon"]

    adopted = shop.edit(lambda lists: prune_rules(lists, shop.config, set(lists.project.nodes)))

    assert adopted.summary == ["2 unused rules to remove."]
    assert shop.project().folder_rules == {("models", "shop", "staging"): [{"path": "models/marts/.*"}, elsewhere]}
    assert shop.project().nodes["model.shop.c"].meta == {"authorize": []}


def test_a_rename_moves_rules_baseline_entries_and_waivers(tmp_path):
    rules = [
        {"name": "other|old"},
        {"name": "older"},
        {"path": r"models/old\.sql"},
        {"resource_type": "seed", "name": "old"},
        {"path": "models/(old|billing)/.*"},
    ]
    shop = Shop(tmp_path, at("a"), at("new", "a"), at("b", "new"), own={"a": rules, "old": [{"name": "b"}]})
    waiver = {"node": "old", "related": "model.shop.old", "only": ["id, old", "older"]}
    renaming = Renaming(shop.project(), "old", "new")

    assert shop.edit(renaming.in_rules) == []
    renaming.in_waivers({"waivers": [waiver]})

    assert shop.denied() == set()
    assert shop.project().nodes["model.shop.a"].meta["authorize"] == [
        {"name": "other|new"},
        rules[1],
        {"path": r"models/new\.sql"},
        *rules[3:],
    ]
    assert waiver == {"node": "new", "related": "model.shop.new", "only": ["id, new", "older"]}


@pytest.mark.parametrize(
    ("code", "before", "after"),
    [
        ("unauthorized-reference", "old", "new"),
        ("lost-view", "old", "new"),
        ("missing-policy-tag", "old", "old"),
        ("failed-test", "old_id, unique_old_old_id", "old_id, unique_new_old_id"),
        ("failed-test", "old_rows", "old_rows"),
    ],
)
def test_a_rename_tells_the_model_and_its_tests_from_a_column(code, before, after):
    tests = (data_test(name, "new") for name in ("unique_new_old_id", "old_rows", "new_rows"))
    waiver = {"code": code, "node": "other", "only": [before]}

    Renaming(project(model("new"), *tests), "old", "new").in_waivers({"waivers": [waiver]})

    assert waiver["only"] == [after]
