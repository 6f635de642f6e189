"""A cache that another version of the code has written is rebuilt."""

import msgspec

from gov_assets.rendering.cache import StoredSql
from gov_assets.settings import cache


def test_a_value_comes_back_only_to_the_code_that_stored_it(tmp_path, monkeypatch):
    cache.store_as(StoredSql("whole", "dev"), tmp_path, "sql", "key")
    assert cache.load_as(StoredSql, tmp_path, "sql", "key") == StoredSql("whole", "dev")

    monkeypatch.setattr(cache, "_code_version", lambda: b"x" * 32)

    assert cache.load_as(StoredSql, tmp_path, "sql", "key") is None


def test_a_value_of_another_shape_or_of_the_last_release_is_left_unused(tmp_path):
    cache.store_as([1, 2], tmp_path, "sql", "shape")
    cache.store(tmp_path, "sql", "release", msgspec.msgpack.encode({"whole": "whole"}))

    assert [cache.load_as(StoredSql, tmp_path, "sql", key) for key in ("shape", "release")] == [None, None]
