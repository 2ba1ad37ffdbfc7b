"""Every example in the docs runs, what they show as output is true, and their links lead somewhere."""

import argparse
import importlib
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from .cli.tables import flats
from .processes import ROOT, run_python

ON_THE_CPU = "import sys; sys.modules['cupy'] = None\n"
PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PROGRAMS = "gpugbdt ", "pip install ", "make ", "python -m benchmarks."


def blocks(page, language):
    return [body for name, body in FENCED.findall(PAGES[page]) if name == language]


def indented(page):
    return re.findall(r"^    (\S.*)", FENCED.sub("", PAGES[page]), re.MULTILINE)


def commands(page, program=PROGRAMS):
    inline = re.findall(r"`((?:make|python -m benchmarks\.)[^`\n]+)`", PAGES[page])
    lines = [*"".join(blocks(page, "sh")).splitlines(), *indented(page), *inline]
    return [shlex.split(line, comments=True) for line in lines if line.startswith(program)]


def everywhere(program):
    return sorted({tuple(words) for page in PAGES for words in commands(page, program)})


@pytest.mark.parametrize("page", PAGES)
def test_a_page_has_no_example_that_these_tests_pass_over(page):
    assert {name for name, _ in FENCED.findall(PAGES[page])} <= {"python", "sh"}
    assert all(line.startswith(PROGRAMS) for line in "".join(blocks(page, "sh")).splitlines())
    assert blocks(page, "python") or all(line.startswith(PROGRAMS) for line in indented(page))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_a_pages_code_runs_and_prints_what_is_shown(page, tmp_path):
    code = f"import os; os.chdir({str(tmp_path)!r})\n" + "".join(blocks(page, "python"))
    output = run_python(ON_THE_CPU + code + "print('end')")
    assert output.endswith("end")
    assert "\n".join(line for line in indented(page) if not line.startswith(PROGRAMS)) in output


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page, "gpugbdt ")])
def test_a_pages_commands_run_in_order(page, tmp_path):
    table = flats(200).reset_index(names="id")
    table.to_csv(tmp_path / "flats.csv", index=False)
    table[:20].drop(columns="rent").to_csv(tmp_path / "new.csv", index=False)
    every = [words[1:] for words in commands(page, "gpugbdt ")]
    code = f"import os; os.chdir({str(tmp_path)!r})\nfrom gpugbdt.cli import run\n"
    assert run_python(f"{ON_THE_CPU}{code}print(list(map(run, {every})))").endswith(str([0] * len(every)))
    outputs = [words[words.index("--output") + 1] for words in every if "--output" in words]
    assert all((tmp_path / name).stat().st_size for name in outputs)


def test_the_extras_to_install_exist():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    named = {
        name
        for text in PAGES.values()
        for each in re.findall(r'"\.\[(.*?)\]"', text)
        for name in each.split(",")
    }
    assert named and named <= set(extras)


@pytest.mark.parametrize("words", everywhere("make "), ids=" ".join)
def test_a_make_target_exists(words):
    assert subprocess.run([*words, "--dry-run"], cwd=ROOT, capture_output=True).returncode == 0


@pytest.mark.parametrize("words", everywhere("python -m benchmarks."), ids=" ".join)
def test_a_benchmark_takes_the_options_that_are_shown(words, monkeypatch):
    """They take minutes, so each is stopped once it has read them."""
    parse = argparse.ArgumentParser.parse_args
    monkeypatch.setattr(
        argparse.ArgumentParser, "parse_args", lambda *given: sys.exit(parse(*given) and "read")
    )
    monkeypatch.setattr(sys, "argv", [word.replace("N", "1") for word in words[2:]])
    try:
        module = importlib.import_module(words[2])
        if hasattr(module, "__path__"):
            module = importlib.import_module(f"{words[2]}.__main__")
    except ModuleNotFoundError as error:
        if error.name.startswith("benchmarks"):
            raise
        pytest.skip(f"it needs {error.name}, of the extra 'benchmark'")
    with pytest.raises(SystemExit, match="read"):
        module.main()


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", FENCED.sub("", PAGES[page])):
        target = ROOT / Path(page).parent / name if name else ROOT / page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
