"""The pages' HTML and CSS. Every value is escaped, and pictures are embedded."""

from base64 import b64encode

import jinja2

from prcnn_jax.core.phrases import counted
from prcnn_jax.report import wording


def _data_url(content: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"


environment = jinja2.Environment(
    loader=jinja2.PackageLoader("prcnn_jax.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
environment.globals["wording"] = wording
environment.filters |= {
    "data_url": _data_url,
    "percent": wording.percent,
    "points": wording.points,
    "interval": wording.interval,
    "counted": counted,
}
