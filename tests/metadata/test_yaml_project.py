import pytest
import yaml

from gov_assets.editing.edits import Edits
from gov_assets.editing.yaml_project import NotEditable, ProjectYaml, meta_of
from tests.support.factories import model, node, project, source


@pytest.fixture
def files(tmp_path):
    def open_project(*nodes, **texts):
        (tmp_path / "models").mkdir()
        for name, text in texts.items():
            (tmp_path / "models" / f"{name}.yml").write_text(text)
        return ProjectYaml(project(*nodes), Edits(tmp_path))

    return open_project


def written(yamls):
    edits = yamls.finish()
    edits.write()
    return {path.relative_to(edits.root).as_posix(): yaml.safe_load(path.read_text()) for path in edits.paths}


def test_a_node_without_an_entry_joins_the_file_of_its_neighbours(files):
    new = model("new")
    yamls = files(new, model("a", yaml_path="models/schema.yml"), schema="models: [{name: a}]")
    yamls.column(new, "id")["data_type"] = "int"

    entry = {"name": "new", "columns": [{"name": "id", "data_type": "int"}]}
    assert written(yamls) == {"models/schema.yml": {"models": [{"name": "a"}, entry]}}


def test_a_new_file_is_named_as_the_folder_does_it(files):
    new, seed = model("new"), node("seed", "codes", path="seeds/codes.csv")
    yamls = files(new, seed, model("a", yaml_path="models/a.yml"), a="models: [{name: a}]")
    yamls.entry(new)
    yamls.entry(seed)

    assert written(yamls) == {
        "models/new.yml": {"version": 2, "models": [{"name": "new"}]},
        "seeds/_seeds.yml": {"version": 2, "seeds": [{"name": "codes"}]},
    }


def test_a_source_table_is_found_under_a_computed_name_and_its_column_in_any_case(files):
    users = source("users")
    text = "sources: [{name: \"{{ var('raw') }}\", tables: [{name: users, columns: [{name: Email}]}]}]"
    yamls = files(users, sources=text)

    assert yamls.column(users, "EMAIL") == {"name": "Email"}
    assert written(yamls) == {}


def test_a_column_of_one_version_does_not_change_the_others(files):
    v1, v2 = (model("a", id=f"model.shop.a.v{v}", version=v, yaml_path="models/a.yml") for v in "12")
    text = """
models:
  - name: a
    columns: [{name: id, data_type: int, data_tests: [unique]}, {name: old}]
    versions: [{v: 1}, {v: 2, columns: [{include: all, exclude: [old]}]}]
"""
    yamls = files(v1, v2, a=text)
    yamls.column(v1, "id")["description"] = "first"
    yamls.column(v1, "old")["description"] = "only here"

    [entry] = written(yamls)["models/a.yml"]["models"]
    assert entry["versions"][0]["columns"] == [{"name": "id", "data_type": "int", "description": "first"}]
    assert [column.get("description") for column in entry["columns"]] == [None, "only here"]


def test_meta_goes_where_the_entry_has_it_already():
    old, new = {"meta": None}, {}
    meta_of(old)["a"] = meta_of(new)["a"] = 1

    assert (old, new) == ({"meta": {"a": 1}}, {"config": {"meta": {"a": 1}}})


@pytest.mark.parametrize("yaml_path", [None, "dbt_packages/other/models/a.yml"])
def test_a_node_of_a_package_is_not_edited(files, yaml_path):
    theirs = model("a", package="other", path="dbt_packages/other/models/a.sql", yaml_path=yaml_path)

    with pytest.raises(NotEditable, match="installed package"):
        files(theirs).entry(theirs)
