"""The examples of the README and the docs run as they are written."""

import re
import shlex

import pytest
import typer

from oracle_repro import __version__
from oracle_repro.cli import app
from tests.support.commands import ROOT, run
from tests.support.pipelines import build

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
}


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.slow
def test_a_python_example_runs(name, scorers, tmp_path, monkeypatch):
    """A real model's name finds a narrow copy of it, as the real scorers do."""
    for model in ("sdxl", "sd3.5-medium"):
        if f'("{model}")' in EXAMPLES[name]:
            build(model, sample_size=8).save_pretrained(tmp_path / model)
    for folder in scorers.iterdir():
        (tmp_path / folder.name).symlink_to(folder)
    monkeypatch.setenv("ORACLE_REPRO_FILES", str(tmp_path))
    exec(EXAMPLES[name], {})
    for call in re.findall(r"pipe\(.*latents=.*", EXAMPLES[name]):
        assert "**noise.sampling" in call


def test_the_readmes_example_samples_turbo_as_turbo():
    exec(EXAMPLES["README.md-0"].replace('("mini-sdxl")', '("mini-turbo")'), names := {})
    assert (names["pipe"].num_timesteps, names["pipe"].guidance_scale) == (1, 0)


def test_every_command_that_is_shown_has_its_options():
    texts = [path.read_text("utf-8").replace("\\\n", "") for path in (*PAGES, ROOT / ".ci" / "gpu")]
    lines = re.findall(r"oracle-repro ([a-z-]+ [^`\n#|]*--[^`\n#|]*)", "\n".join(texts))
    commands = typer.main.get_command(app).commands
    assert len(lines) > 20
    for name, *words in map(shlex.split, lines):
        known = {x for each in commands[name].params for x in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known, (name, words)


def test_every_link_has_its_page_and_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            assert not anchor or anchor in anchors(path), (page.name, target, anchor)


def test_version():
    assert run("--version").stdout == f"oracle-repro {__version__}\n"
