"""Compare the quality and speed of the numeric packages on a GPU and on two CPU threads: `python -m benchmarks.gpu`.

The data is synthetic, and neither polars nor Prefect is needed, so this runs on stock GPU images with Python 3.12.
The exit code is 1 if a case raises, or if its metric differs between the devices by more than the tolerance.
"""

import argparse
import platform
import re
import sys
import traceback
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context

import torch

from benchmarks.support.device_cases import Measurement, list_cases, run_case
from benchmarks.support.output import print_table
from benchmarks.support.synthetic import SIZES

THREAD_COUNT = 2
# Relative. The devices have different random number generators, so their fits differ as two seeds do.
TOLERANCES = {"NDCG": 0.1, "RMSE": 0.01, "squared distance": 0.03, "mean score": 1e-4}
HEADER = ("Case", "Size", "Metric", "CPU", "Device", "Fit: CPU / device", "Ranking: CPU / device", "Result")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="regular expression that selects cases by label")
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"), help="the device to compare with the CPU")
    parser.add_argument("--size", default="small", choices=SIZES, help="size for every case")
    parser.add_argument("--trained-size", default="medium", choices=SIZES, help="second size, for the trained models")
    parser.add_argument("--cpu-jobs", type=int, default=1, help=f"concurrent CPU cases, of {THREAD_COUNT} threads each")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but PyTorch finds no GPU")
    if not any(re.search(arguments.pattern, label) for label in list_cases()):
        parser.error(f"no case matches {arguments.pattern!r}")
    return arguments


def create_pool(process_count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(process_count, get_context("spawn"), torch.set_num_threads, (THREAD_COUNT,))


def format_seconds(cpu_seconds: float | None, device_seconds: float | None) -> str:
    if cpu_seconds is None or device_seconds is None:
        return ""
    return f"{cpu_seconds:.2f} s / {device_seconds:.2f} s ({cpu_seconds / device_seconds:.1f}×)"


def compare_results(cpu_future: Future[Measurement], device_future: Future[Measurement]) -> tuple[object, ...]:
    """Return the cells from Metric to Result."""
    try:
        expected, actual = cpu_future.result(), device_future.result()
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "implicit":
            return *[""] * 5, f"skipped: {error.name} is not installed"
        traceback.print_exception(error.__cause__ or error)
        return *[""] * 5, f"failed: {type(error).__name__}"
    is_close = abs(actual.value - expected.value) <= TOLERANCES[expected.metric] * abs(expected.value)
    return (
        expected.metric,
        expected.value,
        actual.value,
        format_seconds(expected.fit_seconds, actual.fit_seconds),
        format_seconds(expected.rank_seconds, actual.rank_seconds),
        "passed" if is_close else "failed: the metrics differ",
    )


def main() -> int:
    arguments = parse_arguments()
    cases = {label: case for label, case in list_cases().items() if re.search(arguments.pattern, label)}
    runs = [(label, arguments.size) for label in cases]
    if arguments.trained_size != arguments.size:
        runs += [(label, arguments.trained_size) for label, case in cases.items() if case.is_trained]
    device_name = torch.cuda.get_device_name() if arguments.device == "cuda" else "CPU"
    print(f"{device_name}; Python {platform.python_version()}; torch {torch.__version__}")
    results = []
    with create_pool(arguments.cpu_jobs) as cpu_pool, create_pool(1) as device_pool:
        futures = {
            run: (cpu_pool.submit(run_case, *run, "cpu"), device_pool.submit(run_case, *run, arguments.device))
            for run in runs
        }

        def build_row(run: tuple[str, str]) -> tuple[object, ...]:
            cells = compare_results(*futures[run])
            results.append(str(cells[-1]))
            return *run, *cells

        print_table(HEADER, map(build_row, runs))
    return int(any(result.startswith("failed") for result in results))


if __name__ == "__main__":
    sys.exit(main())
