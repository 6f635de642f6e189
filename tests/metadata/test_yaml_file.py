from textwrap import dedent

import pytest

from gov_assets.editing.yaml_file import YamlFile
from gov_assets.model.errors import GovError


def edited(text, change):
    file = YamlFile(dedent(text), "schema.yml")
    change(file.data)
    return file.render()


def test_new_lines_follow_the_indentation_and_spacing_of_the_file():
    def change(data):
        data["models"][0]["config"] = {"meta": {"authorize": ["*"]}}
        data["models"].append({"name": "no", "columns": [{"name": "on"}]})

    before = """\
        models:
        - name: 'café'  # first
          docs:
              show: yes
          columns:
          - name: id

        - name: b
          # - name: retired
        # the end
        """
    assert edited(before, change) == dedent("""\
        models:
        - name: 'café'  # first
          docs:
              show: yes
          config:
              meta:
                  authorize: ["*"]
          columns:
          - name: id

        - name: b
          # - name: retired

        - name: "no"
          columns:
          - name: "on"
        # the end
        """)


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        ("a: 'x' # why\n", "y", "a: 'y' # why\n"),
        ("a: {b: 1}\n", {"b": 1, "c": "d, e"}, 'a: {b: 1, c: "d, e"}\n'),
        ("a: [x,\n  y] # why\n", ["x", "y", "z"], "a: [x,\n  y, z] # why\n"),
        ("a: [] # why\n", [{"name": "x"}], "a: # why\n  - name: x\n"),
        ("a:\r\nb: 1", {"c": "d"}, "a:\r\n  c: d\r\nb: 1"),
        ("a: > # why\n  old\n\nb: 1\n", "new", "a: new # why\n\nb: 1\n"),
        ("# nothing yet\n", 1, "# nothing yet\na: 1\n"),
        ("a:\n  - name: x # gone\n  - name: z # stays\n", [{"name": "z"}], "a:\n  - name: z # stays\n"),
    ],
)
def test_a_value_is_set_in_the_style_of_its_place(before, value, after):
    assert edited(before, lambda data: data.update(a=value)) == after


SHARED = "a: &base\n  x: 1\nb: *base\nc: *base\n"


def test_an_edit_of_an_alias_merges_the_anchor():
    assert edited(SHARED, lambda data: data["b"].update(z=2)) == "a: &base\n  x: 1\nb:\n  <<: *base\n  z: 2\nc: *base\n"


def test_an_edit_of_an_anchor_moves_it_so_that_its_aliases_keep_their_value():
    assert edited(SHARED, lambda data: data["a"].update(z=2)) == "a:\n  x: 1\n  z: 2\nb: &base\n  x: 1\nc: *base\n"


def test_the_same_edit_of_an_anchor_and_all_its_aliases_is_written_once():
    def change(data):
        for entry in data.values():
            entry["z"] = 2

    assert edited(SHARED, change) == "a: &base\n  x: 1\n  z: 2\nb: *base\nc: *base\n"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a: 1\nb: [\n  c: }", "schema.yml:3: invalid YAML"),
        ("- a", "expected keys"),
        ("a: &x [*x]", "names no anchor"),
        ("a: 1\n---\nb: 2", "only one document"),
        ("a: 2024-13-45", "cannot read the value"),
        ("a: !custom x", "cannot read the value"),
        ("a: \x00", "character"),
        ("a: " + "[" * 500 + "]" * 500, "too deeply"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)), "too many"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(text, problem):
    with pytest.raises(GovError, match=problem):
        YamlFile(text, "schema.yml")


def test_the_comment_on_empty_block_text_stays():
    assert edited("about: >  # later\nb: 1\n", lambda data: data.update(about="now")) == "about: now  # later\nb: 1\n"
