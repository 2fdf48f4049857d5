"""Try the package on this machine's GPU, and write all that happened to one JSON file.

Run `python -m tests.devices.check` in the repository's root. It downloads nothing, and uses the
source as it lies there. Each step is a process with a deadline, so none can stop the others.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.devices import worker

FORMAT = 1
ROOT = Path(__file__).resolve().parents[2]
MINUTES = 7.5
TESTING_SHARE = 0.55  # of the time; bench gets the rest, and has the GPU to itself
MOST_WORKERS = 8  # compiling kernels takes a core each, and every process takes GPU memory
TESTS = ("tests/ops/triton", "tests/devices")
SUITES = ("operator", "models", "backward", "memory")
ATTACK = "--attack deepwordbug --max-queries 20"
# For each command: its options, and the file in its folder that goes into the result.
COMMANDS = {
    "evaluate": (f"{ATTACK} --limit 8 --defence repair --defence attention", "report.json"),
    "tune": (f"{ATTACK} --descent-steps 2 --no-report", "proattention.json"),
    "train": ("--method freelb --penalty mcp --epochs 1", "training.json"),
}
SET_UP = """
import json, sys, torch
from importlib.metadata import distributions
from pathlib import Path
from proattention._bench.suites import hardware
from tests.evaluation import fakes

folder, device = Path(sys.argv[1]), sys.argv[2]
fakes.save(fakes.classifier(), folder / "model")
fakes.write_reviews(folder / "reviews.jsonl", 24)
about = hardware(torch.device(device)) | {"python": sys.version, "cuda": torch.version.cuda}
about |= {"triton": each.version for each in distributions(name="triton")}
(folder / "machine.json").write_text(json.dumps(about))
"""


class Check:
    def __init__(self, device, seconds, folder, out):
        self.device, self.folder, self.out = device, folder, out
        self.start, self.seconds = time.monotonic(), seconds
        self.steps, self.tests = {}, []
        # The package asks for its own version, which only an installed one could tell.
        version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
        (about := folder / f"proattention-{version}.dist-info").mkdir()
        (about / "METADATA").write_text(f"Name: proattention\nVersion: {version}\n")
        path = [ROOT / "src", ROOT, folder, *filter(None, [os.environ.get("PYTHONPATH")])]
        self.variables = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "HF_HUB_OFFLINE": "1",
            "PROATTENTION_TEST_DEVICE": device,
        }
        if device != "cuda":
            self.variables["CUDA_VISIBLE_DEVICES"] = ""

    def left(self, share=1.0):
        return self.start + share * self.seconds - time.monotonic()

    def step(self, name, arguments, seconds, result=None, **variables):
        """Run Python with these arguments. `result` is a JSON file that it writes, if it can."""
        start, outcome = time.monotonic(), "not reached"
        with tempfile.TemporaryFile() as log:
            try:
                if seconds > 0:
                    code = subprocess.run(
                        [sys.executable, *map(str, arguments)], cwd=ROOT, timeout=seconds,
                        env=self.variables | variables, stdin=subprocess.DEVNULL, stdout=log,
                        stderr=log,
                    ).returncode  # fmt: skip
                    outcome = "failed" if code else "passed"
            except subprocess.TimeoutExpired:
                outcome = "timed out"
            log.seek(0)
            output = log.read().decode(errors="replace")[-worker.KEPT :]
        spent = round(time.monotonic() - start, 1)
        self.steps[name] = {"outcome": outcome, "seconds": spent, "output": output}
        self.steps[name]["result"] = result and worker.read(result)
        print(f"{name}: {outcome} ({spent:.0f} s)", flush=True)
        return outcome

    def beside_others(self, name, arguments, result=None):
        return self.step(name, arguments, self.left(TESTING_SHARE), result, OMP_NUM_THREADS="1")

    def run_commands(self):
        machine = self.folder / "machine.json"
        self.beside_others("set-up", ["-c", SET_UP, self.folder, self.device], machine)
        with ThreadPoolExecutor(len(COMMANDS)) as threads:
            list(threads.map(self.run_command, COMMANDS))

    def run_command(self, name):
        (options, result), out = COMMANDS[name], self.folder / name
        given = [self.folder / "model", self.folder / "reviews.jsonl", *options.split()]
        arguments = ["-m", "proattention", name, *given, "--device", self.device, "--out", out]
        self.beside_others(name, arguments, out / result)

    def run_tests(self, number):
        """A test that crashes or hangs ends its process, and a new one takes the tests left."""
        shared = self.folder / "tests"
        shared.mkdir(exist_ok=True)
        arguments, turn = ["-m", worker.__name__, shared, *TESTS], 1
        while self.beside_others(f"tests {number}.{turn}", arguments) == "failed":
            if not worker.has_tests_left(shared):
                break
            turn += 1

    def run_bench(self):
        for done, suite in enumerate(SUITES):
            out = self.folder / f"{suite}.json"
            options = ["--suite", suite, "--rounds", 6, "--device", self.device, "--out", out]
            seconds = self.left() / (len(SUITES) - done)
            self.step(f"bench {suite}", ["-m", "proattention", "bench", *options], seconds, out)
            self.save()

    def run(self):
        workers = min(max((os.cpu_count() or 1) - 2, 1), MOST_WORKERS)
        with ThreadPoolExecutor(workers + 1) as threads:
            jobs = [threads.submit(self.run_tests, number + 1) for number in range(workers)]
            for job in (threads.submit(self.run_commands), *jobs):
                job.result()
        self.tests = worker.results(self.folder / "tests")
        self.save()
        self.run_bench()
        return self.save(finished=True)

    def save(self, finished=False):
        outcomes = {each["outcome"] for each in (*self.steps.values(), *self.tests)}
        is_whole = finished and outcomes <= {"passed", "skipped"}
        verdict = "failed" if "failed" in outcomes else "passed" if is_whole else "incomplete"
        content = {"format": FORMAT, "verdict": verdict, "device": self.device}
        content |= {"seconds": round(self.seconds - self.left()), "steps": self.steps}
        self.out.write_text(json.dumps(content | {"tests": self.tests}, indent=1) + "\n")
        return verdict


def find_device(wanted):
    """The kind of device to check, or else why there is none."""
    if importlib.util.find_spec("torch") is None:
        raise ValueError(f"{sys.executable} has no torch; run this with a Python that has")
    import torch

    found = torch.accelerator.current_accelerator(check_available=True)
    if wanted == "cpu" or (found and wanted in (None, found.type)):
        return wanted or found.type
    build = "" if torch.version.cuda else ", which was built without CUDA,"
    raise ValueError(
        f"torch {torch.__version__}{build} finds no {f'{wanted} ' if wanted else ''}GPU, so "
        "nothing was checked. To try the check itself, give --device cpu"
    )


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.devices.check", description=__doc__)
    parser.add_argument("--device", choices=("cuda", "mps", "cpu"), help="default: the GPU")
    parser.add_argument("--minutes", type=float, default=MINUTES, help="default: %(default)s")
    parser.add_argument("--out", type=Path, default="gpu-check.json", help="default: %(default)s")
    options = parser.parse_args(arguments)
    if not 0 < options.minutes <= 24 * 60:
        parser.error("--minutes must be above 0, and at most a day")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            device = find_device(options.device)
            check = Check(device, 60 * options.minutes, Path(folder), options.out)
            check.save()
        except (ValueError, OSError) as error:
            parser.exit(2, f"Error: {error}.\n")
        verdict = check.run()
    for test in (each for each in check.tests if each["outcome"] == "failed"):
        print(f"failed: {test['name']}")
    counts = Counter(test["outcome"] for test in check.tests)
    print("Tests:", ", ".join(f"{count} {name}" for name, count in counts.items()) or "none ran")
    print(f"The check on {device}: {verdict}. All details are in {options.out}.")
    return int(verdict != "passed")


if __name__ == "__main__":
    sys.exit(main())
