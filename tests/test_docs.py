"""The docs' `sh` and `python` examples run, in order. `console` ones need files that we do not have."""

import doctest
import re
import runpy
import shlex
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCES = [file for file in sorted(ROOT.glob("src/evelab/**/*.py")) if ">>> " in file.read_text()]
EXAMPLE = re.compile(r"```(sh|python)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(cli, page):
    names = {}
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(code, names)
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
            assert program == "evelab"
            result = cli(*arguments)
            if arguments == ["demo"]:
                assert [bool(own["traces_to_disclosure"]) for own in result["results"]] == [True] * 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor.removesuffix("-1") in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("file", SOURCES, ids=lambda file: str(file.relative_to(ROOT / "src/evelab")))
def test_the_examples_in_docstrings_run(cli, file):
    module = import_module(".".join(file.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__"))
    failed, attempted = doctest.testmod(module, optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert (failed, attempted) == (0, len(re.findall(r"^\s*>>> ", file.read_text(), re.MULTILINE)))


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/api_reference.py"))
    assert script["PAGE"].read_text() == script["reference"](), "run `make api-reference`"
