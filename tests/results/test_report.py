"""The report's page, in a real browser where there is one, and the view in a notebook."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from sparsewire.results.predictions import Predictions, with_failures
from sparsewire.results.reasons import Reasons
from sparsewire.results.report import page as report
from sparsewire.results.report.shift import find_shifts
from sparsewire.results.statistics import Statistics, Worker
from sparsewire.results.summary import Outcome

AWKWARD = ["<img src=x> & </svg>", r"$\frac$ to $5", "{{ 7 * 7 }}", "_日本語\x1b[2J", "long " * 99]
LONG = [
    "Rechtsschutzversicherungsgesellschaften",
    "telecom_infrastructure_maintenance/out_of_hours",
]
LONG += ["Billing and invoicing/Refund requested after cancellation"]
PROBE = """<script>
const box = element => element.getBoundingClientRect()
const texts = [...document.querySelectorAll("svg text")]
const spills = text => {
  const inner = box(text), outer = box(text.closest("svg"))
  return inner.left < outer.left - 2 || inner.right > outer.right + 2
    || inner.bottom > outer.bottom + 2
}
const broken = []
for (const cell of document.querySelectorAll("td:not(.free), h2")) {
  for (const node of cell.childNodes) {
    for (const word of node.data?.matchAll(/[a-z]+/gi) ?? []) {
      const range = new Range()
      range.setStart(node, word.index)
      range.setEnd(node, word.index + word[0].length)
      if (range.getClientRects().length > 1) broken.push(word[0])
    }
  }
}
document.body.textContent = JSON.stringify({
  plots: [...document.querySelectorAll("figure")].map(figure => figure.id),
  texts: texts.map(text => text.textContent),
  cut: texts.filter(spills).map(text => text.textContent),
  broken,
  foreign: document.querySelectorAll("img, link, a, iframe, script").length - 1,
  fetched: performance.getEntriesByType("resource").length,
  overflow: document.documentElement.scrollWidth - innerWidth,
  height: document.body.scrollHeight,
})
</script>"""


def answers_for(classes, seed=0, rows=20_000):
    random, classes = np.random.default_rng(seed), np.array(classes)
    truth = (random.zipf(1.3 + seed, rows) - 1) % len(classes)
    predicted = np.where(random.random(rows) < 0.8, truth, (truth + 1) % len(classes))
    best = Predictions(classes[predicted, None], random.beta(5 + 3 * seed, 1, (rows, 1)))
    return best, classes[truth], classes


def outcome_of(classes, seed=0, workers=2):
    good, truth, classes = answers_for(classes, seed)
    ids = np.array([AWKWARD[0]] * (len(good) + 1), object)
    statistics = Statistics()
    statistics.count_rows(with_failures(good, {3: "column 'age': 'secret' is no number."}, ids))
    statistics.count_answers(good, truth, classes)
    statistics.count_unseen(AWKWARD[0], dict.fromkeys(AWKWARD, 1))
    statistics.workers = {f"w{n}": Worker(9, {"read": 1, "score": n}) for n in range(workers)}
    about = {"Input": AWKWARD[0]}
    return Outcome(
        job="tue", about=about, statistics=statistics, seconds=3, scoring_seconds=2, timed_rows=9
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize(("count", "width"), [(5, 500), (2000, 1100)])
def test_the_page_is_readable_in_a_browser_and_its_text_stays_text(tmp_path, count, width):
    classes = [*AWKWARD[:2], *LONG, *AWKWARD[2:], *map(str, range(2000))][:count]
    page = report.render_report(outcome_of(classes, workers=count), outcome_of(classes, 1))
    assert "secret" not in page and "://" not in page and "\x1b" not in page
    # The page forbids all scripts, ours too. Without that rule, the escaping alone is on trial.
    page, rules = re.subn(r"<meta http-equiv=\"Content-Security-Policy\"[^>]*>", "", page)
    (tmp_path / "page.html").write_text(page + PROBE, "utf-8")
    options = ["--headless", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    options += [f"--window-size={width},900", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = ["chromium", *options, (tmp_path / "page.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seen = json.loads(html.unescape(re.findall(r"<body>(.*)</body>", shown, re.DOTALL)[0]))
    assert set(seen["plots"]) >= {"classes", "scores", "confusion", "workers"}
    assert set(AWKWARD[:2]) <= set(seen["texts"]) and seen["cut"] == []
    assert seen["broken"] == []
    assert {LONG[0], "telecom_infrastructure_", "Refund requested after"} <= set(seen["texts"])
    assert (rules, seen["foreign"], seen["fetched"]) == (1, 0, 0)
    assert seen["overflow"] <= 0 and seen["height"] < 5000


def test_the_page_and_the_logged_warnings_hold_no_id_and_no_cell(monkeypatch):
    monkeypatch.setattr(report, "find_spec", lambda name: None)
    classes, ids = np.array(list("abc")), np.array([f"id-secret-{n}" for n in range(4)], object)
    good, statistics = Predictions(classes), Statistics()
    statistics.count_rows(with_failures(good, {2: "column 'age': 'secret' is no number."}, ids))
    statistics.count_answers(good, np.array(["a", "b", "label-secret"]), classes)
    statistics.count_unseen("email", {"secret@example.com": 3})
    outcome = Outcome(job="tue", statistics=statistics)

    page, warnings = report.render_report(outcome, outcome), outcome.list_warnings()

    assert "secret" not in page + str(warnings) and len(warnings) == 2
    assert "<td>email" in page and '<td class="n">2<td class="free">column' in page
    summary = json.dumps(outcome.summarize())
    assert all(value in summary for value in ("id-secret-2", "label-secret", "secret@example.com"))


def test_without_matplotlib_the_tables_remain(monkeypatch, caplog):
    monkeypatch.setattr(report, "find_spec", lambda name: None)
    page = report.render_report(outcome_of(["ham", "spam"]))
    assert "<svg" not in page and "<td>spam" in page and "pip install matplotlib" in caplog.text


@pytest.mark.parametrize("scores", [[], [np.nan], [5.0, 5.0], [-1e300, 0, 1e300]], ids=str)
def test_odd_jobs_have_a_report(scores):
    statistics, answers = Statistics(), Predictions(scores=np.array(scores))
    statistics.count_rows(answers)
    statistics.count_answers(answers, np.ones(len(scores)))
    outcome = Outcome(job="odd", statistics=statistics)
    assert f"<dd>{len(scores)}</dd>" in report.render_report(outcome, outcome)
    usual = Statistics()
    usual.count_rows(answers := Predictions(scores=np.arange(3.0)))
    usual.count_answers(answers)
    if not statistics.scores.keys:  # nothing to draw beside a later job's scores
        assert "<svg" in report.render_report(Outcome(job="usual", statistics=usual), outcome)
    assert all(shift.psi == 0 for shift in find_shifts(statistics, statistics))


def test_the_stability_index_is_that_of_the_rows_themselves():
    def psi(old, new):
        old, new = old / old.sum(), new / new.sum()
        return ((new - old) * np.log(new / old)).sum()

    old, new = (answers_for([0, 1, 2], seed)[0] for seed in (0, 1))
    edges = [0, *np.quantile(old.scores, np.arange(1, 10) / 10), 1]
    classes, scores = find_shifts(*(outcome_of([0, 1, 2], seed).statistics for seed in (0, 1)))
    assert classes.psi == pytest.approx(psi(*(np.bincount(p.labels[:, 0]) for p in (old, new))))
    expected = psi(*(np.histogram(p.scores, edges)[0] for p in (old, new)))
    assert scores.psi == pytest.approx(expected, rel=0.02) and scores.size == "moderate"


def test_the_notebook_view_is_small_and_escaped():
    classes = np.array([AWKWARD[0], *map(str, range(1999))])
    reasons = Reasons.of_lists([[{"feature": AWKWARD[0], "weight": 1}]] * 99)
    good = Predictions(classes[:99], np.ones((99, 2000)), classes=classes, reasons=reasons)
    whole = replace(
        with_failures(good, {1: AWKWARD[0]}),
        kept=pa.table({AWKWARD[0]: AWKWARD * 20}),
        summary=outcome_of(AWKWARD).summarize(),
    )
    view = whole._repr_html_()
    assert set(re.findall(r"<(\w+)", view)) == {"div", "p", "b", "table", "tr", "th", "td", "span"}
    assert html.escape(AWKWARD[0]) in view and "accuracy" in view and len(view) < 4000
