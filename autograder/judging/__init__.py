"""From answers to a report. Nothing here knows of nbgrader or of the results folder."""
