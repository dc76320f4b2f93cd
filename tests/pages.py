"""The pages of the manual, and the code blocks in them."""

import re

from mousehive.options import COMMANDS
from mousehive_pi.options import LatencyOptions, ServeOptions
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ALL_COMMANDS = COMMANDS | {"serve": ServeOptions, "latency": LatencyOptions}
OUR_COMMAND = re.compile(r"^(mousehive(?:-pi)? (?:.*\\\n)*.*)$", re.MULTILINE)


def name_of(page):
    return page.name


def blocks(page, language, opted_out=False):
    """A page's code in one language, with or without the blocks below a `<!-- not run: REASON -->`."""
    pattern = rf"^(<!-- not run: [^\n]+ -->\n+)?```{language}\n(.*?)^```"
    found = re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)
    return "\n".join(code for reason, code in found if opted_out or not reason)
