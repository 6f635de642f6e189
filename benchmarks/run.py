"""Measures gov_assets beside its peers: `python -m benchmarks.run [SUITE]...`.

Projects and peers are set up once, under .tools/bench. The figures go to stdout as a Markdown table.
"""

import argparse
import compileall
import functools
import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from benchmarks.relay import running_relay
from benchmarks.timing import Command, Cost, medians
from scripts.postgres import running_postgres

HERE = Path(__file__).resolve().parent
WORK = HERE.parent / ".tools" / "bench"
BIN = Path(sys.executable).parent
PEERS = ("dbt-bouncer==4.3.0", "dlin-cli==0.2.6")
BOUNCER_CHECKS = [
    {"name": "check_lineage_permitted_upstream_models", "include": "^models/staging", "upstream_path_pattern": "$^"},
    {"name": "check_lineage_permitted_upstream_models", "upstream_path_pattern": "^models/(staging|intermediate)"},
    {"name": "check_lineage_seed_cannot_be_used", "include": "^models/(intermediate|marts)"},
    {"name": "check_lineage_source_cannot_be_used", "include": "^models/(intermediate|marts)"},
]

# Our cost and the peer's, and the same after a few words on the work.
Costs = tuple[Cost, Cost]
Row = tuple[str, Cost, Cost]


def call(*arguments: str | Path, cwd: Path = HERE.parent) -> None:
    subprocess.run(arguments, cwd=cwd, check=True, stdout=sys.stderr)


def peer(name: str) -> Path:
    program = WORK / "peers" / "bin" / name
    if not program.exists():
        call(sys.executable, "-m", "venv", WORK / "peers")
        call(program.with_name("pip"), "install", "--quiet", *PEERS)
    return program


def project(models: int, *flags: str, compiled: bool = False) -> Path:
    """With its parsed manifest in parsed/, and in target/ the parsed or the compiled one."""
    root = WORK / "".join([str(models), *flags])
    if not (root / "parsed" / "manifest.json").exists():
        call(sys.executable, HERE / "make_project.py", str(models), root, *flags)
        call(BIN / "dbt", "--quiet", "parse", cwd=root)
        shutil.copytree(root / "target", root / "parsed")
    if compiled and not (root / "target" / "compiled").exists():
        call(BIN / "dbt", "--quiet", "compile", cwd=root)
    return root


def check(rounds: int) -> Iterator[Row]:
    root = project(2000, compiled=True)
    (root / "bouncer.yml").write_text(
        yaml.safe_dump({"dbt_artifacts_dir": "parsed", "manifest_checks": BOUNCER_CHECKS})
    )
    gov = [BIN / "gov", "check", "--manifest"]
    dlin = [peer("dlin"), "column", "upstream", *sorted(path.stem for path in root.glob("models/**/*.sql"))]
    commands = {
        "authorization": Command([*gov, "parsed/manifest.json", "--only", "authorization", "--no-cache"], root),
        "dbt-bouncer": Command([peer("dbt-bouncer"), "--config-file", "bouncer.yml"], root),
        "cold": Command([*gov, "target/manifest.json", "--no-cache"], root),
        "dlin cold": Command([*dlin, "--no-cache"], root),
        "warm": Command([*gov, "target/manifest.json"], root),
        "dlin warm": Command(dlin, root),
    }
    medians(commands, 1)
    cost = medians(commands, rounds + 2)
    yield (
        "`gov check --only authorization`, parsed manifest / dbt-bouncer",
        cost["authorization"],
        cost["dbt-bouncer"],
    )
    yield "`gov check --no-cache`, compiled manifest / dlin", cost["cold"], cost["dlin cold"]
    yield "the same with a warm cache / dlin cached", cost["warm"], cost["dlin warm"]


def offline(rounds: int) -> Iterator[Row]:
    root = project(800, "--macros")
    model = min(root.glob("models/intermediate/**/*.sql"))
    sql, edits = model.read_text(), itertools.count()
    gov = [BIN / "gov", "check", "--offline"]
    commands = {
        "edited": Command(gov, root, lambda: model.write_text(f"{sql}\nlimit {next(edits)}\n")),
        # The first takes in the edit, so that the second is warm.
        "catching up": Command([BIN / "dbt", "parse"], root),
        "parse": Command([BIN / "dbt", "parse"], root),
        "unchanged": Command(gov, root),
    }
    try:
        medians(commands, 1)
        cost = medians(commands, rounds + 2)
    finally:
        model.write_text(sql)
    yield "`gov check --offline`, 800 models with macros / a warm `dbt parse`", cost["unchanged"], cost["parse"]
    yield "the same after one model is edited", cost["edited"], cost["parse"]


def scale(rounds: int) -> Iterator[Row]:
    root = project(2000, compiled=True)
    call(sys.executable, HERE / "multiply.py", root / "target/manifest.json", root / "target/tenfold.json", "10")
    gov = [BIN / "gov", "check", "--no-cache", "--manifest"]
    cost = medians({name: Command([*gov, f"target/{name}.json"], root) for name in ("tenfold", "manifest")}, rounds)
    yield "`gov check --no-cache` on 20,000 models / on 2,000", cost["tenfold"], cost["manifest"]


def dagster(side: str, work: str, root: Path, prepare: Callable[[], object] = lambda: None) -> Command:
    return Command([sys.executable, HERE / "dagster_process.py", side, work, root], root, prepare)


def load(rounds: int) -> Iterator[Row]:
    cost = medians({side: dagster(side, "load", project(2000)) for side in ("governed", "decorated", "plain")}, rounds)
    yield "loading the definitions of 2,000 models / plain `@dbt_assets`", cost["governed"], cost["plain"]
    yield "the same with `@governed_dbt_assets`", cost["decorated"], cost["plain"]


def build(rounds: int) -> Iterator[Row]:
    for flags, work in (((), "with macros"), (("--freshness",), "with macros and source thresholds")):
        root = project(200, "--macros", *flags)
        forget = functools.partial(shutil.rmtree, root / "target/gov", ignore_errors=True)
        commands = {"governed": dagster("governed", "run", root, forget), "plain": dagster("plain", "run", root)}
        cost = medians(commands, rounds)
        yield f"a first run of 200 models {work}, on SQLite / plain `@dbt_assets`", cost["governed"], cost["plain"]


def command(rounds: int) -> Iterator[Row]:
    root = project(200, "--macros", "--freshness")

    def forget() -> None:
        for folder in ("target/gov", ".gov"):
            shutil.rmtree(root / folder, ignore_errors=True)

    commands = {"gov": Command([BIN / "gov", "build"], root, forget), "plain": dagster("plain", "run", root)}
    cost = medians(commands, rounds)
    yield "a first `gov build` of 200 models with source thresholds / plain `@dbt_assets`", cost["gov"], cost["plain"]


def deployed(rounds: int) -> Iterator[Row]:
    # Not at the top: a child's peak memory starts at that of this process, and Dagster is large.
    from benchmarks import daemon

    seconds = daemon.medians(("governed", "plain"), project(200, "--macros", "--freshness"), rounds)
    work = "a run of 200 models that the daemon starts, with PostgreSQL storage and freshness / plain `@dbt_assets`"
    yield work, Cost(seconds["governed"]), Cost(seconds["plain"])


def on_postgres(name: str, sql: dict[str, str], described: list[dict[str, object]], delay: float, rounds: int) -> Costs:
    """`gov-dbt build` and `dbt build` of these tables, with every round trip delayed by that many seconds."""
    root = WORK / name
    shutil.rmtree(root, ignore_errors=True)
    (root / "models").mkdir(parents=True)
    for model, text in sql.items():
        (root / f"models/{model}.sql").write_text(text)
    with running_postgres() as url, running_relay(urlsplit(url).port or 0, seconds=delay) as port:
        server = urlsplit(url)
        login = {"user": server.username, "password": server.password, "dbname": server.path[1:]}
        output = {"type": "postgres", "host": "127.0.0.1", "port": port, **login, "schema": "shop", "threads": 8}
        files = {
            "models/schema.yml": {"models": described},
            "dbt_project.yml": {"name": name, "profile": name, "models": {"+materialized": "table"}},
            "profiles.yml": {name: {"target": "dev", "outputs": {"dev": output}}},
            "governance.yml": {"authorization": {"default": "allow"}},
        }
        for file, content in files.items():
            (root / file).write_text(yaml.safe_dump(content))
        commands = {program: Command([BIN / program, "build"], root) for program in ("gov-dbt", "dbt")}
        medians(commands, 1)
        cost = medians(commands, rounds)
    return cost["gov-dbt"], cost["dbt"]


def tested(name: str, access: str) -> dict[str, object]:
    key = {"name": "id", "data_type": "integer", "data_tests": ["unique", "not_null"]}
    return {"name": name, "columns": [key, {"name": "amount", "data_type": "integer"}], "config": {"access": access}}


def latency(rounds: int) -> Iterator[Row]:
    def rows(number: int) -> str:
        return f"{{{{ ref('m{number - 16}') }}}}" if number >= 16 else "generate_series(1, 1000) as given (id)"

    sql = {f"m{number}": f"select id, id * {number} as amount from {rows(number)}" for number in range(48)}
    described = [tested(name, "public" if number % 2 else "protected") for number, name in enumerate(sql)]
    costs = on_postgres("distant", sql, described, 0.05, rounds + 2)
    yield "`gov-dbt build` of 48 tables, 50 ms from PostgreSQL / `dbt build`", *costs


def large(rounds: int) -> Iterator[Row]:
    sql = {"large": "select id, id % 97 as amount from generate_series(1, 5000000) as given (id)"}
    costs = on_postgres("large", sql, [tested("large", "public")], 0, rounds + 2)
    yield "`gov-dbt build` of five million rows on PostgreSQL / `dbt build`", *costs


def propagate(rounds: int) -> Iterator[Row]:
    root = project(2000, "--untagged", compiled=True)
    copy = WORK / "propagated"

    def fresh_copy() -> None:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(root, copy, ignore=shutil.ignore_patterns("target", "parsed", "logs"))

    gov = [BIN / "gov", "metadata", "propagate", "--write", "--manifest", root / "target/manifest.json"]
    commands = {"propagate": Command(gov, copy, fresh_copy), "compile": Command([BIN / "dbt", "compile"], root)}
    cost = medians(commands, rounds)
    if not any("policy_tags" in path.read_text() for path in copy.glob("models/marts/**/*.yml")):
        sys.exit("propagate tagged nothing")
    yield "`gov metadata propagate --write`, 2,000 models / `dbt compile`", cost["propagate"], cost["compile"]


def alerts(_rounds: int) -> Iterator[Row]:
    subprocess.run([sys.executable, "-m", "benchmarks.alert_backlog"], cwd=HERE.parent, check=True)
    yield from ()


def page(_rounds: int) -> Iterator[Row]:
    subprocess.run([sys.executable, "-m", "benchmarks.audit_page", project(2000)], cwd=HERE.parent, check=True)
    yield from ()


def main() -> None:
    suites = {
        suite.__name__: suite
        for suite in (check, offline, scale, load, build, command, latency, large, propagate, alerts, page, deployed)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", choices=[[], *suites])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ.update(DO_NOT_TRACK="1", PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}")
    # As pip does for an installed package, and has done for the peers.
    compileall.compile_dir(HERE.parent / "gov_assets", quiet=1)
    print("| Work / peer | gov_assets | Peer | Ratio |\n|---|---|---|---|")
    for name in options.suites or suites:
        for work, ours, theirs in suites[name](options.rounds):
            print(f"| {work} | {ours} | {theirs} | {ours.seconds / theirs.seconds:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
