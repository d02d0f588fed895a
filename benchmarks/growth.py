"""Ten times the size should take about ten times as long: `growth.py [JOB]...`. Exits 1 if not."""

import sys

import jobs

MOST_GROWTH = 20
GROWING = ("simplify-nodes", "lower-nodes", "batch-nodes", "split-nodes", "small", "parts")


def is_linear(job):
    small, large = (jobs.best_in_a_row(jobs.JOBS[job]("onnxlink", scale)) for scale in (1, 10))
    print(f"{job:16}{small:8.3f} s{large:8.3f} s  ratio {large / small:.1f}", flush=True)
    return large / small <= MOST_GROWTH


if __name__ == "__main__":
    within = [is_linear(job) for job in sys.argv[1:] or GROWING]
    sys.exit(0 if all(within) else 1)
