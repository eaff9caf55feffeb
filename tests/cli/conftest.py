import pytest
from click.testing import CliRunner

from npumux.cli import main


@pytest.fixture
def npumux():
    """Runs a command in this process. A traceback fails the test."""

    def run(*args, exit_code=0, env=None):
        result = CliRunner(env=env).invoke(main, list(map(str, args)), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return run


@pytest.fixture
def refusal(npumux):
    """Runs a command that must fail with one line on stderr, and gives that line."""

    def run(*args):
        result = npumux(*args, exit_code=1)
        assert result.stdout == ""
        (line,) = result.stderr.splitlines()
        return line

    return run
