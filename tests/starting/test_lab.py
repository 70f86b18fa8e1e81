"""A real JupyterLab, on loopback, in a real browser."""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request

import pytest

pytestmark = pytest.mark.slow

CHROMIUM = shutil.which("chromium")
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def server(tmp_path):
    (work := tmp_path / "work").mkdir()
    folders = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
    variables = {name: str(tmp_path / name) for name in folders}
    # The user's own "python3" names an environment that is gone.
    (spec := tmp_path / "JUPYTER_DATA_DIR/kernels/python3").mkdir(parents=True)
    (spec / "kernel.json").write_text(
        json.dumps({"argv": ["/gone/python"], "display_name": "Gone", "language": "python"})
    )
    options = [
        "--no-browser",
        "--allow-root",
        "--port=0",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
    ]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with (tmp_path / "log").open("w") as log:
        command = [sys.executable, "-m", "workbench", "lab", *options]
        process = subprocess.Popen(command, cwd=work, env=os.environ | variables, stdout=log, stderr=log)
    try:
        while "is running at" not in (tmp_path / "log").read_text():
            assert process.poll() is None, (tmp_path / "log").read_text()
            time.sleep(0.2)
        yield json.loads(next(tmp_path.glob("JUPYTER_RUNTIME_DIR/jpserver-*.json")).read_text())
    finally:
        process.terminate()
        process.wait()


@pytest.mark.skipif(not (CHROMIUM or os.environ.get("REQUIRE_BROWSER")), reason="needs chromium on PATH")
def test_a_control_of_the_explorer_changes_its_table(server):
    from playwright.sync_api import expect, sync_playwright

    assert CHROMIUM, "REQUIRE_BROWSER is set, and chromium is not on PATH"
    assert server["url"].startswith("http://127.0.0.1:") and server["token"]
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server["url"] + "api/contents")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page(
            viewport={"width": 1400, "height": 1600}
        )
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.goto(f"{server['url']}lab/tree/examples/notebooks/explore.ipynb?token={server['token']}")
        page.get_by_text("Python 3 (workbench) | Idle").wait_for()
        for code in ("where the explorer opens", "wb.explore("):
            page.locator(".jp-CodeCell", has_text=code).locator(".cm-content").click()
            page.keyboard.press("Control+Enter")
        table = page.locator(".widget-html table").first
        expect(table).to_contain_text("int8 1024x5632")
        page.get_by_label("dtype", exact=True).select_option(label="int64")
        expect(table).not_to_contain_text("int8 1024x5632")
        expect(table).to_contain_text("int64 1024x5632")
