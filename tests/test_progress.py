import sys

from pyhip.cli import main, progress
from tests.graph.corpus import EXAMPLES


def test_check_shows_a_terminal_its_progress_and_erases_it_before_each_line(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_INTERVAL_S", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["check", "--json", str(EXAMPLES / "average_pool_sweep")]) == 0
    _, drawn, after = capsys.readouterr().err.split("\r\x1b[K")
    assert drawn.startswith(" 50% of 2 graphs")
    assert after.startswith("[2/2] PASS")
