"""The manual's examples run: a page's sql and python blocks, in order, on one copy of the sample tables.

A block fenced as "sql no-run" or "python no-run" needs something that a test cannot have, such as a BI tool.
"""

import re
import shutil
import subprocess
import sys

import pytest

import bayesql
from support import DATA, ROOT

BLOCK = re.compile(r"^```(sql|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
# test_headers.py runs the reference's examples.
WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text()) and page.name != "reference.md"]


def get_page_name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=get_page_name)
def test_examples_run(page, samples_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DATA, tmp_path / "examples" / "data")
    with bayesql.connect(shutil.copy(samples_file, tmp_path / "manual.duckdb")) as con:
        scope = {}
        for language, code in BLOCK.findall(page.read_text()):
            if language == "python":
                exec(code, scope)
                continue
            for statement in con.extract_statements(code):
                result = con.execute(statement).fetchall()
                assert result or statement.type.name != "SELECT", f"no rows from {statement.query}"


@pytest.mark.slow
def test_a_function_can_be_added_as_the_architecture_page_says(tmp_path):
    blocks = dict(re.findall(r"```(\w+) no-run\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text(), re.DOTALL))
    package = shutil.copytree(ROOT / "bayesql", tmp_path / "bayesql")
    shutil.copytree(ROOT / "sql", package / "sql").joinpath("geometric.sql").write_text(blocks["sql"])
    shutil.copytree(ROOT / "udfs", package / "udfs").joinpath("geometric.py").write_text(blocks["python"])
    query = "SELECT round(geometric_average(x), 9) AS mean FROM (VALUES (2), (NULL), (8)) t(x)"

    output = subprocess.check_output([sys.executable, "-m", "bayesql", "query", query, "--format=csv"], cwd=tmp_path)

    assert output.split() == [b"mean", b"4.0"]


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_links_have_targets(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)

    assert [target for target in targets if not (page.parent / target).exists()] == []
