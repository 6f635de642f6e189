"""Any edit of any YAML file: dbt reads the edit, and everything else as before."""

import json
import re

import pytest
from dbt.clients.jinja import get_rendered
from dbt.clients.yaml_helper import load_yaml_text
from hypothesis import given, settings
from hypothesis import strategies as st

from gov_assets.editing.yaml_file import YamlFile
from gov_assets.editing.yaml_text import literal

KEYS = ["name", "config", "meta", "columns", "description", "tags", "é", "+schema"]
SCALARS = [
    *("plain", "two words", "é日本😀", "no", "12", "1.5", "~", "2024-01-31", "1:30", "a#b", "!!str 5"),
    *("'single ''q'''", '"double\\n"', "\"{{ doc('x') }}\"", "'# not a comment'", "''"),
]
VALUES = [
    *("new", "on", "No", "1e3", "007", "", " lead", "a: b", "a #b", "*", "- x", "é\n日本\r\n", "\x85\u2028\x00", "<<"),
    *('q"\\', "it's", "=", "2024-01-31", 3, 1, True, None, 1e20, [], {}, ["*"], ["x" * 50, "y"], [["a"], {"b": "c"}]),
    *({"meta": {"authorize": [{"name": "a|b", "schema": ".*"}]}}, [{"name": "c", "tags": ["t"]}]),
]


def as_dbt_reads(text):
    return json.dumps(load_yaml_text(text.strip()), sort_keys=True, default=str)


class Author:
    """Writes YAML by hand, with every habit that people have."""

    def __init__(self, random):
        self.random = random
        self.step, self.dash = random.choice([2, 2, 4]), random.choice([0, 2, 4])
        self.anchors = {}
        self.count = 0

    def chance(self, share):
        return self.random.random() < share

    def comment(self):
        self.count += 1
        return f" # note-{self.count}; - é:" if self.chance(0.2) else ""

    def anchor(self, kind):
        if not self.chance(0.25):
            return ""
        self.count += 1
        self.anchors[f"a{self.count}"] = kind
        return f"&a{self.count} "

    def alias(self, kind=None):
        names = [name for name, its_kind in self.anchors.items() if kind in (None, its_kind)]
        return f"*{self.random.choice(names)} " if names else None

    def keys(self):
        return self.random.sample(KEYS, self.random.randint(1, 4))

    def flow(self, depth):
        shape = self.random.choice(["scalar", "scalar", "alias", "list", "mapping"] if depth else ["scalar"])
        if shape == "list":
            text = "[" + ", ".join(self.flow(depth - 1) for _ in range(self.random.randint(0, 3))) + "]"
        elif shape == "mapping":
            text = "{ " + ", ".join(f"{key}: {self.flow(depth - 1)}" for key in self.keys()[1:]) + " }"
        elif shape == "alias" and self.alias():
            return self.alias()
        else:
            text = self.random.choice(SCALARS)
        return self.anchor(shape) + text

    def value(self, head, column, depth):
        shape = self.random.choice(["flow", "flow", "text", "null", "alias"] + ["mapping", "list"] * depth)
        is_item = head.endswith("-")
        if shape == "text":
            header, pad = self.random.choice(["|", ">", "|-", ">-", "|+"]), " " * (column + 2)
            return [f"{head} {header}{self.comment()}", f"{pad}some: text", "", f"{pad}# kept"]
        if shape == "null":
            return [head + self.comment()]
        if shape in ("flow", "alias"):
            return [f"{head} {(shape == 'alias' and self.alias()) or self.flow(2)}{self.comment()}"]
        inner = column + (2 if is_item else self.step if shape == "mapping" else self.dash)
        lines = self.mapping(inner, depth - 1) if shape == "mapping" else self.items(inner, depth - 1)
        # PyYAML's releases disagree about a list of merges in which one merges another.
        anchor = self.anchor("merger" if lines[0].lstrip().startswith("<<") else shape)
        if is_item and not anchor:
            return [f"{head} {lines[0].lstrip()}", *lines[1:]]
        return [f"{head} {anchor}".rstrip() + self.comment(), *lines]

    def gap(self, column):
        return self.random.choice([[], [], [], [""], [" " * column + self.comment().strip()]])

    def mapping(self, column, depth):
        lines = []
        if self.alias("mapping") and self.chance(0.3):
            several = f"[{self.alias('mapping')}, {self.alias('mapping')}]"
            bases = self.random.choice([self.alias("mapping"), self.alias("merger") or several, several])
            lines.append(f"{' ' * column}<<: {bases}")
        for key in self.keys():
            lines += self.value(f"{' ' * column}{key}:", column, depth) + self.gap(column)
        return lines

    def items(self, column, depth):
        count = self.random.randint(1, 3)
        return [line for _ in range(count) for line in self.value(" " * column + "-", column, depth) + self.gap(column)]

    def document(self):
        lines = self.random.choice([[], ["---"], ["# top"]]) + self.mapping(0, 3)
        newline = self.random.choice(["\n", "\r\n"])
        return newline.join(lines) + self.random.choice([newline, newline, ""])


def collections(value):
    if isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from collections(child)


def edit(data, random, only_add):
    target, value = random.choice(list(collections(data))), json.loads(json.dumps(random.choice(VALUES)))
    places = list(target) if isinstance(target, dict) else range(len(target))
    action = "add" if only_add or not places else random.choice(["add", "set", "remove"])
    if action == "set":
        target[random.choice(places)] = value
    elif action == "remove":
        del target[random.choice(places)]
    elif isinstance(target, dict):
        target.setdefault(random.choice(["added", "policy_tags", "no"]), value)
    else:
        target.insert(len(target) if only_add else random.randint(0, len(target)), value)


@pytest.mark.parametrize("only_add", [True, False])
@settings(max_examples=600)
@given(random=st.randoms(use_true_random=True))
def test_an_edited_file_says_the_edit_and_otherwise_what_it_said(random, only_add):
    text = Author(random).document()
    file = YamlFile(text, "schema.yml")
    assert json.dumps(file.data, sort_keys=True, default=str) == as_dbt_reads(text)
    assert file.render() == text

    for _ in range(random.randint(1, 4)):
        edit(file.data, random, only_add)
    edited = file.render()

    assert as_dbt_reads(edited) == json.dumps(file.data, sort_keys=True, default=str)
    if "\r\n" in text:
        assert not re.search(r"(?<!\r)\n", edited)
    if only_add:
        assert re.findall(r"note-\d+", edited) == re.findall(r"note-\d+", text)
    if only_add and not re.search(r"[&\[{]|[|>]", text):
        remaining = iter(edited.splitlines())
        assert all(line in remaining for line in text.splitlines() if line.strip())


PIECES = ["{{", "}}", "{%", "%}", "{#", "#}", "{", "raw", " endraw ", "env_var('X')", "\n", "\r", "\\", '"', "'", "-"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join))
def test_literal_text_comes_out_of_dbt_as_it_went_in(text):
    file = YamlFile("", "schema.yml")
    file.data["description"] = literal(text)

    assert get_rendered(load_yaml_text(file.render().strip())["description"], {}) == text
