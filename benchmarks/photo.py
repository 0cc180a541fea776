"""Draw the README's picture: PS7's solution on public-domain photos from scikit-image."""

import base64
import tempfile
from pathlib import Path

from nbformat.v4 import new_code_cell

from autograder.authoring.assignment import load
from autograder.authoring.release import solution_notebook, source_notebook
from autograder.authoring.run import execute

DRAW = """
import PIL.Image, skimage.data

figure, axes = plots.panels(3, size=(3.6, 2.9))
photos = skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.camera()
for ax, pixels in zip(axes, photos):
    photo = PIL.Image.fromarray(pixels).convert("RGB")
    plots.draw_image(ax, photo)
    found = detect_photo(photo, min_score=0.3).scaled(torch.tensor([photo.size]))
    plots.draw_detections(ax, found, train.classes)
plots.show(figure)
"""


def main() -> None:
    notebook = solution_notebook(source_notebook(load("ps7")))
    notebook.cells.append(new_code_cell(DRAW))
    with tempfile.TemporaryDirectory() as folder:
        execute(notebook, Path(folder))
    picture = notebook.cells[-1].outputs[-1].data["image/jpeg"]
    Path("docs/detections.jpg").write_bytes(base64.b64decode(picture))


if __name__ == "__main__":
    main()
