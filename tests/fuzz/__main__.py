"""Give our parsers damaged input. Each must give a result or one clear message, within the caps.

python -m tests.fuzz --seconds 600         all targets, for so much CPU time
python -m tests.fuzz tables --first 812 --count 1    one input again, with its traceback
"""

import argparse
import io
import multiprocessing
import os
import resource
import signal
import sys
import tarfile
import tempfile
import time
import traceback
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

os.environ |= {"HF_HUB_OFFLINE": "1", "ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1"}

from proattention._support.errors import InputError
from tests.fuzz.targets import TARGETS, one_input
from tests.released import runs

MOST_SECONDS, MOST_NEW_BYTES, LONGEST_MESSAGE = 15, 3 * 2**30, 25_000


class TooSlow(BaseException):
    """Not an Exception, which the product might catch."""


def too_slow(*_):
    raise TooSlow


def fault_in(call):
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        call()
    except InputError as error:
        return error if len(str(error)) > LONGEST_MESSAGE else None
    except SystemExit as stop:  # of a command: done, bad input or a missed gate
        return None if stop.code in (0, 2, 3) else stop
    except (Exception, TooSlow) as error:
        return error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return None


def fuzz(name, numbers, seconds, current):
    """Print the first input that fails at each place in the source."""
    start, count, places = time.process_time(), 0, set()
    for number in numbers:
        count, current.value = count + 1, number
        signal.alarm(40 * MOST_SECONDS)  # ends a process that waits, or is stuck in native code
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            error = fault_in(call := one_input(name, number))
        if error is not None:
            frames = traceback.extract_tb(error.__traceback__)
            last = [frames[0], *(x for x in frames if "proattention" in x.filename)][-1]
            place = f"{type(error).__name__} at {'/'.join(Path(last.filename).parts[-2:])}"
            if (place := f"{place}:{last.lineno}") not in places:
                print(f"{name} {number}: {place}: {str(error)!a:.120}", flush=True)
            if len(numbers) == 1:
                print(f"{call!a:.600}", *traceback.format_exception(error), sep="\n")
            places.add(place)
        if time.process_time() - start > seconds:
            break
    spent = time.process_time() - start
    print(f"{name}: {count} inputs, {spent:.0f} CPU seconds, {len(places)} faults", flush=True)
    sys.exit(len(places) > 0)


def has_faults(name, numbers, seconds):
    """In a process of its own, so that a crash of native code names its input."""
    forking = multiprocessing.get_context("fork")
    current = forking.RawValue("q")
    (process := forking.Process(target=fuzz, args=(name, numbers, seconds, current))).start()
    process.join()
    if process.exitcode < 0:
        print(f"{name} {current.value}: {signal.strsignal(-process.exitcode)}", flush=True)
    return process.exitcode != 0


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=10**9)
    asked = parser.parse_args()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, too_slow)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + MOST_NEW_BYTES,) * 2)
    numbers, share = range(asked.first, asked.first + asked.count), len(asked.targets)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with tarfile.open(runs.ARCHIVE) as archive:
            archive.extractall(filter="data")
        return sum(has_faults(name, numbers, asked.seconds / share) for name in asked.targets) > 0


sys.exit(main())
