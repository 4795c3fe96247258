"""Jinja, set up alike for every page and mail."""

import os
from pathlib import Path

import jinja2


def environment(
    package: str | None = None, folder: str | os.PathLike[str] | None = None
) -> jinja2.Environment:
    """Finds templates in the user's `folder`, then in a feature's `package`, then among the wait page's."""
    loaders: list[jinja2.BaseLoader] = [jinja2.PackageLoader(it) for it in (package, "waitroom_mw.web") if it]
    if folder is not None:
        loaders.insert(0, jinja2.FileSystemLoader(Path(folder).expanduser(), encoding="utf-8-sig"))
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=lambda name: not (package and name and name.endswith(".txt")),
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
