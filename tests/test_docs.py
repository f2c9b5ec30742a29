import re
from pathlib import Path

import pytest

from tools import settings_doc

ROOT = Path(__file__).parents[1]


def test_the_settings_page_is_current():
    written = (ROOT / "docs/settings.md").read_text(encoding="utf-8")
    assert written == settings_doc.page(), "run: python tools/settings_doc.py > docs/settings.md"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    assert text.startswith("# ")
    for name, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [
                re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings
            ]
