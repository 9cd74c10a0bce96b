#!/usr/bin/env -S uv run --script
# /// script
# dependencies = ["nox>=2025.2.9"]
# ///
"""Tasks for development. ``nox -l`` lists them."""

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|virtualenv"

PROJECT = nox.project.load_toml("pyproject.toml")


def group(name):
    """Return the packages of a dependency group."""
    return nox.project.dependency_groups(PROJECT, name)


@nox.session
def lint(session):
    """Check the style and the types."""
    session.install(".", *group("lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")


@nox.session
def tests(session):
    """Run the tests."""
    session.install(".[test]")
    session.run("pytest", "-n", "auto", *session.posargs)


@nox.session(default=False, venv_backend="uv")
def oldest(session):
    """Run the tests with the oldest dependencies that the package allows."""
    session.install("--resolution=lowest-direct", ".[test]")
    session.run("pytest", "-n", "auto", *session.posargs)


@nox.session(default=False)
def coverage(session):
    """Measure the branch coverage. The kernels run a second time, not compiled."""
    session.install("-e", ".[test]")
    options = "-n", "auto", "--cov", "--cov-report=", "--ignore=tests/reference"
    session.run("pytest", *options)
    # Python's own arithmetic warns where compiled code quietly gives infinity.
    again = "--cov-append", "-m", "kernels", "-W", "ignore::RuntimeWarning"
    session.run("pytest", *options, *again, env={"NUMBA_DISABLE_JIT": "1"})
    session.run("coverage", "report", "--skip-covered", "--show-missing", "--fail-under=95")


@nox.session(default=False)
def validation(session):
    """Run the long statistical checks, and those against the reference data."""
    session.install(".[test]", "jax")
    session.run("pytest", "-n", "auto", "-rP", "-m", "slow", *session.posargs)


@nox.session(default=False)
def benchmarks(session):
    """Time hepgof beside its peers."""
    session.install(".", *group("benchmark"))
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session
def docs(session):
    """Build the manual into docs/_build."""
    session.install(".", *group("docs"))
    session.run("sphinx-build", "-W", "--keep-going", "docs", "docs/_build")


if __name__ == "__main__":
    nox.main()
