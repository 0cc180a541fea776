"""Make a virtual environment with the smallest build of torch that suits this machine.

This runs before anything is installed, and must be able to tell an old Python that it is too old.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

NEEDED = (3, 11)
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
TORCH = ["torch", "torchvision"]


def create(folder: Path) -> None:
    """Keep an environment of this Python version, and replace one of another."""
    version = "{}.{}".format(*sys.version_info)
    if (folder / "bin/pip").exists() and (folder / f"lib/python{version}").is_dir():
        return
    print(f"Making {folder} with Python {version}.", flush=True)
    clear = ["--clear"] if (folder / "pyvenv.cfg").exists() else []
    subprocess.run([sys.executable, "-m", "venv", *clear, str(folder)], check=True)


def cuda_would_be_wasted() -> bool:
    """Only on Linux does torch's default build bring CUDA's libraries."""
    has_gpu = shutil.which("nvidia-smi") and subprocess.call(["nvidia-smi", "-L"]) == 0
    return sys.platform == "linux" and not has_gpu


def install_torch(folder: Path, cpu_index: str) -> None:
    pip = [str(folder / "bin/python"), "-m", "pip", "install"]
    if cpu_index and cuda_would_be_wasted():
        print(f"There is no GPU, so looking for torch's CPU build at {cpu_index}.", flush=True)
        quickly = ["--retries", "1", "--timeout", "10"]
        if subprocess.call([*pip, *quickly, "--no-deps", "--index-url", cpu_index, *TORCH]):
            print("That failed. The default build works as well, but takes 5 GB more.", flush=True)
    subprocess.run([*pip, *TORCH], check=True)  # or, after the CPU build, only what it needs


def main() -> None:
    if sys.version_info < NEEDED:
        sys.exit(
            "PS7 needs Python {}.{} or later, and {} is {}.{}.\n".format(
                *NEEDED, sys.executable, *sys.version_info
            )
            + "Install a newer one (on a Mac: `brew install python@3.13`), and name it: "
            "`make demo PYTHON=python3.13`.\nWith Docker or Podman you can grade without it: see "
            "docs/container.md."
        )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cpu-index", default=CPU_INDEX, help="empty for the default build")
    options = parser.parse_args()
    try:
        create(options.folder)
        install_torch(options.folder, options.cpu_index)
    except subprocess.CalledProcessError:
        sys.exit("Set-up stopped, for the reason above. Put that right, and run it again.")


if __name__ == "__main__":
    main()
