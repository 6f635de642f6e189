import pytest

from gov_assets.adopt.rules.allowing import Allowing
from gov_assets.adopt.rules.subjects import subject_named
from gov_assets.model.config import AuthorizationConfig, Config
from gov_assets.model.errors import GovError
from tests.adopt.rule_files import Shop, at
from tests.support.factories import model, node
from tests.support.judging import judged

WORK = {"staging": {"+meta": {"authorize": [{"path": "models/work/.*"}]}}}
NODES = at("staging/a"), at("staging/b"), at("work/w", "a", "b"), at("marts/m", "a", "b"), at("marts/n", "a")


def allow(shop, reader, target):
    def change(lists):
        allowing = Allowing(lists, shop.config, subject_named(lists.project, reader))
        allowing.allow(subject_named(lists.project, target))
        return allowing.notes

    return shop.edit(change)


@pytest.mark.parametrize(
    ("reader", "target", "still_denied"),
    [
        ("m", "a", {"m -> b", "n -> a", "new -> a"}),
        ("M", "models/staging/a.sql", {"m -> b", "n -> a", "new -> a"}),
        ("models/marts/", "a", {"m -> b"}),
        ("m", "staging", {"n -> a", "new -> a"}),
        ("path:models/marts", ".\\models\\staging", set()),
    ],
)
def test_it_admits_the_reader_and_nobody_else_and_only_once(tmp_path, reader, target, still_denied):
    shop = Shop(tmp_path, *NODES, folders=WORK)

    allow(shop, reader, target)

    assert shop.denied(at("marts/new", "a")) == still_denied
    assert "already" in allow(shop, reader, target)[0]
    assert shop.diff == ""


def test_the_command_in_a_denial_cures_it(tmp_path):
    shop = Shop(tmp_path, *NODES, folders=WORK, own={"b": [{"name": "m"}]})
    denials = [item for item in judged(shop.project(), {}).errors if item.code == "unauthorized-reference"]
    assert (
        "shadows that of its folder, models.shop.staging in dbt_project.yml, which would admit w" in denials[-1].message
    )

    for denial in denials:
        allow(shop, *denial.help.partition("`gov allow ")[2].split()[:2])

    assert (len(denials), shop.denied()) == (3, set())


def test_a_folder_opens_a_list_of_its_own_only_where_the_reader_reads_it(tmp_path):
    own = {"b": [{"name": "w"}], "secret": []}
    shop = Shop(tmp_path, *NODES, at("staging/secret"), at("staging/deep/d"), folders=WORK, own=own)

    notes = allow(shop, "marts", "staging")

    assert shop.denied(at("marts/new", "secret", "d")) == {"new -> secret"}
    assert any("stays as it is: secret" in note for note in notes)


def test_a_subfolder_opens_without_the_folder_around_it(tmp_path):
    shop = Shop(tmp_path, *NODES[:3], at("staging/deep/d"), at("marts/m"), folders=WORK)

    allow(shop, "m", "deep")

    assert shop.denied(at("x/m2", "d"), at("work/w2", "d")) == {"m2 -> d"}
    assert shop.project().folder_rules["models", "shop", "staging"] == [{"path": "models/work/.*"}]


def test_those_who_needed_no_rule_keep_their_access(tmp_path):
    theirs = {"package": "kit", "path": "dbt_packages/kit/models/x.sql"}
    kit = model("base", fqn=("kit", "base"), **theirs), model("top", reads=["base"], fqn=("kit", "top"), **theirs)
    nodes = *kit, at("a"), at("m", "a", "base"), node("exposure", "board", reads=["a"])
    shop = Shop(tmp_path, *nodes, config=Config(authorization=AuthorizationConfig(packages="allow")))

    allow(shop, "m", "a")
    allow(shop, "m", "base")

    assert shop.denied(at("other", "base")) == {"other -> base"}


@pytest.mark.parametrize(
    ("reader", "target", "says"),
    [
        ("m", "aa", "no node is named 'aa'"),
        ("models/mart", "a", "Did you mean 'models/marts'"),
        ("m", "coded", r"config\(\), in models/coded.sql. Add this rule there: {resource_type: model"),
        ("m", "board", "cannot be read"),
    ],
)
def test_bad_input_is_named(tmp_path, reader, target, says):
    coded = at("coded", authorize=[], raw_sql="{{ config(meta={'authorize': []}) }} select 1")
    with pytest.raises(GovError, match=says):
        allow(Shop(tmp_path, *NODES, coded, node("exposure", "board")), reader, target)
