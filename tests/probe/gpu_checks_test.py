"""Packs the GPU checks, moves the folder, and runs it on the emulation: BUILD EMULATED_PROBE."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD, EMULATED_PROBE = (Path(argument).resolve() for argument in sys.argv[1:3])

# Only the exchanges check their data at full size, and the default measurements are made small.
PROBE = """#!/bin/sh
case "$*" in
  *--only*) set -- "$@" --largest 1MiB ;;
  *--play*) grep -qs exchanges "$(eval echo "\\${$#}")" || export EMULATED_LARGEST=16384 ;;
esac
exec "$(dirname "$0")/libexec/hopcast-probe" --repeats 1 --settle 0 "$@"
"""


class PackedChecks(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.scratch = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.scratch)
        built = cls.scratch / "built"
        built.mkdir()
        for name in ("hopcast", "libnccl-tuner-hopcast.so"):
            (built / name).symlink_to(BUILD / name)
        (built / "hopcast-probe").symlink_to(EMULATED_PROBE)
        subprocess.run([ROOT / "tools/pack-gpu-checks", "--built", built, cls.scratch / "packed"], check=True)
        cls.folder = (cls.scratch / "packed").rename(cls.scratch / "moved here")

        subprocess.run([cls.folder / "hopcast-probe", "--describe"], cwd=cls.scratch, check=True)
        (cls.folder / "hopcast-probe").write_text(PROBE)

    def check(self, *arguments, **settings):
        archive = self.scratch / f"{self._testMethodName}.tar.gz"
        command = [self.folder / "check", "--output", archive, *arguments]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
        return done, archive

    def verdicts_in(self, archive):
        with tarfile.open(archive) as files:
            return {each["check"]: each for each in json.load(files.extractfile("hopcast-checks/verdicts.json"))}

    def test_every_check_reaches_its_verdict(self):
        done, archive = self.check()
        print(done.stdout, done.stderr)
        verdicts = self.verdicts_in(archive)
        for name in ("measurements", "collectives", "two_processes"):
            self.assertEqual(verdicts[name]["outcome"], "passed")
        for name in ("copies", "step", "threshold", "pipeline"):
            self.assertIn("(limit", verdicts[name]["detail"])
        # The emulation loads no plugin.
        self.assertEqual(verdicts["tuner_plugin"]["detail"], "NCCL's log does not show the table's choice")
        self.assertEqual(done.returncode, 1)
        self.assertLess(archive.stat().st_size, 200_000)
        with tarfile.open(archive) as files:
            self.assertTrue(json.load(files.extractfile("hopcast-checks/measurements.json"))["complete"])

    def test_a_hang_costs_only_its_own_check(self):
        done, archive = self.check("--seconds", "30", EMULATED_HANG="8192")
        verdicts = self.verdicts_in(archive)
        self.assertEqual(verdicts["measurements"]["detail"], "it ran out of time after: copies with pinned host memory")
        self.assertEqual(verdicts["two_processes"]["outcome"], "passed")
        self.assertEqual(done.returncode, 1)

    def test_a_series_may_be_skipped_only_for_what_the_machine_lacks(self):
        for settings, outcome, words in (
            ({"EMULATED_CAPABILITY": "75", "EMULATED_GPUS": "1"}, "passed", "without copies by P2P, bf16 GEMMs, fp8"),
            ({"EMULATED_MEMORY": "30000000"}, "failed", "out of memory"),
        ):
            archive = self.check(EMULATED_LARGEST="2000000", **settings)[1]
            verdict = self.verdicts_in(archive)["measurements"]
            archive.unlink()
            self.assertEqual(verdict["outcome"], outcome)
            self.assertIn(words, verdict["detail"])

    def test_without_a_gpu_nothing_is_left(self):
        done, archive = self.check(EMULATED_GPUS="0")
        self.assertEqual(done.returncode, 77)
        self.assertIn("no GPU can be used", done.stdout)
        self.assertFalse(archive.exists())

    def test_nothing_is_written_over(self):
        archive = self.scratch / f"{self._testMethodName}.tar.gz"
        archive.write_text("mine")
        self.assertEqual(self.check()[0].returncode, 2)
        self.assertEqual(archive.read_text(), "mine")
        self.assertEqual(subprocess.run([ROOT / "tools/pack-gpu-checks", self.folder], check=False).returncode, 2)
        self.assertTrue((self.folder / "check").exists())

    def test_the_folder_has_every_library(self):
        """As on a machine whose own are too old, and without the loader's list of the machine's."""
        libraries = f"{self.folder}/system:{self.folder}/lib"
        loader = [self.folder / "system/ld.so", "--inhibit-cache", "--library-path", libraries, "--list"]
        for program in ("hopcast", "hopcast-probe"):
            lines = subprocess.check_output([*loader, self.folder / "libexec" / program], text=True).splitlines()
            found = [line.split(" => ")[1] for line in lines if " => " in line]
            self.assertTrue(found)
            self.assertEqual([path for path in found if not path.startswith(str(self.folder))], [])


unittest.main(argv=sys.argv[:1])
