"""Makes a test of each table and claim, measures each table once, and prints it at the end."""

import warnings
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

from oracle_repro import OracleError
from oracle_repro.cli.common import terminal_display
from oracle_repro.engine.store import DEFAULT_STORE
from oracle_repro.errors import PromptWarning
from oracle_repro.output import runs
from oracle_repro.output.formats import print_page
from oracle_repro.output.tables import result_page
from oracle_repro.paper.definitions import load_table
from oracle_repro.paper.names import MINI, PAPER, table_numbers
from oracle_repro.paper.results import conclude, record
from oracle_repro.paper.selection import Options, select
from oracle_repro.progress import quiet_libraries, silently
from oracle_repro.reproduce import Display, run_table
from tests.support.marks import wants_gpu

CLAIMS = pytest.StashKey[list]()
MEASURED = pytest.StashKey()
PAGES = pytest.StashKey[dict]()


def options_for(config, table, scale, store=DEFAULT_STORE):
    """Each table takes those of the named parts that it has; None if it has none of a kind."""
    given, own = config.option, table.protocols[scale]
    models = [name for name in given.model if name in own.models]
    methods = [name for name in given.method if name in own.rows]
    metrics = [name for name in given.metric if name in own.columns.values()]
    if (
        (given.model and not models)
        or (given.method and not methods)
        or (given.metric and not metrics)
    ):
        return None
    return Options(
        models=models,
        prompts=given.prompts,
        column=given.column,
        methods=methods,
        metrics=metrics,
        reading=given.reading,
        limit=given.limit,
        all_prompts=given.all_prompts,
        seeds=given.seeds,
        decide=given.decide,
        hours=given.hours,
        dtype=given.dtype,
        device=given.device,
        offload=given.offload,
        store=Path(given.store or store),
    )


def collect_claims(config):
    claims = []
    for table in map(load_table, sorted(set(config.option.table or table_numbers()))):
        for scale in [MINI, PAPER] if wants_gpu(config) else [MINI]:
            if options := options_for(config, table, scale):
                protocol, checked = select(table, scale, options), set(table.claims(scale))
                own = table.protocols[scale].prompts
                # Other prompts are no claim of the table, but still get their measured verdict.
                claims += [
                    (table, scale, claim)
                    for claim in protocol.places()
                    if claim in checked
                    or (claim.prompts not in own and claim._replace(prompts=own[0]) in checked)
                ]
    found = {
        "model": {claim.model for *_, claim in claims},
        "method": {claim.method for *_, claim in claims},
        "metric": {
            name for table, scale, _ in claims for name in table.protocols[scale].columns.values()
        },
    }
    for field, names in found.items():
        if unknown := set(config.getoption(field)) - names:
            raise pytest.UsageError(f"No chosen table has the {field} {min(unknown)}.")
    return claims


def pytest_configure(config):
    given, config.stash[PAGES] = config.option, {}
    changes = [given.model, given.method, given.prompts, given.limit, given.seeds, given.dtype]
    changes += [given.metric, given.decide]
    if given.record and (any(changes) or given.reading != "paper" or wants_gpu(config)):
        raise pytest.UsageError("--record takes a whole miniature table, without other options.")
    try:
        config.stash[CLAIMS] = collect_claims(config)
    except OracleError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_generate_tests(metafunc):
    each, cases = "claim" in metafunc.fixturenames, {}
    for table, scale, claim in metafunc.config.stash[CLAIMS]:
        name = "-".join([f"table{table.number}", *(claim if each else [scale])])
        mark = pytest.mark.mini if scale == MINI else pytest.mark.gpu
        cases[name] = pytest.param(table, scale, *[claim] * each, id=name, marks=mark)
    metafunc.parametrize(("table", "scale", *["claim"] * each), list(cases.values()))


def measurer(pytestconfig):
    """A function that measures a table the first time that it is asked to."""
    results, is_worker = {}, hasattr(pytestconfig, "workerinput")
    capture = pytestconfig.pluginmanager.getplugin("capturemanager")
    # The miniature checks the code, which results kept from earlier code would not do.
    base = pytestconfig._tmp_path_factory.getbasetemp()
    fresh = base.joinpath(".." if is_worker else "", "store").resolve()

    def run(table, scale):
        options = options_for(pytestconfig, table, scale, fresh if scale == MINI else DEFAULT_STORE)
        quiet_libraries()
        # The first of several workers speaks for all; pytest-xdist passes its standard error on.
        speaks = not is_worker or pytestconfig.workerinput["workerid"] == "gw0"
        display = terminal_display() if speaks else Display()
        # The published sets hold prompts that are too long for CLIP, which must not fail their
        # images. A test's own filter would not do, since workers measure before any test starts.
        with (
            warnings.catch_warnings(action="default", category=PromptWarning),
            capture.global_and_fixture_disabled(),
            pytest.MonkeyPatch.context() as patch,
        ):
            if is_worker:  # as torchrun tells each process which GPU is its own
                patch.setenv("LOCAL_RANK", pytestconfig.workerinput["workerid"].removeprefix("gw"))
            display.say("")  # pytest has left its line open
            result = run_table(
                table.number,
                scale,
                options,
                replace(display, progress=silently) if is_worker else display,
            )
        if pytestconfig.option.record:
            record(result)
            runs.note_result(result := conclude(result.plan, result), result.plan)
        page = result_page(result, pytestconfig.option.details)
        with (console := Console()).capture() as text:
            # The paper's tables are longer than a screen, so they end with their answer too.
            print_page(page + page[:1] * (scale == PAPER), console)
        pytestconfig.stash[PAGES][f"{scale} {table.number}"] = text.get()
        return result

    def measured(table, scale):
        if (key := (table.number, scale)) not in results:
            try:
                results[key] = run(table, scale)
            except Exception as error:
                results[key] = error
        return results[key]

    return measured


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session):
    """pytest-xdist deals out tests, and a worker that got none of a table would leave its GPU idle.
    So every worker helps with every table, before any test."""
    measured = session.config.stash[MEASURED] = measurer(session.config)
    if hasattr(session.config, "workerinput") and not session.config.option.collectonly:
        for item in session.items:
            given = getattr(getattr(item, "callspec", None), "params", {})
            if "measure" in getattr(item, "fixturenames", ()):
                measured(given["table"], given["scale"])
    return (yield)


@pytest.fixture(scope="session")
def measure(pytestconfig):
    def result_of(table, scale):
        if isinstance(found := pytestconfig.stash[MEASURED](table, scale), OracleError):
            pytest.fail(str(found), pytrace=False)
        if isinstance(found, Exception):
            raise found
        return found

    return result_of


def pytest_sessionfinish(session):
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["pages"] = session.config.stash[PAGES]
    elif decided_nothing(session.config) and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def decided_nothing(config):
    """As when -k picks only claims that are inconclusive, and so expected to fail."""
    stats = getattr(config.pluginmanager.getplugin("terminalreporter"), "stats", {})
    return bool(stats.get("xfailed")) and not (stats.get("passed") or stats.get("failed"))


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    node.config.stash[PAGES].update(getattr(node, "workeroutput", {}).get("pages", {}))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter, config):
    """After pytest's own list of every claim, which would push the tables off the screen."""
    yield
    for _, page in sorted(config.stash[PAGES].items()):
        terminalreporter.write("\n" + page)
    if decided_nothing(config):
        terminalreporter.write_line("\nThese tests decided nothing, so the run fails.", red=True)
