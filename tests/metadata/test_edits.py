import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gov_assets.editing.edits import Edits
from gov_assets.model.errors import GovError


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def appending(root, *names):
    edits = Edits(root)
    for name in names:
        edits.put(name, edits.read(name) + "b: é\r\n")
    return edits


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_file_keeps_its_encoding_line_ends_mode_and_links(tmp_path, encoding):
    real, link = tmp_path / "real.yml", tmp_path / "link.yml"
    real.write_bytes("a: ü\r\n".encode(encoding))
    real.chmod(0o640)
    link.symlink_to(real)

    appending(tmp_path, "link.yml").write()

    assert snapshot(tmp_path) == dict.fromkeys([real, link], "a: ü\r\nb: é\r\n".encode(encoding))
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("failure", "reported"), [(OSError(28, "No space left"), GovError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failure_part_way_leaves_the_project_as_it_was(tmp_path, monkeypatch, failure, reported):
    for name in ("a.yml", "z.yml"):
        (tmp_path / name).write_text("a: 1\n")
    before = snapshot(tmp_path)
    replace = Path.replace

    def fail_on_the_last(self, target):
        if target.name == "z.yml":
            raise failure
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", fail_on_the_last)
    with pytest.raises(reported):
        appending(tmp_path, "a.yml", "new/folder/b.yml", "z.yml").write()

    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("meddle", "problem"),
    [
        (lambda path: path.write_text("a: 2\n"), "changed after it was read"),
        (lambda path: path.chmod(0o444), "read-only"),
    ],
)
def test_nothing_is_written_if_one_file_may_not_be(tmp_path, meddle, problem):
    (tmp_path / "z.yml").write_text("a: 1\n")
    edits = appending(tmp_path, "a.yml", "z.yml")
    meddle(tmp_path / "z.yml")
    before = snapshot(tmp_path)

    with pytest.raises(GovError, match=problem):
        edits.write()
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["dbt_packages/p/a.yml", "vendor/p/a.yml", "vendor/local/a.yml", "models/../vendor/a"])
def test_installed_packages_are_refused(tmp_path, name):
    (tmp_path / "dbt_project.yml").write_text("packages-install-path: vendor")
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/local").symlink_to(tmp_path / "elsewhere")

    with pytest.raises(GovError, match="installed package"):
        appending(tmp_path, name)


TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "c\r\n", "\n", "d\n", "e\n", "é", "\f\n"]), min_size=1).map("".join)


@settings(max_examples=40)
@given(st.none() | TEXTS, TEXTS)
def test_git_applies_the_diff(tmp_path_factory, before, after):
    root = tmp_path_factory.mktemp("diff")
    if before is not None:
        (root / "a.yml").write_bytes(before.encode())
    edits = Edits(root)
    edits.put("a.yml", after)

    subprocess.run(["git", "apply", "--allow-empty"], cwd=root, input=edits.diff().encode(), capture_output=True)

    assert (root / "a.yml").read_bytes() == after.encode()
