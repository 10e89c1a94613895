import pytest

from support.machines import require_own_network


@pytest.fixture(scope="session", autouse=True)
def own_network():
    require_own_network()


@pytest.fixture
def show(record_property):
    """Adds to the drill's line."""
    return lambda text: record_property("shown", text)


def pytest_terminal_summary(terminalreporter):
    reports = [
        report for kind in ("passed", "failed", "xfailed", "error") for report in terminalreporter.stats.get(kind, [])
    ]
    for report in sorted(reports, key=lambda report: report.head_line):
        shown = "; ".join(text for _, text in getattr(report, "user_properties", []))
        terminalreporter.write_line(
            f"{report.outcome}  {report.head_line.removeprefix('test_').replace('_', ' ')}: {shown}"
        )
