"""Runs the Python blocks of each page, in order, in one namespace."""

import fnmatch
import json
import re
import runpy
import shlex
from pathlib import Path
from unittest import mock

import pytest
from evidential_math.verification.claim import REGISTRY
from evidential_math.verification.claims import all_claims

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))
}


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    all_claims()
    with mock.patch.dict(REGISTRY):  # an example may register a claim
        for number, block in enumerate(PAGES[page], 1):
            exec(compile(block, f"{page}, block {number}", "exec"), namespace)


@pytest.mark.parametrize("page", ["README.md", "docs/prove.md"])
def test_the_proofs_are_those_that_the_command_prints(page, command):
    text = (ROOT / page).read_text("utf-8")
    shown = re.findall(r"^\$ evidential (prove .*)\n((?:[^`\n].*\n)+)", text, re.M)
    assert shown
    for line, answer in shown:
        assert command(*shlex.split(line))[1] == answer


def test_the_list_of_claims_matches_the_suite():
    """A pattern such as ``appendix-*`` stands for the claims that no earlier section lists."""
    _, *sections, related, _ = (ROOT / "docs/paper.md").read_text("utf-8").split("\n## ")
    expected = {c.id: c.expected for c in all_claims() if c.place != "The library"}
    listed = dict(re.findall(r"`(literature\.[^`]+)` \| (\w+)", related))
    for section, verdict in zip(sections, ("refuted", "qualified", "holds", "holds"), strict=True):
        for pattern in re.findall(r"`((?:theorem|section|appendix|extension)[-.][^`]+)`", section):
            ids = fnmatch.filter(expected.keys() - listed.keys(), pattern)
            assert ids, pattern
            listed |= dict.fromkeys(ids, verdict)
    assert listed == expected


def test_the_performance_tables_are_those_of_the_committed_results():
    page = (ROOT / "docs/performance.md").read_text("utf-8")
    tool = runpy.run_path(str(ROOT / "tools/document_performance.py"))
    for name, table in tool["tables"](json.loads(tool["STORED"].read_bytes())).items():
        assert f"<!-- {name} -->\n\n{table}" in page


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_into_the_manual_lead_somewhere(name):
    """Sphinx checks those between its own pages."""
    links = re.findall(r"\]\((docs/[^)#]+)#?([^)]*)\)", (ROOT / name).read_text("utf-8"))
    assert links
    for path, anchor in links:
        content = (ROOT / path).read_bytes().decode(errors="replace").lower()
        headings = [re.sub(r"[^\w ]", "", x) for x in re.findall(r"^#+ (.*)", content, re.M)]
        assert not anchor or anchor.replace("-", " ") in headings, (path, anchor)
