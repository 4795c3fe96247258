"""Jinja, set up alike for every page and mail."""

import os
from pathlib import Path

import jinja2


def environment(
    package: str, folder: str | os.PathLike[str] | None = None, *, mail: bool = False
) -> jinja2.Environment:
    """Find templates in the user's `folder`, then in `package`. Only a mail's .txt files go unescaped."""
    loaders: list[jinja2.BaseLoader] = [jinja2.PackageLoader(it) for it in (package, "waitroom_mw.display")]
    if folder is not None:
        loaders.insert(0, jinja2.FileSystemLoader(Path(folder).expanduser(), encoding="utf-8-sig"))
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=lambda name: not (mail and name and name.endswith(".txt")),
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
