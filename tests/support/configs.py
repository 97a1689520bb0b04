"""Reads config files once, as a gateway does at its start."""

from trunkline.config.live import merge_documents, read_documents


def load_config(paths):
    return merge_documents(read_documents(paths))
