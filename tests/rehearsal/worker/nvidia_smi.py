"""A simulated nvidia-smi, for the GPUs that REHEARSAL_GPUS names, such as `l4,l4`."""

import os
import sys

DRIVER = "595.80"
# Name, the memory that the card shows in MiB, and compute capability.
CARDS = {
    "t4": ("Tesla T4", 15360, "7.5"),
    "a10g": ("NVIDIA A10G", 23028, "8.6"),
    "l4": ("NVIDIA L4", 23034, "8.9"),
    "quarter-l4": ("NVIDIA L4-6Q", 5722, "8.9"),  # of a g6f.2xlarge
    "l40s": ("NVIDIA L40S", 46068, "8.9"),
    "rtx-pro-4500": ("NVIDIA RTX PRO 4500", 32623, "12.0"),
    "rtx-pro-server-6000": ("NVIDIA RTX PRO 6000", 97887, "12.0"),
    "rtx-3060": ("NVIDIA GeForce RTX 3060", 12288, "8.6"),
    "rtx-a6000": ("NVIDIA RTX A6000", 49140, "8.6"),
}


def uuid_of(index):
    """As fake_nvml.c has it."""
    return f"GPU-{index:08x}-0000-4000-8000-000000000000"


def main(arguments):
    cards = [CARDS[chip] for chip in os.environ["REHEARSAL_GPUS"].split(",") if chip]
    if not cards:
        print("No devices were found")
        return 6
    options = dict(argument.partition("=")[::2] for argument in arguments)
    form = options.get("--format", "").split(",")
    gpus = [
        {
            "index": index,
            "uuid": uuid_of(index),
            "count": len(cards),
            "name": f"{name} (simulated)",
            "driver_version": DRIVER,
            "memory.total": memory if "nounits" in form else f"{memory} MiB",
            "compute_cap": capability,
        }
        for index, (name, memory, capability) in enumerate(cards)
    ]
    if "--query-gpu" not in options:
        print(f"| NVIDIA-SMI {DRIVER} (simulated: no real GPU is in use)")
        for gpu in gpus:
            print(f"| {gpu['index']:>3}  {gpu['name']}  {gpu['memory.total']}")
        return 0
    fields = options["--query-gpu"].split(",")
    if unknown := [field for field in fields if field not in gpus[0]]:
        print(f'Field "{unknown[0]}" is not a valid field to query.')
        return 2
    if "noheader" not in form:
        print(", ".join(fields))
    for gpu in [gpus[int(options["-i"])]] if "-i" in options else gpus:
        print(", ".join(str(gpu[field]) for field in fields))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
