"""What users install works, away from the checkout and in it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from support import ROOT

pytestmark = pytest.mark.slow

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The sources as they are now, committed to a repository of their own."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    directory = tmp_path_factory.mktemp("repository")
    for name in ("bayesql", "sql", "udfs"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, directory)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "sources"]):
        subprocess.run([*git, *command], cwd=directory, check=True, capture_output=True)
    return directory


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_sql_files(repository, tmp_path, route):
    package = f"git+{repository.as_uri()}"
    if route == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository], check=True)
        [package] = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env")
    subprocess.run([*PIP, "--python", tmp_path / "env", "install", "--no-deps", package], check=True)
    (tmp_path / "udfs.py").write_text("raise SystemExit('the wrong udfs')")
    (tmp_path / "job.sql").write_text(
        "SELECT normal_quantile(0.5, avg(i)), beta_posterior(i > 2).alpha FROM range(10) t(i)"
    )

    # The dependencies are borrowed; PYTHONPATH does not activate this checkout's editable install.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), sysconfig.get_path("purelib")])}
    command = [tmp_path / "env" / "bin" / "bayesql", "run", "job.sql", "--db", "out.duckdb"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert done.stderr == ""
    assert "4.5 │" in done.stdout and "8.0 │" in done.stdout


def test_python_started_in_a_clone_finds_the_functions(repository):
    # Without site, there is no editable install to say where sql/ and udfs/ are.
    query = "SET enable_progress_bar = false; SELECT normal_quantile(0.5, avg(i)) FROM range(4) t(i)"
    program = f"import bayesql; print(bayesql.connect().sql({query!r}).fetchall())"
    environment = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}

    done = subprocess.run([sys.executable, "-S", "-c", program], cwd=repository, env=environment, capture_output=True)

    assert (done.stdout, done.stderr) == (b"[(1.5,)]\n", b"")
