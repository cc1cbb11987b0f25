"""The parts of tools/score that need no fit: its tables, its refusals and its choice of the worst cases."""

import json
import math
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "validate"))

from scoring import figures, runs, spreads, tables, worst_cases  # noqa: E402

FIRST = "<!-- tools/score: first -->\n| old |\n|---|\n| 1 |\n<!-- end -->\n"
SECOND = "<!-- tools/score: second -->\n| kept |\n|---|\n<!-- end -->\n"
PAGE = f"Before.\n{FIRST}Between.\n{SECOND}After.\n"
ROWS = [["Case", "Error"], [r"`a\1*`", "2.5"]]


class Tables(unittest.TestCase):
    def test_only_the_named_table_is_replaced(self):
        written = "<!-- tools/score: first -->\n\n| Case | Error |\n|---|---|\n| `a\\1*` | 2.5 |\n\n<!-- end -->\n"
        self.assertEqual(tables.with_table(PAGE, "first", ROWS), f"Before.\n{written}Between.\n{SECOND}After.\n")

    def test_a_table_reads_back_and_a_second_writing_changes_nothing(self):
        page = tables.with_table(PAGE, "second", ROWS)
        self.assertEqual(tables.read_table(page, "second"), ROWS)
        self.assertEqual(tables.with_table(page, "second", ROWS), page)

    def test_markers_that_are_missing_doubled_or_unclosed_are_refused(self):
        for page in (SECOND, PAGE + FIRST, PAGE.replace("<!-- end -->\n", "", 1)):
            with self.assertRaisesRegex(runs.ScoringError, "'first'"):
                tables.with_table(page, "first", ROWS)


class PublishedFigures(unittest.TestCase):
    def test_the_page_has_every_target(self):
        table = tables.read_table(figures.PAGE.read_text(), "figures")
        self.assertEqual(table, figures.main_table(figures.published()))

    def test_the_readme_has_the_figures_of_the_page(self):
        table = tables.read_table(figures.README.read_text(), "headlines")
        self.assertEqual(table, figures.headline_table(figures.published()))

    def test_errors_json_has_the_figures_of_the_page(self):
        errors = figures.read_errors_file(figures.ERRORS.read_text())
        self.assertEqual(errors["step time"], figures.published().left_out["training"]["step time"])
        self.assertEqual(tables.read_table(figures.PAGE.read_text(), "ranges"), figures.range_table(errors))
        self.assertEqual(figures.SERVING_ERRORS.read_text(), figures.serving_errors_file(figures.published()))


def timed_run(group, ratio, reasons=(), **more):
    return {"group": group, "measured": {"step_time_s": 1}} | more, {"step_time_s": ratio, "range_reasons": reasons}


class Spreads(unittest.TestCase):
    def test_a_range_holds_its_share_of_the_runs_and_a_large_group_counts_as_one(self):
        small = [timed_run("small", 1 + off / 100) for off in range(1, 11)]
        self.assertEqual(spreads.range_of(small, lambda _: True), 9)
        exact = [timed_run("large", 1)] * 1000
        self.assertEqual(spreads.range_of(small + exact, lambda _: True), 7)

    def test_a_doubt_is_not_widened_by_the_runs_of_a_wider_one(self):
        plain = [timed_run("plain", 1.05)] * 8
        own = [timed_run("own", 1 / 1.2, ["own_code"])] * 8
        both = [timed_run("both", 2, ["own_code", "experts"])] * 8
        ranges = spreads.ranges(plain + own + both)
        self.assertEqual((ranges["usual"], ranges["calibrated"], ranges["guessed_gpu"]), (5, 0, 5))
        self.assertEqual((ranges["experts"], ranges["own_code"]), (100, 20))

    def test_an_error_that_two_plans_share_is_no_error_in_their_difference(self):
        sweep = [timed_run("any", ratio, sweep="one") for ratio in (2, 2.1)]
        self.assertEqual(spreads.difference(sweep), 5)

    def test_the_spread_of_fitting_gives_the_shares_that_fitted_at_each_margin(self):
        def runs_at(margin, fitted):
            answer = {"memory": [{"capacity_gib": math.exp(margin), "allocated_gib": 0.9, "reserve_gib": 0.1}]}
            return [({"measured": {"fits": run < fitted}}, answer) for run in range(100)]

        spread = spreads.fit_spread(runs_at(1, fitted=96) + runs_at(0.05, fitted=80))
        self.assertEqual(spread["stray fits"], 4)
        self.assertAlmostEqual(spread["fit scale"], 5 / math.log((80 - 4) / (20 - 4)), delta=0.06)


class Runs(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def program(self, script):
        path = self.folder / "program"
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o700)
        return str(path)

    def test_a_case_without_its_left_out_profile_stops_the_run(self):
        cases = [{"id": "fitted", "options": {"tokens": 8}}, {"id": "unlisted"}, {"id": "deleted"}]
        with self.assertRaisesRegex(runs.ScoringError, "experts.json is missing"):
            runs.with_left_out_profiles("moe", cases, self.folder)

        (self.folder / "experts.json").write_text(json.dumps({"fitted": "a.json", "deleted": "b.json"}))
        (self.folder / "a.json").touch()
        with self.assertRaisesRegex(runs.ScoringError, "no profile for unlisted, deleted"):
            runs.with_left_out_profiles("moe", cases, self.folder)
        (blind,) = runs.with_left_out_profiles("moe", cases[:1], self.folder)
        self.assertEqual(blind["options"], {"tokens": 8, "profile": self.folder / "a.json"})

    def test_a_refusal_or_a_partial_answer_stops_the_run(self):
        layer = {"id": "layer", "measured": {"dispatch_us": 10, "combine_us": 20}}
        sweep = {"id": "sweep", "points": [[8, 1.0], [16, 2.0]]}
        for kind, case, script in [
            ("moe", layer, "exit 2"),
            ("moe", layer, """echo '{"dispatch_us": 11, "combine_us": null}'"""),
            ("collectives", sweep, """echo '{"points": [{"bytes": 8, "time_us": 1}]}'"""),
        ]:
            with self.assertRaisesRegex(runs.ScoringError, case["id"]):
                runs.predict(self.program(script), kind, [case])
        results = runs.predict(self.program("""echo '{"dispatch_us": 11, "combine_us": 14}'"""), "moe", [layer])
        self.assertAlmostEqual(runs.figures_of("moe", results)["mean"], (10 + 30) / 2)


class WorstCases(unittest.TestCase):
    def test_large_errors_are_listed_worst_first_and_share_a_row_with_their_like(self):
        predicted = {"close": 101, "box-up": 120, "box-down": 70, "odd": 150}
        copies = [({"id": name, "measured": {"time_us": 100}}, {"time_us": us}) for name, us in predicted.items()]
        rows = worst_cases.table({"transfers": copies}, {"A slow box": ["box-*"], "Mended": ["close"]})
        self.assertEqual(
            rows[1:],
            [
                ["`transfers`", "`odd`", "50 (time)", "Not known"],
                ["`transfers`", "`box-*`", "20 to 30 (time)", "A slow box"],
            ],
        )

    def test_a_sweep_is_listed_by_its_band_of_sizes(self):
        sweep = {"id": "sweep", "group": "pcie", "points": [[8, 10], [1 << 30, 100]]}
        answer = {"points": [{"bytes": 8, "time_us": 10}, {"bytes": 1 << 30, "time_us": 190}]}
        self.assertEqual(worst_cases.table({"collectives": [(sweep, answer)]}, {})[1][2], "90 (large sizes)")

    def test_a_serving_run_is_listed_by_its_throughput_and_a_sweep_by_the_layout_that_was_picked(self):
        def run(tp, measured, predicted):
            layout = {"tp": tp, "attention_dp": 1, "pp": 1, "replicas": 1}
            case = {"id": f"tp{tp}", "sweep": "all", "deployment": layout}
            return case | {"measured": {"output_tokens_per_s": measured}}, {"output_tokens_per_s": predicted}

        rows = worst_cases.table({"serving": [run(1, 100, 100), run(2, 150, 300)]}, {})
        self.assertEqual([row[1:3] for row in rows[1:]], [["`tp2`", "100 (throughput)"], ["`all`", "25 (regret)"]])


if __name__ == "__main__":
    unittest.main()
