"""Times one peer on one workload. The flags and the report are named as the examples' are."""

import argparse
import importlib
import json
import statistics
import time
from pathlib import Path

from workloads import ROW_WIDTHS, Job

WARM_UP_STEPS = 2


def parse() -> tuple[str, Job, Path]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["torch", "keras"])
    parser.add_argument("workload", choices=list(ROW_WIDTHS))
    for flag in ("--vocab", "--batch-size", "--steps"):
        parser.add_argument(flag, type=int, required=True, metavar="N")
    parser.add_argument("--device", default="cpu", metavar="cpu|cuda:N")
    parser.add_argument("--precision", choices=["f32", "f16", "bf16"], default="f32")
    parser.add_argument("--compile", action="store_true", help="torch.compile, or XLA for Keras")
    parser.add_argument("--micro-batch", type=int, metavar="N", help="for torch")
    parser.add_argument("--recompute", action="store_true", help="for torch's distilbert_qa")
    parser.add_argument("--report", type=Path, required=True, metavar="FILE")
    options = vars(parser.parse_args())
    peer, report = options.pop("peer"), options.pop("report")
    job = Job(**options)
    if min(job.batch_size, job.steps) < 1 or job.vocab < 2:
        parser.error("--batch-size and --steps must be at least 1, and --vocab at least 2")
    if peer == "keras" and (job.device != "cpu" or not job.workload.endswith("lstm")):
        parser.error("keras runs the two LSTM workloads, on the CPU. Use torch for the rest")
    if (job.micro_batch and peer != "torch") or (job.recompute and job.workload != "distilbert_qa"):
        parser.error("--micro-batch is for torch, and --recompute for its distilbert_qa")
    return peer, job, report


def peak_resident_bytes() -> int:
    """Unlike `getrusage`, this leaves out what the parent process held."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:"))


def main() -> None:
    name, job, report_path = parse()
    peer = importlib.import_module(f"{name}_peer")
    import_bytes = peak_resident_bytes()
    step = peer.build_step(job)

    losses, seconds = [], []
    for batch in job.batches():
        start = time.perf_counter()
        losses.append(step(batch))
        seconds.append(time.perf_counter() - start)

    on_gpu = peer.peak_gpu_bytes(job) if name == "torch" else {}
    report = {
        "version": peer.VERSION,
        "losses": losses,
        "seconds_per_step": statistics.median(seconds[WARM_UP_STEPS:] or seconds[-1:]),
        "peak_bytes": {"cpu": peak_resident_bytes()} | on_gpu,
        "import_bytes": import_bytes,
    }
    report_path.write_text(json.dumps(report) + "\n")


if __name__ == "__main__":
    main()
