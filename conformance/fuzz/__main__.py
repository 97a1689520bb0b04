"""Runs one harness under atheris: `python -m conformance.fuzz NAME [SECONDS]`, or without a name each.

A finding does not end the run. The first input of each kind is saved under `.fuzz/NAME/`, beside the corpus.
"""

import importlib
import logging
import subprocess
import sys
import traceback
from pathlib import Path

from conformance.fuzz import HARNESSES
from conformance.fuzz.mutation import Mutator

SECONDS = 300
_ADAPTERS = ("acp", "events", "mcp", "openseek", "symphony")
_INSTRUMENTED = ["trunkline", *(f"trunkline_{name}" for name in _ADAPTERS), "httpx2"]


def fuzz(name: str, seconds: int) -> None:
    import atheris

    with atheris.instrument_imports(include=_INSTRUMENTED):
        harness = importlib.import_module(f"conformance.fuzz.{name}")
    logging.getLogger().addHandler(logging.NullHandler())
    folder = Path(".fuzz", name).absolute()
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    folder.with_name(".gitignore").write_text("*\n")
    for number, seed in enumerate(harness.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    for stale in folder.glob("finding-*"):
        stale.unlink()

    def check(data: bytes) -> None:
        try:
            harness.check(data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[-3:]
            places = "-".join(f"{Path(frame.filename).stem}.{frame.lineno}" for frame in frames)
            saved = folder / f"finding-{type(error).__name__}-{places}"
            if not saved.exists():
                saved.write_bytes(data)
                print(f"Saved {saved}\n{traceback.format_exc()}", file=sys.stderr)

    flags = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=30", f"-artifact_prefix={folder}/"]
    # atheris replaces `Mutate` once it has started.
    mutator = Mutator(harness.SEEDS, lambda data, size: atheris.Mutate(data, size))
    atheris.Setup([name, *flags, "-print_final_stats=1", str(corpus)], check, custom_mutator=mutator.mutate)
    atheris.Fuzz()


def fuzz_each() -> bool:
    """libFuzzer ends its process, so each harness gets one."""
    statuses = [subprocess.call([sys.executable, "-m", __package__, name]) for name in HARNESSES]
    findings = sorted(Path(".fuzz").glob("*/finding-*"))
    print(f"{len(findings)} findings", *findings, sep="\n")
    return not any(statuses) and not findings


if len(sys.argv) > 1:
    fuzz(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else SECONDS)
else:
    sys.exit(not fuzz_each())
