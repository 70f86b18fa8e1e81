"""The entry point that pytest loads in every run, so it imports nothing heavy without its flag."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("workbench", "checks of Triton kernels")
    group.addoption(
        "--workbench",
        action="store_true",
        help="Check every Triton launch. With no GPU, run the suite in the interpreter.",
    )
    group.addoption(
        "--workbench-target",
        default="sm_90",
        metavar="CHIP",
        help="With no GPU, the chip that the suite is told it runs on. By default sm_90.",
    )
    group.addoption(
        "--workbench-seconds",
        default=30.0,
        type=float,
        metavar="SECONDS",
        help="With no GPU, a test that would take longer than this is skipped. By default 30.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may ask for the GPU as it is imported, so this is the last moment to start."""
    if early_config.known_args_namespace.workbench:
        from workbench.suite.session import start

        start(early_config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "allow_races: with --workbench, a race does not fail this test")
