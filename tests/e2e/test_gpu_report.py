"""The report on a GPU tells a failure from a success. Its whole run takes minutes, and is not tested."""

import sys
import time

import gpu_report
from caching import write_model
from harness import QUOLL, run_quoll


def test_a_step_that_fails_or_runs_out_of_time_spoils_the_report(tmp_path):
    report = gpu_report.Report(time.monotonic() + 600, tmp_path)
    report.step("Sound", [sys.executable, "-c", f"print('in {tmp_path}/file')"], 60)
    report.step("The rival", [sys.executable, "-c", "exit(1)"], 60, is_ours=False)
    assert report.is_sound
    report.step("Slow", [sys.executable, "-c", "import time; time.sleep(600)"], 0)
    text = report.text("Heading")
    assert not report.is_sound and "    in file" in text
    assert all(row in text for row in ["Sound | passed", "rival | **FAILED**", "Slow | **out of time**"])


def test_rates_of_a_run_that_fell_to_the_cpu_are_not_reported_as_the_gpus(tmp_path):
    bench = ["bench", "-m", write_model(tmp_path / "model.gguf"), "-p", 8, "-n", 2, "-r", 1]
    assert "decode" in gpu_report.our_rates(run_quoll(*bench).stdout)
    report = gpu_report.Report(time.monotonic() + 600, tmp_path)
    report.step("Timing", [QUOLL, *bench, "--device", "CUDA7"], 180, gpu_report.our_rates)
    assert not report.is_sound
