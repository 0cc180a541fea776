"""One folder for each assignment. docs/authoring.md explains them."""
