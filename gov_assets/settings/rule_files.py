"""Loading the files and modules that `rules` names."""

import contextlib
import importlib.util
import sys
import threading
import traceback
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from types import ModuleType

from gov_assets.model.errors import GovError
from gov_assets.model.rule import Rule, collectors
from gov_assets.settings.config_file import error_at

_loading = threading.Lock()


def load_rules(config_path: Path, names: Sequence[str], own_codes: Container[str]) -> tuple[Rule, ...]:
    """Each file is run from its source every time, so that no cache hides an edit."""
    rules: dict[str, Rule] = {}
    for index, name in enumerate(names):
        with _loading, _importing_from(config_path.parent), contextlib.redirect_stdout(sys.stderr):
            path, package = find_rules(name, config_path.parent)
            found = _run(path, package) if path else []
        if not found:
            problem = f"{path} has no @rule function." if path else f"there is no file or module '{name}'."
            raise error_at(config_path, ("rules", index), problem)
        for rule in found:
            if rule.code in own_codes:
                raise GovError(f"{_place(rule)}: '{rule.code}' is a code of gov_assets. Give the rule another.")
            if _place(earlier := rules.setdefault(rule.code, rule)) != _place(rule):
                raise GovError(f"{_place(rule)}: the rule at {_place(earlier)} has the code '{rule.code}' too.")
    return tuple(rules.values())


def _place(rule: Rule) -> str:
    return f"{rule.path}:{rule.line}"


def find_rules(name: str, folder: Path) -> tuple[Path | None, str]:
    """The source file, and the package that it is part of."""
    if name.lower().endswith(".py") or "/" in name:
        path = (folder / Path(name).expanduser()).resolve()
        return path if path.is_file() else None, ""
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError:
        return None, ""
    except Exception as error:
        raise GovError(f"the rules in {name} cannot be loaded: {type(error).__name__}: {error}") from None
    return (Path(spec.origin), spec.parent or "") if spec and spec.origin and spec.has_location else (None, "")


def _run(path: Path, package: str) -> list[Rule]:
    module = ModuleType(".".join(filter(None, (package, f"gov_rules_{path.stem}"))))
    module.__file__, module.__package__ = str(path), package
    # A dataclass looks its module up here.
    sys.modules[module.__name__] = module
    made: list[Rule] = []
    collectors.append(made)
    try:
        with _importing_from(path.parent) if not package else contextlib.nullcontext():
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except SyntaxError as error:
        raise GovError(
            f"{error.filename or path}:{error.lineno or 1}: this is not valid Python: {error.msg}."
        ) from None
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, GovError) else f"{type(error).__name__}: {error}"
        raise GovError(f"{path}:{line_of_error(error, str(path)) or 1}: {cause}") from None
    finally:
        collectors.pop()
    # A module that was imported before has made its rules already.
    imported = (getattr(value, "gov_rule", None) for value in vars(module).values() if callable(value))
    return [*made, *(rule for rule in imported if isinstance(rule, Rule))]


def line_of_error(error: BaseException, path: str) -> int | None:
    """The last line of the file that was running."""
    return next((f.lineno for f in reversed(traceback.extract_tb(error.__traceback__)) if f.filename == path), None)


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Lets a rule import its neighbours, and forgets them afterwards, so that they too are read anew."""
    known, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.append(str(folder))
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        for name in sys.modules.keys() - known:
            top = folder / name.partition(".")[0]
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            if file.is_relative_to(top) or file == top.with_suffix(".py"):
                del sys.modules[name]
        sys.path.remove(str(folder))
