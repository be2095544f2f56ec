import re

from tests.upgrades.growth import SURFACES
from tests.upgrades.shapes import shapes

# End users read transcripts, so it was a fault that some errors there had one.
WITHDRAWN = re.compile(r"json transcript\(.*\.traceback: ")


def test_every_field_of_each_releases_json_is_still_there_with_its_type(postgres, dsn, tmp_path):
    today = set(shapes(postgres, dsn, tmp_path))
    then = [line for release in SURFACES for line in release.read_text(encoding="utf-8").splitlines()]
    gone = [line for line in then if line.startswith("json ") and line not in today and not WITHDRAWN.match(line)]
    assert not gone, "\n".join(gone)
