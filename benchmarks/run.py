"""Time leaveout beside its peers, one plain fit, and the bare matrix products.

    python benchmarks/run.py               # every case, as Markdown tables
    python benchmarks/run.py ridge knn     # the cases whose group or name has one of these words
    python benchmarks/run.py --list
    python benchmarks/run.py --gpu         # the cases for a CUDA device

Each case runs in a process of its own, on all cores, after a warm-up. A time is the least of
several runs, or one run if that takes seconds. leaveout's time includes its input checks.
The last lines say which kernels each BLAS used. To hold every contender to AVX2, set:

    OPENBLAS_CORETYPE=Haswell FAISS_SIMD_LEVEL=AVX2
    NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma,+bmi,+bmi2
    NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR"
"""

import argparse
import multiprocessing
import os
import time
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby
from pathlib import Path

from cases import CASES
from joblib.externals.loky import get_reusable_executor
from threadpoolctl import threadpool_info

REPEAT_SECONDS = 0.7
HEADER = (
    "| Case | leaveout | Memory | Speed-up over peers | Fits | Floors | Target |\n"
    + "|---" * 7
    + "|"
)


def seconds(call):
    # Idle BLAS threads spin for a moment, which would count against the next contender.
    time.sleep(0.1)
    times = []
    while sum(times) < REPEAT_SECONDS or (len(times) < 2 and times[0] < 2 * REPEAT_SECONDS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_megabytes(call):
    """What NumPy and Python allocate beyond the input. This run is also the warm-up."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def loaded_blas():
    """The kernels of each BLAS in this process, by its folder, library and version."""
    return {
        f"{Path(info['filepath']).parent.name}, {info['internal_api']} {info['version']}": (
            info.get("architecture")
        )
        for info in threadpool_info()
        if info["user_api"] == "blas"
    }


def measure(name):
    warnings.simplefilter("ignore")
    case = CASES[name]
    race = case.make()
    race.ours()
    ours = seconds(race.ours)
    memory = f"{peak_megabytes(race.ours):,.0f} MB" if race.traced else ""
    fits, floors = (call and ours / seconds(call) for call in (race.fit, race.floor))
    gains = {peer: seconds(call) * race.scale / ours for peer, call in race.peers.items()}
    checks = [(f"{peer} {least}×", gains[peer] >= least) for peer, least in case.at_least.items()]
    if case.most_fits:
        checks.append((f"{case.most_fits} fits", fits <= case.most_fits))
    cells = [
        name,
        f"{ours * 1e3:,.1f} ms" if ours < 0.1 else f"{ours:.2f} s",
        memory,
        ", ".join(
            f"{peer} {gain:,.{2 if gain < 2 else 1 if gain < 20 else 0}f}×"
            for peer, gain in gains.items()
        ),
        f"{fits:.1f}" if fits else "",
        f"{floors:.1f}" if floors else "",
        ", ".join(text if met else f"**{text} missed**" for text, met in checks),
    ]
    # Idle joblib workers would keep this process alive for minutes.
    get_reusable_executor().shutdown(kill_workers=True)
    return f"| {' | '.join(cells)} |", loaded_blas()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="*")
    parser.add_argument("--list", action="store_true")
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    names = [
        name
        for name, case in CASES.items()
        if (case.group == "GPU") == options.gpu
        and any(word.lower() in f"{case.group}: {name}".lower() for word in options.words or [""])
    ]
    if options.list:
        print(*names, sep="\n")
        return
    # faiss ships an old OpenBLAS, which on a processor that it does not know takes SSE kernels.
    # The processes of the cases give it those that NumPy's has chosen.
    libraries = loaded_blas()
    if kernels := next(filter(None, libraries.values()), None):
        os.environ.setdefault("OPENBLAS_CORETYPE", kernels)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cases", "leaveout._api.tune"])
    for group, members in groupby(names, lambda name: CASES[name].group):
        print(f"\n### {group}\n\n{HEADER}", flush=True)
        for name in members:
            with ProcessPoolExecutor(1, mp_context=context) as pool:
                row, used = pool.submit(measure, name).result()
            print(row, flush=True)
            libraries |= used
    print("\n### BLAS\n\n| Library | Kernels |\n|---|---|")
    for library, kernels in sorted(libraries.items()):
        print(f"| {library} | {kernels or 'not stated'} |")


if __name__ == "__main__":
    main()
