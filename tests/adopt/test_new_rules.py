import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gov_assets.adopt.new_rules import plan_rules, write_rules
from gov_assets.adopt.rules.lists import RuleLists
from gov_assets.adopt.rules.readers import NodeReaders
from gov_assets.checks.authorization.access import Authorizer
from gov_assets.dbt.layers import Layers
from gov_assets.editing.edits import Edits
from gov_assets.editing.yaml_project import ProjectYaml
from gov_assets.model.config import AuthorizationConfig, Config
from tests.support.factories import data_test, model, node, project, source

DENY = Config()


def planned(shop, root, config=DENY, open_to_all=False):
    return plan_rules(
        NodeReaders(shop, Authorizer(shop, config), Layers(shop, root)),
        config,
        shop.nodes.keys(),
        open_to_all=open_to_all,
    )


def readers(plan):
    return {node_id.split(".", 2)[2]: [rule["name"] for rule in rules] for node_id, rules in plan.items()}


@settings(max_examples=50)
@given(st.lists(st.text("ab_.|+(", min_size=1, max_size=3), min_size=2, max_size=6, unique=True), st.data())
def test_the_rules_admit_todays_readers_and_no_others(tmp_path_factory, names, data):
    root = tmp_path_factory.mktemp("shop")
    reads = [data.draw(st.sets(st.sampled_from(names[:index]))) if index else () for index in range(len(names))]
    shop = project(*(model(name, reads=sorted(read)) for name, read in zip(names, reads, strict=True)))

    adopted = write_rules(RuleLists(ProjectYaml(shop, Edits(root))), planned(shop, root)).project

    authorizer = Authorizer(adopted, DENY)
    for reader in adopted.nodes.values():
        assert {read.id for read in adopted.nodes.values() if authorizer.admits(reader, read)} == set(reader.parents)


def test_existing_rules_tests_and_unread_nodes_are_left_alone(tmp_path):
    shop = project(
        model("closed", authorize=[]),
        model("a", reads=["closed"]),
        model("leaf"),
        data_test("unique_leaf", on="leaf"),
        node("exposure", "board", reads=["a"]),
    )
    allow = Config(authorization=AuthorizationConfig("allow"))

    assert readers(planned(shop, tmp_path)) == {"a": ["board"]}
    assert readers(planned(shop, tmp_path, allow)) == {"a": ["board"], "leaf": []}
    assert planned(shop, tmp_path, open_to_all=True) == {"model.shop.a": ["*"], "model.shop.leaf": ["*"]}


def test_readers_on_other_targets_are_admitted(tmp_path):
    branch = "{% if target.name == 'prod' %}{{ source('raw', 'users') }}{% endif %} {# {{ ref('b') }} #} -- ref('b')"
    prod_only = model("prod_only", raw_sql="{{ config(enabled=target.name == 'prod') }} {{ ref('shop', 'a') }}")
    retired = model("retired", raw_sql="{{ config(enabled=false) }} {{ ref('b') }}")
    disabled = {entry.id: entry for entry in (prod_only, retired)}
    shop = project(source("users"), model("a", raw_sql=branch), model("b"), disabled=disabled)

    assert readers(planned(shop, tmp_path)) == {"raw.users": ["a"], "a": ["prod_only"]}


def test_one_version_of_a_reader_does_not_admit_the_others(tmp_path):
    v1, v2 = (
        model("r", id=f"model.shop.r.v{v}", version=v, alias=f"r_v{v}", reads=reads)
        for v, reads in (("1", ["old", "both"]), ("2", ["both"]))
    )
    plan = planned(project(model("old"), model("both"), v1, v2), tmp_path)

    assert [rule.get("identifier") for rule in plan["model.shop.old"] + plan["model.shop.both"]] == ["r_v1", None]


def test_a_package_is_reported_and_the_rest_is_written(tmp_path):
    theirs = model("theirs", package="other", path="dbt_packages/other/models/theirs.sql")
    shop = project(theirs, model("a", reads=["theirs"]), model("b", reads=["a"]))
    files = ProjectYaml(shop, Edits(tmp_path))

    adopted = write_rules(RuleLists(files), planned(shop, tmp_path))
    files.finish().write()

    assert (adopted.summary, adopted.refused) == (
        ["Rules for 1 node."],
        ["theirs belongs to the installed package other"],
    )
    [entry] = yaml.safe_load((tmp_path / "models/_models.yml").read_text())["models"]
    assert entry["config"]["meta"]["authorize"] == [{"resource_type": "model", "package_name": "shop", "name": "b"}]
