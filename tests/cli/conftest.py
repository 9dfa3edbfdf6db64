import pytest

from augtta.cli import main


@pytest.fixture
def augtta_command(capsys):
    """Run the command; check its status; return what it printed."""

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed
        return " ".join((printed.err if status else printed.out).split())

    return run
