"""The results folder: the record of the class, and the pages and sheets made from it."""
