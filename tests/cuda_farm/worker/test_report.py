"""report.html in a real browser, at a phone's width."""

import re

import pytest

from cuda_farm.report.closing import report
from tests.cuda_farm.worker.jobs import Job
from tests.job_bundles.gsplat_pipeline.browser import opened
from tests.large_runs import write_sweep

PHONE = (390, 700)
LONG_NAME = "validation_" + "x" * 65
HOSTILE = "<img src=x onerror=alert(1)>"


def is_in_first_screen(page, text):
    box = page.get_by_text(text).first.bounding_box()
    return box["y"] < PHONE[1] and box["x"] + box["width"] <= PHONE[0]


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= PHONE[0]


@pytest.mark.long
def test_a_failed_run_opens_on_its_whole_error_and_lists_what_matters_first(tmp_path):
    script = f"""
    for n in range(100): print("line", n)
    for n in range(40): Path(f"checkpoint-{{n}}.pt").touch()
    for name in ("model.pt", {HOSTILE!r}): Path(name).touch()
    metrics(**{{f"m{{n}}": n for n in range(8)}}, eval_accuracy=0.9, **{{{HOSTILE!r}: 1}})
    try: {{}}["weight"]
    except KeyError as error: raise RuntimeError("Loading failed:\\n\\tMissing key") from error
    """
    with opened(Job(tmp_path, script).run().output / "report.html", size=PHONE) as page:
        error = page.inner_text("pre.error")
        assert re.fullmatch(r"(?s)Traceback.*train\.py\", line \d+.*KeyError.*Missing key", error)
        assert is_in_first_screen(page, "RuntimeError: Loading failed: Missing key")
        assert page.locator(".tiles span").all_text_contents()[0] == "eval_accuracy"
        assert page.locator(".tiles span").count() == 10
        files = page.locator("#main a").all_inner_texts()
        assert (files[0], len(files), HOSTILE in files) == ("model.pt", 44, True)
        assert not page.locator("img").count()
        assert fits(page)


@pytest.mark.long
def test_every_failure_of_a_sweep_is_there_by_its_cause(tmp_path, gpus):
    script = f"""
    n = int(ARGS["--n"]); use_gpu(3000, 80); time.sleep(0.6 * (n == 1))
    if n == 30: os.kill(os.getpid(), signal.SIGSEGV)
    if n == 29: os.kill(os.getpid(), signal.SIGKILL)
    if n > 16: raise ValueError(f"{{OUT}} has no batch of {{64 if n > 19 else n}}")
    metrics(**{{{LONG_NAME!r}: float("nan") if n == 16 else abs(n - 7)}})
    """
    sweep = f"grid: {{n: {list(range(1, 31))}}}\nminimize: {LONG_NAME}"
    job = Job(tmp_path, script, sweep=sweep, env=gpus("23034 ok L4"), Workers=2)
    job.wait(job.start())
    job.wait(job.start(worker=2))
    with opened(job.report().output / "report.html", size=PHONE) as page:
        causes = page.locator("h3.failed").all_inner_texts()
        assert [cause.partition(":")[0] for cause in causes] == ["9 trials", *["1 trial"] * 5]
        assert [cause[-2:] for cause in causes[:4]] == ["64", "17", "18", "19"]
        assert all(f"trial-0{n} n={n}" in page.inner_text("body") for n in range(17, 31))
        assert page.locator("#trials tbody tr:visible").count() == 30
        assert page.inner_text("tr:has-text('trial-016')").split()[:4] == [
            "trial-016",
            "NaN",
            "16",
            "diverged",
        ]
        assert is_in_first_screen(page, "n=7")
        cell = page.locator("tr.best td").nth(1).bounding_box()
        assert fits(page)
        assert cell["x"] + cell["width"] <= PHONE[0]
        assert page.get_by_role("img", name="GPU busy, %").count() == 1
        page.click("#trials a:text('trial-003')")
        assert page.locator("#trial-003 a:text('metrics.json')").is_visible()


@pytest.mark.slow
def test_a_thousand_trials_sort_and_keep_their_spikes(tmp_path):
    report(write_sweep(tmp_path, trials=1000, points=250))
    assert (tmp_path / "report.html").stat().st_size < 5e6
    with opened(tmp_path / "report.html", size=PHONE) as page:
        tops = page.evaluate(
            """[...document.querySelectorAll("figure")[0].querySelectorAll("polyline")].map(
                line => [line.textContent, Math.min(...[...line.points].map(point => point.y))])"""
        )
        in_order = [top for _, top in sorted(tops)]
        assert (len(tops), in_order) == (1000, sorted(in_order, reverse=True))
        assert page.locator("#trials tbody tr:visible").count() == 50
        page.click("#unfold")
        for _ in range(2):
            page.click("th button:text-is('lr')")
        rates = list(map(float, page.locator("#trials td:nth-child(3)").all_text_contents()))
        assert (len(rates), rates) == (1000, sorted(rates, reverse=True))
        assert fits(page)
