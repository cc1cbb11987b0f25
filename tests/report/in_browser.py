#!/usr/bin/env python3
"""Opens each command's report in headless Chromium, and holds what it shows to the command's own JSON."""

import csv
import html
import io
import json
import re
import shlex
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = Path(sys.argv.pop(1)).resolve()
BROWSER = [
    "chromium-headless-shell",
    "--no-sandbox",  # which cannot be had as root
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--enable-logging=stderr",
    "--virtual-time-budget=60000",
]
INSPECT = (Path(__file__).parent / "inspect.js").read_text()
EXAMPLES = shlex.quote(str(Path(__file__).resolve().parents[2] / "examples"))
MARKUP = '=1+"</script><img src=x>&amp;'
A4_POINTS = (595, 842)
SMALL = "--cluster dgx-a100:2 --model llama-3.2-1b --seq-len 2k --global-batch 16"


class Reports(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def hopcast(self, line, status=0):
        run = subprocess.run([PROGRAM, *shlex.split(line)], cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(run.returncode, status, run.stderr)
        return run

    def browse(self, page, *flags):
        command = [*BROWSER, *flags, f"--user-data-dir={self.folder}/browser", page.as_uri()]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    def open(self, line, status=0, width=1200):
        """The command's JSON, and what its page shows."""
        answer = json.loads(self.hopcast(f"{line} --json --report page.html", status).stdout)
        source = (self.folder / "page.html").read_text()
        copy = self.folder / "inspected.html"
        copy.write_text(f"{source}<script>{INSPECT}</script>")
        run = self.browse(copy, "--dump-dom", f"--window-size={width},900")
        self.assertNotIn(":CONSOLE", run.stderr)
        page = json.loads(html.unescape(re.search("<body>(.*)</body>", run.stdout, re.S)[1]))
        self.assertIn("Permission is hereby granted", source)
        self.assertEqual(page["fetched"], [])
        self.assertFalse(page["overflows"])
        self.assertNotRegex(page["text"], r"undefined|NaN|Infinity|\bnull\b|\[object")
        for title, section in page["sections"].items():
            if "colours" in section:
                self.assertGreater(section["colours"], 10, f"'{title}' is blank")
        return answer, page

    def test_plans_are_ranked_and_can_be_sorted(self):
        answer, page = self.open(f"plan {SMALL} --cp 1 --top 5")
        plans, table = answer["plans"], page["sections"]["Ranked plans"]
        self.assertIn(plans[0]["strategy"], page["answer"])
        self.assertEqual([row[1] for row in table["rows"]], [plan["strategy"] for plan in plans])
        by_memory = sorted(plan["peak_memory_gib"] for plan in plans)
        places = [int(row[0].rstrip("=")) - 1 for row in table["ascending"]["Memory"]]
        self.assertEqual([plans[place]["peak_memory_gib"] for place in places], by_memory)
        saved = list(csv.DictReader(io.StringIO(table["csv"])))
        self.assertEqual([float(row["Step (s)"]) for row in saved], [plan["step_time_s"] for plan in plans])

    def test_the_pipeline_zooms_and_the_machine_shows_its_loads(self):
        answer, page = self.open(f"simulate {SMALL} --tp 2 --pp 4")
        whole, closer, back = page["sections"]["The pipeline"]["views"]
        self.assertAlmostEqual(whole[1] / 1e6, answer["step_time_s"], 6)
        self.assertAlmostEqual(closer[1] - closer[0], whole[1] / 2, 3)
        self.assertAlmostEqual(back[1], whole[1], 3)
        tips = page["sections"]["The machine"]["tips"]
        nvlink = next(link for link in answer["links"] if link["kind"] == "NVLink")
        shown = [float(percent) for percent in re.findall(r"NVLink, gpu.*: ([\d.]+)%", "\n".join(tips))]
        self.assertAlmostEqual(max(shown), 100 * nvlink["utilisation"], delta=0.06)

    def test_a_recording_is_shown_beside_its_replay(self):
        answer, page = self.open(f"simulate --cluster dgx-h100:2 --trace {EXAMPLES}/workload.txt")
        self.assertEqual(len(page["sections"]["Messages"]["rows"]), len(answer["messages"]))

    def test_a_capture_is_shown_with_its_timeline_operators_and_memory(self):
        answer, page = self.open(f"simulate --cluster dgx-h100:2 --trace {EXAMPLES}/captured")
        self.assertEqual(len(page["sections"]["Operators"]["rows"]), len(answer["operators"]))
        self.assertIn("The step in time", page["sections"])
        _, page = self.open(f"simulate --cluster rtx-4090-x4:4 --trace {EXAMPLES}/captured")
        self.assertRegex(page["answer"], "^This job does not fit")

    def test_a_no_is_said_first(self):
        large = "--cluster rtx-4090-x4 --model llama-3.1-70b --seq-len 2k --global-batch 4"
        self.assertRegex(self.open(f"plan {large}", status=1)[1]["answer"], "^Nothing fits")
        answer, page = self.open(f"simulate {large} --pp 4")
        self.assertRegex(page["answer"], "^This job does not fit")
        memory = page["sections"]["Memory by stage"]["series"]
        self.assertEqual(memory["weights"], [stage["weights_gib"] for stage in answer["memory"]])

    def test_a_sweep_is_drawn_by_algorithm(self):
        answer, page = self.open("collective --cluster dgx-h100:2 --sizes 1K:1G --algorithm all")
        self.assertIn("all_reduce of 1 GiB", page["answer"])
        rings = [way for point in answer["points"] for way in point["alternatives"] if way["algorithm"] == "ring"]
        drawn = page["sections"]["Bandwidth against size"]["series"]["ring"]
        self.assertEqual(drawn, [{"x": way["bytes"], "y": way["busbw_gb_s"]} for way in rings])
        self.open("collective --cluster dgx-h100 --sizes 0")

    def test_the_best_threshold_is_marked(self):
        line = "tune moe --cluster rtx-4090-x4 --model qwen3-30b-a3b --tokens 64 --backend aggregated --overlap none"
        answer, page = self.open(line)
        best = min(answer["curve"], key=lambda trial: trial["layer_us"])
        marked = page["sections"]["Time against threshold"]["series"][f"best: {best['value']}"]
        self.assertEqual([point["y"] for point in marked], [best["layer_us"]])
        self.assertNotIn("--report", page["printed"])

    def test_other_tunings_mark_their_best(self):
        answer, page = self.open(f"tune gradients {SMALL}")
        drawn = page["sections"]["Time against threshold"]["series"]
        times = [trial["step_time_s"] * 1e6 for trial in answer["sweeps"]["bucket_bytes"]]
        self.assertEqual([points[0]["y"] for name, points in drawn.items() if name.startswith("best")], [min(times)])

        answer, page = self.open("tune transfer --cluster rtx-4090-x4 --from gpu0 --to gpu1 --size 4MiB")
        drawn = page["sections"]["Rate against chunk"]["series"]
        marked = [points[0]["y"] for name, points in drawn.items() if name.startswith("best")]
        self.assertEqual(marked, [answer["best"]["gb_s"]])

        answer, page = self.open("tune collective --cluster dgx-h100 --op all_reduce --sizes 64K:1M")
        drawn = page["sections"]["Gain against size"]["series"]["all_reduce"]
        self.assertEqual([point["y"] for point in drawn], [point["gain"] for point in answer["points"]])

    def test_a_comparison_shows_causes_and_failures(self):
        answer, page = self.open(f"compare {SMALL} --pp 1 --zero 1 --vary tp=1,2,3")
        self.assertEqual(page["answer"], answer["summary"])
        drawn = page["sections"]["What makes the difference"]["series"]
        self.assertEqual(drawn["TP traffic"], [answer["variants"][1]["difference_s"]["tp"]])
        self.assertIn("cannot run", page["sections"]["The variants"]["rows"][2])

        _, page = self.open(f"compare --trace {EXAMPLES}/ddp --cluster dgx-a100:2 --ranks all --vary nic_gbps=200,25")
        self.assertGreater(page["sections"]["What makes the difference"]["series"]["exposed transfer"][0], 0)

        files = " ".join(f"{EXAMPLES}/{name}.json" for name in ["shared-fabric", "tenant-a", "tenant-b"])
        self.assertEqual(len(self.open(f"compare --cluster {files}")[1]["sections"]["Alone and together"]["rows"]), 2)

    def test_a_frontier_marks_the_chosen_size(self):
        job = "--cluster dgx-h100 --model llama-3.2-1b --seq-len 2k --tp 1 --cp 1 --pp 1 --max-gpus 32"
        answer, page = self.open(f"capacity {job} --global-batch 64 --tokens 300B --days 4")
        drawn = page["sections"]["Days by size"]["series"]
        self.assertEqual(drawn["chosen"], [{"x": answer["gpus"], "y": answer["days"]}])
        self.assertEqual(drawn["deadline"][0]["y"], 4)
        _, page = self.open(f"capacity {job} --global-batch 64 --tokens 300B --days 0.1", status=1)
        self.assertRegex(page["answer"], "^No size")

        answer, page = self.open(f"capacity {job} --phase decode --tokens-per-s 1M --max-latency-ms 20")
        self.assertIn(f"{answer['gpus']} h100-sxm GPUs", page["answer"])

    def test_a_buyer_sees_the_offers_first_and_an_outlier_flattens_nothing(self):
        offers = [
            {"name": MARKUP, "cluster": "dgx-h100", "price_per_gpu_hour": 2, "currency": "$"},
            {"name": "near", "cluster": "dgx-h100", "price_per_gpu_hour": 3},
            {"name": "outlier", "cluster": "dgx-h100", "price_per_gpu_hour": 2000},
        ]
        (self.folder / "offers.json").write_text(json.dumps({"offers": offers}))
        job = "--model llama-3.2-1b --seq-len 2k --tp 1 --cp 1 --pp 1 --max-gpus 32 --global-batch 64"
        answer, page = self.open(f"capacity --offers offers.json {job} --tokens 300B --days 4", width=390)
        self.assertTrue(page["answer"].startswith(f"{MARKUP} is the cheapest"))
        self.assertNotIn("img", page["tags"])
        self.assertEqual(list(page["sections"])[:2], ["The offers", "Cost of the run"])
        self.assertNotIn(answer["strategy"], page["text"].split("Days by size")[0])
        saved = list(csv.DictReader(io.StringIO(page["sections"]["The offers"]["csv"])))
        self.assertEqual([row["Offer"] for row in saved], ["'" + MARKUP, "near", "outlier"])
        self.assertEqual(float(saved[1]["Cost, high ($)"]), answer["offers"][1]["cost_range"][1])
        cheapest, near, outlier = page["sections"]["Cost of the run"]["bars"]
        self.assertAlmostEqual(near / cheapest, 1.5, 2)
        self.assertGreater(cheapest / outlier, 0.3)

        self.browse(self.folder / "page.html", f"--print-to-pdf={self.folder}/page.pdf")
        boxes = re.findall(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)\]", (self.folder / "page.pdf").read_bytes())
        self.assertEqual({(round(float(wide)), round(float(high))) for wide, high in boxes}, {A4_POINTS})

    def test_a_trace_shows_its_ranks_and_messages(self):
        answer, page = self.open(f"trace {EXAMPLES}/ddp", width=390)
        self.assertEqual(page["answer"], "A step takes 28 ms.")
        self.assertEqual([row[2] for row in page["sections"]["Each rank"]["rows"]], ["23 ms", "25 ms"])
        for recording in ("ddp", "captured", "workload.txt"):
            answer, page = self.open(f"trace {EXAMPLES}/{recording}")
            self.assertEqual(len(page["sections"]["Messages"]["rows"]), len(answer["messages"]))

    def test_serving_shows_its_batches_and_what_would_help(self):
        answer, page = self.open(f"simulate {SMALL} --phase decode --explain")
        (own,) = page["sections"]["Throughput against latency"]["series"]["this batch"]
        self.assertAlmostEqual(own["y"], answer["tokens_per_s_per_gpu"])
        shown = [row[0] for row in page["sections"]["What would help"]["rows"]]
        self.assertEqual(shown, [upgrade["resource"] for upgrade in answer["upgrades"]])

    def test_a_deployment_shows_its_latencies_and_its_queue(self):
        load = json.dumps({"input_tokens": 500, "output_tokens": 50, "requests_per_s": 10, "max_tpot_ms": 20})
        served = f"--cluster rtx-4090-x4 --model llama-3.2-1b --load '{load}'"
        answer, page = self.open(f"serving {served} --set load.requests=500")
        drawn = page["sections"]["TPOT against throughput"]["series"]
        self.assertEqual([point["y"] for point in drawn["mean"]], [run["tpot_ms"] for run in answer["curve"]])
        waiting = page["sections"]["The queue over time"]["series"]["awaiting the first token"]
        self.assertEqual([point["y"] for point in waiting], [sample["waiting"] for sample in answer["queue"]])

        for command in ("plan", "capacity"):
            answer, page = self.open(f"{command} {served} --set deployment.pp=1 --price 0.4")
            shown = [row[0] for row in page["sections"]["The deployments"]["rows"]]
            self.assertEqual(shown, [plan["layout"] for plan in answer["plans"]])
        _, page = self.open(f"compare {served} --vary tp=1,2,3")
        self.assertIn("cannot run", page["sections"]["The variants"]["rows"][2])

    def test_a_calibration_is_drawn_and_names_stay_text(self):
        (self.folder / "model.json").write_text(
            json.dumps({"name": MARKUP, "layers": 4, "hidden": 1024, "ffn_hidden": 4096, "heads": 8, "vocab": 4096})
        )
        job = "--cluster dgx-a100 --model model.json --seq-len 8k --global-batch 64"
        step = json.loads(self.hopcast(f"simulate {job} --json").stdout)["step_time_s"]
        _, page = self.open(f"calibrate {job} --step-time {1.2 * step}")
        series = page["sections"]["Predicted against measured"]["series"]
        self.assertAlmostEqual(series["before"][0]["y"] / series["before"][0]["x"], 1 / 1.2, 3)
        self.assertAlmostEqual(series["after"][0]["y"] / 1e6 / step, 1.2, 1)
        table = page["sections"]["Mean error by series"]
        self.assertEqual(table["rows"][0][1], MARKUP)
        self.assertEqual(list(csv.reader(io.StringIO(table["csv"])))[1][1], "'" + MARKUP)
        self.assertNotIn("img", page["tags"])

        _, page = self.open(f"simulate {job}")
        self.assertIn(MARKUP, page["text"])
        self.assertIn(MARKUP, page["printed"])
        self.assertNotIn("img", page["tags"])

    def test_a_checkup_maps_the_hosts_and_their_names_stay_text(self):
        logs = Path(__file__).parents[1] / "validate/doctor/reports/two_slow_nodes"
        name = MARKUP.replace(" ", "")
        (self.folder / "logs").mkdir()
        for log in logs.iterdir():
            (self.folder / "logs" / log.name).write_text(log.read_text().replace("node-a", name))
        answer, page = self.open("doctor logs", status=1)
        self.assertEqual(page["answer"], "2 nodes are slow.")
        shown = [row[0] for row in page["sections"]["Causes"]["rows"]]
        self.assertEqual(shown, [each["what"] for each in answer["causes"]])
        self.assertIn(name, page["text"])
        self.assertIn("Hosts against each other", page["sections"])
        self.assertNotIn("img", page["tags"])

    def test_a_validation_shows_what_was_measured(self):
        line = "validate --cluster rtx-4090-x4 --model llama-3.2-1b --seq-len 2k --global-batch 8 --pp 2 --gpus 4"
        self.assertRegex(self.open(f"{line} --script script.json")[1]["answer"], "^Nothing is measured")
        digest = json.loads((self.folder / "script.json").read_text())["digest"]
        results = {"script": digest, "complete": True, "gpus": [{"name": MARKUP}], "runs": [{"time_us": 1000}] * 100}
        (self.folder / "results.json").write_text(json.dumps(results))
        answer, page = self.open(f"{line} --measured results.json", status=1)
        self.assertIn(f"Not confirmed: on {MARKUP}", page["answer"])
        (drawn,) = page["sections"]["Predicted against measured"]["series"]["plans"]
        self.assertEqual((drawn["x"], drawn["y"]), (1000, answer["plans"][0]["kinds"][-1]["predicted_s"] * 1e6))

    def test_a_file_that_is_not_a_page_is_never_replaced(self):
        (self.folder / "job.json").write_text("{}")
        self.assertIn("report.html", self.hopcast(f"plan {SMALL} --report job.json", status=2).stderr)
        self.assertEqual((self.folder / "job.json").read_text(), "{}")
        self.assertIn("No such file", self.hopcast(f"plan {SMALL} --report none/page.html", status=2).stderr)


if __name__ == "__main__":
    unittest.main()
