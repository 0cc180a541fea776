"""Run an assignment's solution as a student would: the one file, from an empty folder."""

import json
import os
import re
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from tqdm import tqdm

from autograder.authoring.assignment import Assignment
from autograder.authoring.release import set_constant, solution_notebook, source_notebook
from detlab.files import SetupError


def execute(
    notebook: NotebookNode, folder: Path, allow_errors: bool = False, **variables: str
) -> None:
    """Run the notebook in place, with this very Python, whatever kernels the user has set up."""
    environment = {**os.environ, **variables}
    environment.pop("MPLBACKEND", None)
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    code_cells = sum(cell.cell_type == "code" for cell in notebook.cells)
    with tqdm(total=code_cells, desc="running", unit="cell", disable=None) as bar:
        client = NotebookClient(notebook, manager, allow_errors=allow_errors)
        client.on_cell_executed = lambda **_: bar.update()
        client.extra_arguments = ["--Application.log_level=ERROR"]
        client.execute(cwd=str(folder), env=environment, cleanup_kc=True)


def as_html(notebook: NotebookNode, title: str) -> str:
    """A static page: pictures and text stay, while sliders, bars and the set-up cell go."""
    notebook.metadata.pop("widgets", None)
    notebook.cells = [c for c in notebook.cells if "setup" not in c.metadata.get("tags", [])]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            widget = "application/vnd.jupyter.widget-view+json"
            cell.outputs = [out for out in cell.outputs if widget not in out.get("data", {})]
    exporter = HTMLExporter(exclude_input_prompt=True, exclude_output_prompt=True)
    exporter.log.setLevel("ERROR")
    return exporter.from_notebook_node(notebook, {"metadata": {"name": title}})[0]


def cell_seconds(cell: NotebookNode) -> float:
    times = cell.metadata.execution
    start, end = (times[key] for key in ("iopub.execute_input", "shell.execute_reply"))
    return round((datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds(), 2)


def run(assignment: Assignment, out: Path, seed: int = 0) -> dict[str, Any]:
    """Write NAME.html and metrics.json into `out`, and return the metrics."""
    notebook = solution_notebook(source_notebook(assignment))
    set_constant(notebook, "SEED", seed)
    out.mkdir(parents=True, exist_ok=True)
    page, failure = out / f"{assignment.name}.html", None
    (out / "metrics.json").unlink(missing_ok=True)
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        try:
            execute(notebook, Path(folder), False, **assignment.task.local_environment())
        except CellExecutionError as error:
            failure = f"{error.ename}: {error.evalue}"
        except DeadKernelError:
            failure = "Python died. The machine may have run out of memory."
    seconds = time.perf_counter() - start

    ran = [cell for cell in notebook.cells if "execution" in cell.metadata]
    reported = [o.get("metadata", {}).get("detector") for cell in ran for o in cell.outputs]
    detectors = list(filter(None, reported))
    printed = "\n".join(output.get("text", "") for cell in ran for output in cell.outputs)
    failure = failure or next(iter(re.findall("^[✗⚠].*", printed, re.M)), None)
    # The last result that the notebook reports, or else the one that it held to the pass mark.
    results = [float(x) / 100 for x in re.findall(r"^✓ ([\d.]+)% .* pass mark", printed, re.M)]
    result = next(reversed([*results, *(detector["map"] for detector in detectors)]), None)
    page.write_text(as_html(notebook, assignment.name), encoding="utf-8")
    if failure:
        raise SetupError(f"The notebook failed; {page} shows where.\n{failure}")
    metrics = {
        "assignment": assignment.name,
        "result_name": assignment.task.result,
        "result": result,
        assignment.task.result.lower(): result,
        "data": assignment.task.name(),
        "seed": seed,
        "seconds": round(seconds, 1),
        "detectors": detectors,
        "cell_seconds": {cell.id: cell_seconds(cell) for cell in ran},
    }
    (out / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")
    return metrics
