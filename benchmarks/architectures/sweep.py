"""Check every architecture in the installed transformers, and write the support table.

    python -m benchmarks.architectures.sweep              # resumes; delete results.jsonl to restart
    python -m benchmarks.architectures.sweep bert mpnet   # checks these again

It exits with 1 if any architecture is wrong or crashes. It needs Linux or macOS, for `fork`.
"""

import argparse
import gc
import json
import os
import resource
import signal
import sys
import traceback
import warnings

os.environ["HF_HUB_OFFLINE"] = "1"  # a few default configs would fetch a backbone

import torch
import transformers

from benchmarks.architectures import table, tiny
from benchmarks.architectures.check import Wrong, check
from benchmarks.architectures.table import RESULTS
from proattention._support.files import save_text

CPU_SECONDS, WALL_SECONDS, MEMORY = 15, 240, 8 * 2**30


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kinds", nargs="*", help="model types to check again")
    again = parser.parse_args().kinds
    known = tiny.model_classes()
    if unknown := set(again) - set(known):
        parser.error(f"unknown model types: {', '.join(sorted(unknown))}")
    versions = {"transformers": transformers.__version__, "torch": torch.__version__}
    results = {row["kind"]: row for row in table.read(RESULTS) if versions.items() <= row.items()}
    torch.set_num_threads(1)
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    check(*tiny.build("bert"))  # pays for the lazy imports once, and not in every child
    gc.freeze()
    for kind in again or [kind for kind in known if kind not in results]:
        results[kind] = {"kind": kind, **_in_child(kind), **versions}
        print(kind, results[kind]["outcome"], results[kind]["note"], flush=True)
        lines = "".join(json.dumps(results[name]) + "\n" for name in sorted(results))
        save_text(RESULTS, lines, "the results")
    table.PAGE.write_text(table.page(table.read(RESULTS)))
    sys.exit(any(row["outcome"] in table.FAULTS for row in results.values()))


def _in_child(kind):
    """The child writes a line before each stage, so the last one stands if it is killed."""
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
            signal.alarm(WALL_SECONDS)
            for result in _stages(kind):
                os.write(writing, json.dumps(result).encode() + b"\n")
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        lines = pipe.readlines()
    os.waitpid(child, 0)
    return json.loads(lines[-1])


def _stages(kind):
    warnings.simplefilter("ignore")
    yield {"outcome": "not built", "note": "over the limit on time or memory"}
    try:
        model, inputs = tiny.build(kind)
    except Exception as error:
        yield {"outcome": "not built", "note": _brief(error)}
        return
    yield {"outcome": "not built", "note": "over the limit on time or memory, in the checks"}
    try:
        yield check(model, inputs)
    except Wrong as error:
        yield {"outcome": "wrong", "note": str(error)}
    except Exception as error:
        traceback.print_exc(limit=-4)
        yield {"outcome": "crashes", "note": _brief(error)}


def _brief(error):
    first = next(filter(None, str(error).splitlines()), "")
    return f"{type(error).__name__}: {first.partition(' (/')[0]}"[:120]


if __name__ == "__main__":
    main()
